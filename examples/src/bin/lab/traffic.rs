//! Sends requests at a fixed rate, however slowly they are answered, and sums up what happened.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::defence::{Defence, Fleet};
use crate::source::LOAD_TIME;

pub(crate) const RATE: u32 = 1000;
pub(crate) const SPAN: Duration = Duration::from_secs(10);
/// A request that is still unanswered after this long is given up, and counts as this slow.
const PATIENCE: Duration = Duration::from_secs(5);
/// A request that takes this long has waited for a load or a lock.
const WAITED: Duration = Duration::from_millis(25);

pub(crate) struct Run {
    pub(crate) defence: Defence,
    /// When each request was sent, and how long it took.
    pub(crate) requests: Vec<(Duration, Duration)>,
    /// When each load began, and how many were then running.
    pub(crate) loads: Vec<(Duration, usize)>,
}

pub(crate) async fn run(fleet: Fleet, keys: u64) -> anyhow::Result<Run> {
    let (fleet, mut rng) = (Arc::new(fleet), StdRng::seed_from_u64(1));
    try_join_all((0..keys).map(|key| fleet.warm(key))).await?;
    fleet.source.take_loads();

    let start = Instant::now();
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / RATE);
    let mut requests = Vec::new();
    for request in 0..RATE as usize * SPAN.as_secs() as usize {
        ticks.tick().await;
        if request.is_multiple_of(RATE as usize) {
            progress(&format!(
                "{}: {}/{} s",
                fleet.defence.name(),
                start.elapsed().as_secs(),
                SPAN.as_secs()
            ));
        }
        let (fleet, key, sent) = (fleet.clone(), rng.random_range(0..keys), Instant::now());
        // Its own task, so that giving up on it cannot strand the baseline's lock.
        let mut answer = tokio::spawn(async move { fleet.get(request, key).await });
        requests.push(tokio::spawn(async move {
            if let Ok(answered) = tokio::time::timeout(PATIENCE, &mut answer).await {
                anyhow::ensure!(answered?? == key, "the wrong value came back");
            }
            Ok(((sent - start, sent.elapsed()), answer))
        }));
    }
    let (requests, answers): (_, Vec<_>) =
        try_join_all(requests).await?.into_iter().collect::<anyhow::Result<_>>()?;
    answers.iter().for_each(|unanswered| unanswered.abort());
    progress("");

    let began: Vec<_> = fleet.source.take_loads().into_iter().map(|at| at - start).collect();
    let running = |index: usize| {
        1 + index - began.partition_point(|&earlier| earlier + LOAD_TIME <= began[index])
    };
    let loads = (0..began.len()).map(|index| (began[index], running(index))).collect();
    Ok(Run { defence: fleet.defence, requests, loads })
}

fn progress(text: &str) {
    let mut terminal = std::io::stderr();
    if terminal.is_terminal() {
        let _ = write!(terminal, "\r{text:<40}\r");
    }
}

impl Run {
    pub(crate) const HEADER: &str = "\
        | Defence             | Loads | Peak loads | Waited |  p50 ms |  p99 ms |  Max ms |\n\
        |---------------------|------:|-----------:|-------:|--------:|--------:|--------:|";

    pub(crate) fn peak(&self) -> usize {
        self.loads.iter().map(|(_, running)| *running).max().unwrap_or(0)
    }

    pub(crate) fn waits(&self) -> impl Iterator<Item = (Duration, Duration)> {
        self.requests.iter().copied().filter(|(_, took)| *took >= WAITED)
    }

    pub(crate) fn row(&self) -> String {
        let mut millis: Vec<_> =
            self.requests.iter().map(|(_, took)| took.as_secs_f64() * 1e3).collect();
        millis.sort_by(f64::total_cmp);
        let [p50, p99, max] =
            [50, 99, 100].map(|percent| millis[(millis.len() - 1) * percent / 100]);
        let (name, loads, peak, waited) =
            (self.defence.name(), self.loads.len(), self.peak(), self.waits().count());
        format!(
            "| {name:<19} | {loads:>5} | {peak:>10} | {waited:>6} | {p50:>7.1} | {p99:>7.1} | {max:>7.1} |"
        )
    }
}
