//! Fixtures: real Redis and PostgreSQL processes on free loopback ports, a faulty proxy, and a source to cache.

mod db;
#[cfg(feature = "topologies")]
mod deployment;
pub mod logs;
mod managers;
#[cfg(doctest)]
mod manual;
mod postgres;
mod process;
mod proxy;
mod server;
mod shards;
mod traffic;

use std::time::{Duration, Instant};

pub use self::db::{Db, DbError, Hold};
#[cfg(feature = "topologies")]
pub use self::deployment::{Authority, Cluster, Sentinels, Tls};
pub use self::managers::{connected, manager, near_manager, writer};
pub use self::postgres::Postgres;
pub use self::process::Running;
pub use self::proxy::{Flow, Proxy};
pub use self::server::{Redis, signal};
pub use self::shards::{Hello, Layout, Shards};
pub use self::traffic::Traffic;

/// How long anything may take before it counts as hung. It is never a measure of speed.
pub const HUNG: Duration = Duration::from_secs(60);

/// Waits until `condition` holds.
#[track_caller]
pub fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let start = Instant::now();
        while !condition().await {
            assert!(start.elapsed() < HUNG, "the condition at {caller} never held");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

/// Blocks until `condition` holds.
#[track_caller]
pub fn block_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HUNG, "the condition never held");
        std::thread::sleep(Duration::from_millis(10));
    }
}
