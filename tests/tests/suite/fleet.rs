//! Managers that stand for the processes of one application.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cache_core::{CacheConfig, CacheManager, Stats};
use cache_redis::{RedisCacheWriter, Server};
use cache_tests::{HUNG, Redis, connected, until};
pub(crate) use cache_tests::{manager, writer};
use tokio::task::JoinHandle;

/// Where a test's entries live.
#[derive(Clone)]
pub(crate) struct Fleet {
    store: Option<Store>,
    is_near: bool,
}

#[derive(Clone)]
struct Store {
    server: Server,
    prefix: String,
    process: Option<Arc<Redis>>,
}

pub(crate) const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Settings under which nobody is rescued by a timer: a lost wake-up hangs the test.
pub(crate) fn patient() -> CacheConfig {
    CacheConfig::default().lease(2 * HUNG).wait(2 * HUNG)
}

/// A connected manager with [`patient`] settings.
pub(crate) async fn node(url: &str) -> CacheManager {
    manager(writer(url), patient()).await
}

impl Fleet {
    pub(crate) fn in_process() -> Self {
        Self { store: None, is_near: false }
    }

    pub(crate) fn redis() -> Self {
        let process = Arc::new(Redis::start());
        let server = Server::single(&process.url()).unwrap();
        Self {
            store: Some(Store { server, prefix: "cache".into(), process: Some(process) }),
            is_near: false,
        }
    }

    pub(crate) fn near() -> Self {
        Self { is_near: true, ..Self::redis() }
    }

    /// On a deployment that other tests use too.
    pub(crate) fn on(server: Server) -> Self {
        static FLEETS: AtomicUsize = AtomicUsize::new(0);
        let prefix = format!("fleet{}", FLEETS.fetch_add(1, Ordering::Relaxed));
        Self { store: Some(Store { server, prefix, process: None }), is_near: false }
    }

    pub(crate) fn has_store(&self) -> bool {
        self.store.is_some()
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.store.as_ref().is_some_and(|store| store.process.is_none())
    }

    pub(crate) async fn nodes<const N: usize>(&self) -> [CacheManager; N] {
        self.nodes_with(patient()).await
    }

    /// Separate managers where they are strictly consistent, and otherwise one, `N` times.
    pub(crate) async fn nodes_with<const N: usize>(
        &self,
        config: CacheConfig,
    ) -> [CacheManager; N] {
        let build = || {
            let mut builder = CacheManager::builder().defaults(config.clone().near(self.is_near));
            if let Some(Store { server, prefix, .. }) = &self.store {
                builder = builder
                    .prefix(prefix)
                    .writer(RedisCacheWriter::new(server.clone()).timeout(HUNG));
            }
            builder.build().unwrap()
        };
        let shared = (self.store.is_none() || self.is_near).then(build);
        let nodes = std::array::from_fn(|_| shared.clone().unwrap_or_else(build));
        for node in nodes.iter().filter(|_| self.store.is_some()) {
            connected(node).await;
        }
        nodes
    }
}

pub(crate) trait Node {
    /// Starts `call` in its own task, and returns once it has been polled.
    async fn start<F: Future<Output: Send> + Send + 'static>(
        &self,
        call: F,
    ) -> JoinHandle<F::Output>;

    /// Of the cache `products`.
    fn stats(&self) -> Stats;

    /// Waits until this many calls for `products` have waited for another process.
    async fn waits(&self, calls: u64);
}

impl Node for CacheManager {
    async fn start<F: Future<Output: Send> + Send + 'static>(
        &self,
        call: F,
    ) -> JoinHandle<F::Output> {
        let mut call = Box::pin(self.scope(call));
        match futures_util::FutureExt::now_or_never(tokio::task::unconstrained(&mut call)) {
            Some(output) => tokio::spawn(std::future::ready(output)),
            None => tokio::spawn(call),
        }
    }

    fn stats(&self) -> Stats {
        self.cache("products").stats()
    }

    async fn waits(&self, calls: u64) {
        until(async || self.stats().waits >= calls).await;
    }
}

/// Fails the test if `work` hangs.
pub(crate) async fn bounded<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(HUNG, work).await.expect("it hung")
}
