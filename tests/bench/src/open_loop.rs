//! Latency over a slow link, for callers that arrive on their own schedule.
//!
//! A call's time counts from when it was due, so a stall shows in every call that it delays.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use cache_core::{CacheConfig, CacheManager, cacheable};
use cached::ConcurrentCachedAsync;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redis::AsyncCommands;

use crate::harness::{leak, percentiles};
use crate::peers::{self, Product};

const ROUND_TRIP: Duration = Duration::from_millis(1);
const CALLS_PER_SECOND: f64 = 5_000.0;
const ROUNDS: usize = 5;
const CALLS_PER_ROUND: usize = 10_000;
const KEYS: u64 = 512;

type Call = &'static (dyn Fn(u64) -> BoxFuture<'static, ()> + Sync);

#[cacheable(name = "distant", key = id, manager = manager)]
async fn product(manager: &CacheManager, id: u64) -> Product {
    Product::new(id)
}

fn call<F: Future + Send + 'static>(call: impl Fn(u64) -> F + Sync + 'static) -> Call {
    leak(move |id| -> BoxFuture<'static, ()> {
        let call = call(id);
        Box::pin(async { drop(call.await) })
    })
}

pub async fn run(redis_port: u16) {
    let url = format!("redis://127.0.0.1:{}", slow_link(redis_port));
    let plain = leak(peers::ours_at(&url, CacheConfig::new()).await);
    let near = leak(peers::ours_at(&url, CacheConfig::new().near(true)).await);
    let cached = leak(peers::cached::<Product>(&url, "distant", false).await);
    let bare = leak(peers::bare(&url).await);
    for id in 0..KEYS {
        let value = product(plain, id).await;
        let () = bare.clone().set(id, rmp_serde::to_vec_named(&value).unwrap()).await.unwrap();
        cached.async_cache_set(id, value).await.unwrap();
    }
    let contenders = [
        ("ours", call(move |id| product(plain, id))),
        ("ours, near cache", call(move |id| product(near, id))),
        (
            "cached",
            call(move |id| async move { cached.async_cache_get(&id).await.unwrap().unwrap() }),
        ),
        (
            "floor: GET without decoding",
            call(move |id| async move { bare.clone().get::<_, Vec<u8>>(id).await.unwrap() }),
        ),
    ];
    let mut times = contenders.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, call), times) in contenders.iter().zip(&mut times) {
            // Near copies lapse while the others have their turns.
            join_all((0..KEYS).map(call)).await;
            times.extend(round(*call).await);
        }
    }
    println!("\nHits at {CALLS_PER_SECOND} calls/s, over a link that adds {ROUND_TRIP:?}");
    for ((name, _), times) in contenders.iter().zip(times) {
        println!("  {name:<38} {}", percentiles(times));
    }
}

/// Arrivals are a Poisson process. They come from a thread, as Tokio's timer ticks only once a millisecond.
async fn round(call: Call) -> Vec<Duration> {
    let runtime = tokio::runtime::Handle::current();
    let arrivals = tokio::task::spawn_blocking(move || {
        let (mut rng, mut due) = (StdRng::seed_from_u64(1), Instant::now());
        let gaps = rand_distr::Exp::new(CALLS_PER_SECOND).unwrap();
        Vec::from_iter((0..CALLS_PER_ROUND).map(|_| {
            due += Duration::from_secs_f64(rng.sample(gaps));
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let (call, due) = (call(rng.random_range(0..KEYS)), due);
            runtime.spawn(async move { (call.await, due.elapsed()).1 })
        }))
    });
    try_join_all(arrivals.await.unwrap()).await.unwrap()
}

/// Returns the port of a proxy that holds each reply back, and lets later ones follow meanwhile.
fn slow_link(target: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
            [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            let (mut from_client, mut to_server) =
                (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut from_client, &mut to_server));
            delay(server, client);
        }
    });
    port
}

fn delay(mut from: TcpStream, mut to: TcpStream) {
    let (sender, pieces) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + ROUND_TRIP, buffer[..length].to_vec())).is_ok()
        {
        }
    });
    thread::spawn(move || {
        pieces.iter().try_for_each(|(due, piece): (Instant, Vec<u8>)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&piece)
        })
    });
}
