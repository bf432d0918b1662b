use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cache_core::CacheWriter;
use cache_core::writer::{Listener, Op, Replies, WriterError, background};
use parking_lot::RwLock;
use redis::RedisResult;
use tokio::runtime::{self, Handle};
use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::gather::Job;
use crate::lane::Entrance;
use crate::link::Link;
use crate::{OpenError, Server, bypass, notices};

/// One task parses all the answers on a connection, so large jobs are spread over this many.
const LANES: usize = 2;
/// Smaller jobs stay on the first, where they share pipelines and scripts.
const BULK_OPS: usize = 32;

thread_local! {
    /// A thread keeps to one, so that their tasks tend to stay on one core.
    static BULK_LANE: usize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        THREADS.fetch_add(1, Relaxed) % LANES
    };
}

/// Keeps a manager's entries and their locks in Redis.
///
/// It connects in the background, so an application can start while Redis is down. It holds one
/// or two multiplexed connections for each Tokio runtime that uses it, one for notices and one for
/// health checks. When Redis stops answering, a circuit breaker lets calls go on without it.
pub struct RedisCacheWriter {
    options: Options,
    started: OnceLock<Started>,
    lanes: RwLock<Vec<(LaneId, Arc<Entrance>)>>,
}

/// A runtime, and which of its [`LANES`].
type LaneId = (runtime::Id, usize);

#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub(crate) server: Server,
    pub(crate) timeout: Duration,
    #[cfg(feature = "deadpool")]
    pool: Option<crate::Pool>,
}

struct Started {
    link: Arc<Link>,
    /// They end with the writer.
    _tasks: JoinSet<()>,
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
        Self { options, started: OnceLock::new(), lanes: RwLock::default() }
    }

    /// A writer that connects as `pool` does.
    ///
    /// A pool does not reveal its address, and notices need a link of their own, so `url` must
    /// name the same server. For a cluster or sentinel pool, see [`pool`](Self::pool).
    #[cfg(feature = "deadpool")]
    pub fn from_pool(pool: deadpool_redis::Pool, url: &str) -> Result<Self, OpenError> {
        Ok(Self::open(url)?.pool(pool))
    }

    /// Connects as `pool` does, and uses the [`Server`] only for notices.
    #[cfg(feature = "deadpool")]
    #[must_use]
    pub fn pool(mut self, pool: impl Into<crate::Pool>) -> Self {
        self.options.pool = Some(pool.into());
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

    fn dispatch(&self, job: Job) -> Result<Replies, WriterError> {
        let not_started = || WriterError::Refused("the writer is not part of a manager".into());
        let link = &self.started.get().ok_or_else(not_started)?.link;
        link.admit()?;
        let runtime = Handle::try_current().unwrap_or_else(|_| background().clone());
        let is_bulk = job.ops.len() >= BULK_OPS && runtime.metrics().num_workers() > 1;
        let id = (runtime.id(), if is_bulk { BULK_LANE.with(|lane| *lane) } else { 0 });
        let is_here =
            |(listed, entrance): &&(_, Arc<Entrance>)| *listed == id && !entrance.is_closed();
        if let Some((_, entrance)) = self.lanes.read().iter().find(is_here) {
            return Ok(match bypass::read(entrance, job) {
                Ok(read) => Box::pin(read),
                Err(job) => Box::pin(entrance.submit(job, Duration::ZERO)),
            });
        }
        let mut lanes = self.lanes.write();
        lanes.retain(|(_, entrance)| !entrance.is_closed());
        let known = lanes.iter().find(is_here).map(|(_, entrance)| entrance.clone());
        let entrance = known.unwrap_or_else(|| {
            let entrance = Arc::new(Entrance::open(link.clone(), &runtime));
            lanes.push((id, entrance.clone()));
            entrance
        });
        Ok(Box::pin(entrance.submit(job, Duration::ZERO)))
    }
}

impl Options {
    pub(crate) async fn connect(&self) -> RedisResult<Connection> {
        #[cfg(feature = "deadpool")]
        if let Some(pool) = &self.pool {
            return pool.connect().await;
        }
        self.server.connect(self.timeout).await
    }
}

impl CacheWriter for RedisCacheWriter {
    fn execute(&self, ops: Vec<Op>) -> Replies {
        if ops.is_empty() {
            return Box::pin(std::future::ready(Ok(Vec::new())));
        }
        self.dispatch(Job::new(ops))
            .unwrap_or_else(|error| Box::pin(std::future::ready(Err(error))))
    }

    fn start(&self, prefix: &str, listener: Listener) {
        self.started.get_or_init(|| {
            let link = Arc::new(Link::new(self.options.clone(), prefix));
            let mut tasks = JoinSet::new();
            tasks.spawn_on(link.clone().supervise(), background());
            tasks.spawn_on(notices::listen(link.clone(), listener), background());
            for (sentinel, announcement) in self.options.server.sentinels() {
                tasks.spawn_on(
                    notices::follow_failovers(link.clone(), sentinel, announcement),
                    background(),
                );
            }
            Started { link, _tasks: tasks }
        });
    }

    fn is_breaker_open(&self) -> bool {
        self.started.get().is_some_and(|started| started.link.admit().is_err())
    }
}

impl fmt::Debug for RedisCacheWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisCacheWriter").field("options", &self.options).finish_non_exhaustive()
    }
}
