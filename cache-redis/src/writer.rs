use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cache_core::CacheWriter;
use cache_core::writer::{Listener, Op, Replies, WriterError, background};
use futures_util::future::OptionFuture;
use tokio::task::JoinSet;

use crate::node::Routing;
use crate::notices;
use crate::options::{Options, Setup};
use crate::protocol::Channel;
use crate::router::Router;
use crate::scan::Scan;
use crate::server::Server;
use crate::url::OpenError;

/// Keeps a manager's entries and their locks in Redis.
///
/// It connects in the background, so an application can start while Redis is down. To each primary
/// it holds one multiplexed connection for each Tokio runtime that uses it, and one for health
/// checks. One more brings notices. When a primary stops answering, its circuit breaker lets calls
/// go on without it.
pub struct RedisCacheWriter {
    options: Options,
    /// The tasks end with the writer.
    started: OnceLock<(Router, JoinSet<()>)>,
}

impl RedisCacheWriter {
    /// A writer for one server. [`Server`] lists the forms of `url`.
    pub fn open(url: &str) -> Result<Self, OpenError> {
        Server::single(url).map(Self::new)
    }

    /// A writer for any topology.
    pub fn new(server: Server) -> Self {
        let options = Options {
            server,
            timeout: Duration::from_millis(250),
            #[cfg(feature = "deadpool")]
            pool: None,
        };
        Self { options, started: OnceLock::new() }
    }

    /// A writer that connects as `pool` does.
    ///
    /// A pool does not reveal its address, and notices need a link of their own, so `url` must
    /// name the same server. For a cluster or sentinel pool, see [`pool`](Self::pool).
    #[cfg(feature = "deadpool")]
    pub fn from_pool(pool: deadpool_redis::Pool, url: &str) -> Result<Self, OpenError> {
        Ok(Self::open(url)?.pool(pool))
    }

    /// Connects to one server as `pool` does. [`Pool`](crate::Pool) says when it is used.
    #[cfg(feature = "deadpool")]
    #[must_use]
    pub fn pool(mut self, pool: impl Into<crate::pool::Pool>) -> Self {
        let pool = pool.into();
        self.options.server = pool.deployment(self.options.server);
        self.options.pool = Some(pool);
        self
    }

    /// How long Redis may be silent before calls go on without it. Default: 250 ms.
    ///
    /// It should be well over twice the round trip, and is held between 1 ms and an hour.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout.clamp(Duration::from_millis(1), Duration::from_secs(3600));
        self
    }

    /// Begins a walk over the keys of every primary, after [`start`](CacheWriter::start).
    pub async fn scan(&self) -> Result<Scan, WriterError> {
        let (router, _) = self.started.get().ok_or_else(not_started)?;
        Scan::begin(router.primaries().await.map_err(|outage| WriterError::NotSent(outage.0))?)
            .await
    }
}

impl CacheWriter for RedisCacheWriter {
    fn execute(&self, ops: Vec<Op>) -> Replies {
        let called = Instant::now();
        match self.started.get().filter(|_| !ops.is_empty()).map(|(router, _)| router.clone()) {
            Some(Router::One(node)) => Box::pin(async move {
                let replies = node.execute(&ops, Routing::Owner, called).await;
                replies.into_iter().map(|reply| reply.map_err(WriterError::from)).collect()
            }),
            #[cfg(feature = "cluster")]
            Some(Router::Cluster(cluster)) => {
                Box::pin(async move { cluster.execute(&ops, called).await })
            }
            None => Box::pin(std::future::ready(vec![Err(not_started()); ops.len()])),
        }
    }

    fn start(&self, prefix: &str, listener: Listener) {
        self.started.get_or_init(|| {
            let channel = Channel::new(prefix, self.options.server.first().redis_settings().db());
            let setup = Arc::new(Setup {
                options: self.options.clone(),
                channel,
                listener,
                echoes: Default::default(),
            });
            let mut tasks = JoinSet::new();
            let router = Router::start(&setup, prefix, &mut tasks);
            tasks.spawn_on(notices::listen(setup, router.clone()), background());
            (router, tasks)
        });
    }

    fn flush_notices(&self) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        let flush = self
            .started
            .get()
            .map(|(router, _)| background().spawn(notices::flush(router.clone())));
        Box::pin(async { matches!(OptionFuture::from(flush).await, Some(Ok(Ok(())))) })
    }

    fn is_reachable(&self, key: &[u8]) -> bool {
        self.started.get().is_none_or(|(router, _)| router.is_reachable(key))
    }

    fn problem(&self) -> Option<WriterError> {
        self.started.get()?.0.problem()
    }
}

fn not_started() -> WriterError {
    WriterError::NotSent("the writer has not been started".into())
}

impl fmt::Debug for RedisCacheWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisCacheWriter").field("options", &self.options).finish_non_exhaustive()
    }
}
