//! The change feed, on a PostgreSQL with its default settings.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use cache_core::stored::{Prefix, Target};
use cache_core::writer::{Listener, Notice};
use cache_core::{CacheConfig, CacheManager, CacheWriter, cacheable};
use cache_postgres::{ChangeFeed, RunningFeed, rows};
use cache_redis::RedisCacheWriter;
use cache_tests::{HUNG, Postgres};
use sqlx::PgPool;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{interval, sleep};

use crate::harness::Callers::{Tasks, Threads};
use crate::harness::{compare, leak, percentiles, trial};
use crate::peers;

const COMMITS: i32 = 20_000;

pub async fn run() {
    let postgres = Postgres::configured("", &[]);
    assert!(postgres.client("pgbench").args(["-iq", "-s10"]).output().unwrap().status.success());
    postgres.run("CHECKPOINT");
    let without_feed = pgbench(&postgres).await;

    let manager = leak(peers::ours(CacheConfig::default()).await);
    let feed = ChangeFeed::new(postgres.url()).timeout(HUNG).watch("pgbench_accounts", ["aid"]);
    let feed = feed.watch("pgbench_tellers", ["tid"]).watch("pgbench_branches", ["bid"]);
    let feed = leak(feed.start(manager).await.unwrap());
    let db = PgPool::connect(&postgres.url()).await.unwrap();
    commit_to_eviction(&db).await;

    let mut waits = Vec::new();
    let with_feed = tokio::select! {
        rate = pgbench(&postgres) => rate,
        () = async { loop { waits.push(catching_up(feed).await); sleep(Duration::from_millis(50)).await } } => unreachable!(),
    };
    println!(
        "\npgbench at full speed: {with_feed:.0} transactions/s ({without_feed:.0} without the feed)"
    );
    println!(
        "  `caught_up` meanwhile: {}; at its end: {:.2?}",
        percentiles(waits),
        catching_up(feed).await
    );

    let (start, memory) = (Instant::now(), peak_memory());
    let last = manager.cache("last-account").tags([rows("pgbench_accounts", "aid", 1_000_000)]);
    last.put(&(), ()).await.unwrap();
    sqlx::query("UPDATE pgbench_accounts SET abalance = 1").execute(&db).await.unwrap();
    let update = start.elapsed();
    cache_tests::until(async || last.get::<()>(&()).await.unwrap().is_none()).await;
    let evicted = start.elapsed() - update;
    let caught_up = evicted + catching_up(feed).await;
    println!("\nAn update of a million rows took {update:.2?}");
    println!(
        "  its last row was evicted {evicted:.2?} after its commit, and the feed caught up after {caught_up:.2?}"
    );
    // After other sections, the peak is theirs.
    if std::env::args().skip(1).eq(["postgres"]) {
        println!("  this process's peak memory: {memory} before, {} after", peak_memory());
    }

    postgres.run("VACUUM pgbench_accounts");
    compare(
        "`caught_up` on an idle database",
        vec![("ours", trial(Tasks(1), move |_| feed.caught_up()))],
    )
    .await;
    hits(manager).await;
}

/// Until another process has the notice, which Redis sends as it evicts.
async fn commit_to_eviction(db: &PgPool) {
    let evicted = leak(Mutex::new(HashMap::new()));
    let (observer, prefix) =
        (RedisCacheWriter::open(peers::url()).unwrap(), "cache".parse::<Prefix>().unwrap());
    observer.start(
        "cache",
        Listener::new(move |notice| {
            if let Notice::Invalidated(key) = notice
                && let Some(Target::Tag(tag)) = prefix.target(key)
            {
                evicted.lock().unwrap().insert(tag, Instant::now());
            }
        }),
    );
    sleep(Duration::from_millis(500)).await;
    let (mut schedule, mut commits, start) =
        (interval(Duration::from_millis(1)), JoinSet::new(), Instant::now());
    for id in 1..=COMMITS {
        schedule.tick().await;
        let (update, db) =
            (sqlx::query("UPDATE pgbench_accounts SET abalance = 2 WHERE aid = $1"), db.clone());
        commits.spawn(async move {
            update.bind(id).execute(&db).await.map(|_| (id, Instant::now())).unwrap()
        });
    }
    let (commits, rate) =
        (commits.join_all().await, f64::from(COMMITS) / start.elapsed().as_secs_f64());
    sleep(Duration::from_secs(1)).await;
    let evicted = evicted.lock().unwrap();
    let delay = |(id, committed): (i32, Instant)| {
        evicted[&rows("pgbench_accounts", "aid", id).to_string()] - committed
    };
    println!(
        "\nFrom commit to eviction, at {rate:.0} commits/s: {}",
        percentiles(commits.into_iter().map(delay).collect())
    );
}

async fn hits(manager: &'static CacheManager) {
    #[cacheable(name = "accounts", key = id, manager = manager, tags = [rows("pgbench_accounts", "aid", id)])]
    async fn by_row(manager: &CacheManager, id: u64) -> u64 {
        id
    }
    #[cacheable(name = "local-accounts", local, key = id, manager = manager, tags = [rows("pgbench_accounts", "aid", id)])]
    async fn local_by_row(manager: &CacheManager, id: u64) -> u64 {
        id
    }
    #[cacheable(name = "untagged", key = id, manager = manager)]
    async fn untagged(manager: &CacheManager, id: u64) -> u64 {
        id
    }

    let contenders = vec![
        ("with a `rows` tag", trial(Tasks(1), move |n| by_row(manager, n & 511))),
        ("without", trial(Tasks(1), move |n| untagged(manager, n & 511))),
    ];
    compare("Redis hit", contenders).await;
    compare(
        "In-process hit",
        vec![("with a `rows` tag", trial(Threads(1), move |n| local_by_row(manager, n & 511)))],
    )
    .await;
}

async fn pgbench(postgres: &Postgres) -> f64 {
    let mut command = postgres.client("pgbench");
    command.args(["-n", "-c8", "-j2", "-T20", "-Mprepared"]);
    let report =
        spawn_blocking(move || String::from_utf8(command.output().unwrap().stdout).unwrap())
            .await
            .unwrap();
    report.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

async fn catching_up(feed: &RunningFeed) -> Duration {
    let start = Instant::now();
    feed.caught_up().await.unwrap();
    start.elapsed()
}

fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap_or("unknown")
        .trim()
        .to_owned()
}
