use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{LocalBoxFuture, try_join_all};

const ROUNDS: usize = 15;
const SPAN: Duration = Duration::from_millis(200);

/// Makes one measurement, in nanoseconds.
pub type Trial<'a> = Box<dyn Fn() -> LocalBoxFuture<'a, f64> + 'a>;

/// Runs the contenders in turns. Each ratio is that one's median time over the first one's.
pub async fn compare(title: &str, mut contenders: Vec<(&str, Trial<'_>)>) {
    // For profiling: `ONLY=ours ROW="512 caller"` runs one contender of the rows that match.
    contenders.retain(|(name, _)| std::env::var("ONLY").ok().is_none_or(|only| only == *name));
    if contenders.is_empty() || std::env::var("ROW").is_ok_and(|row| !title.contains(&row)) {
        return;
    }
    let mut times = vec![Vec::new(); contenders.len()];
    // The first round warms up.
    for round in 0..=ROUNDS {
        for ((_, trial), times) in contenders.iter().zip(&mut times) {
            let time = trial().await;
            times.extend((round > 0).then_some(time));
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!("\n{title}");
    for ((name, _), own) in contenders.iter().zip(&times) {
        let median = own[ROUNDS / 2];
        let shown = match median {
            ..1e3 => format!("{median:.1} ns"),
            ..1e6 => format!("{:.2} µs", median / 1e3),
            _ => format!("{:.2} ms", median / 1e6),
        };
        println!("  {name:<38} {shown:>10} {:>8.2}×", median / times[0][ROUNDS / 2]);
    }
}

/// How calls are made.
#[derive(Clone, Copy)]
pub enum Callers {
    /// Busy threads. The result is one thread's time per call.
    Threads(u64),
    /// Tasks on the runtime. The result is the wall time per call of them all.
    Tasks(u64),
}

/// Calls `call` with 0, 1, 2 and so on, spread over the callers.
pub fn trial<F: Future<Output: Send> + Send>(
    callers: Callers,
    call: impl Fn(u64) -> F + Clone + Send + 'static,
) -> Trial<'static> {
    Box::new(move || {
        let (Callers::Threads(count) | Callers::Tasks(count)) = callers;
        let (start, call) = (Instant::now(), call.clone());
        let run = move |first: u64, chunk: u64| {
            let call = call.clone();
            async move {
                let mut calls = 0;
                while start.elapsed() < SPAN {
                    for n in calls..calls + chunk {
                        black_box(call(black_box(first + n)).await);
                    }
                    calls += chunk;
                }
                calls
            }
        };
        let runtime = tokio::runtime::Handle::current();
        let running = (0..count).map(move |caller| match callers {
            Callers::Tasks(_) => tokio::spawn(run(caller, 1)),
            Callers::Threads(_) => {
                let (runtime, calls) = (runtime.clone(), run(caller * 257, 256));
                tokio::task::spawn_blocking(move || {
                    runtime.block_on(tokio::task::unconstrained(calls))
                })
            }
        });
        Box::pin(async move {
            let calls: u64 = try_join_all(running).await.unwrap().into_iter().sum();
            let threads = if let Callers::Threads(threads) = callers { threads } else { 1 };
            start.elapsed().as_nanos() as f64 * threads as f64 / calls as f64
        })
    })
}

/// The median, and the times that 99% and 99.9% are within.
pub fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let [p50, p99, p999] =
        [0.5, 0.99, 0.999].map(|share| times[(times.len() as f64 * share) as usize]);
    format!("p50 {p50:.2?}, p99 {p99:.2?}, p99.9 {p999:.2?}")
}

/// A key that has not been used.
pub fn fresh() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1_000_000);
    NEXT.fetch_add(1, Relaxed)
}

pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
