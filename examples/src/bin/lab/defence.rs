//! The ways to cache that the lab compares.

use std::time::Duration;

use anyhow::Result;
use cache_core::{CacheConfig, CacheManager, Jitter, Refresh, cacheable};
use cache_redis::RedisCacheWriter;
use cache_tests::Redis;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::time::sleep;

use crate::TTL;
use crate::source::Source;

const NODES: usize = 4;
const NAME_LOCK: &str = "products~lock";
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Defence {
    /// Get, and on a miss load and set.
    CacheAside,
    /// A model of Spring Data Redis's locking writer: one lock key for the whole cache, which is
    /// polled every 50 ms, and which hits check too.
    NameLock,
    EntryLock,
    EarlyRefresh,
    Jitter,
}

impl Defence {
    pub(crate) const ALL: [Self; 5] =
        [Self::CacheAside, Self::NameLock, Self::EntryLock, Self::EarlyRefresh, Self::Jitter];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::CacheAside => "plain cache-aside",
            Self::NameLock => "lock per cache name",
            Self::EntryLock => "lock per entry",
            Self::EarlyRefresh => "+ early refresh",
            Self::Jitter => "+ 30% jitter",
        }
    }

    fn config(self) -> Result<CacheConfig> {
        let config = CacheConfig::default().ttl(TTL);
        Ok(match self {
            Self::Jitter => config.jitter("-30%".parse()?),
            Self::EarlyRefresh => config.jitter(Jitter::None),
            _ => config.jitter(Jitter::None).refresh(Refresh::Off),
        })
    }
}

/// Nodes that share nothing but Redis and the source.
pub(crate) struct Fleet {
    pub(crate) defence: Defence,
    pub(crate) source: Source,
    nodes: Vec<(CacheManager, MultiplexedConnection)>,
}

#[cacheable(name = "products", key = key, manager = manager)]
async fn cached(manager: &CacheManager, source: &Source, key: u64) -> u64 {
    source.load(key).await
}

impl Fleet {
    pub(crate) async fn start(defence: Defence, redis: &Redis) -> Result<Self> {
        redis.run::<()>("FLUSHALL");
        let mut nodes = Vec::new();
        for _ in 0..NODES {
            let writer = RedisCacheWriter::open(&redis.url())?;
            let manager =
                CacheManager::builder().writer(writer).defaults(defence.config()?).build()?;
            cache_tests::connected(&manager).await;
            nodes.push((
                manager,
                redis::Client::open(redis.url())?.get_multiplexed_async_connection().await?,
            ));
        }
        Ok(Self { defence, source: Source::default(), nodes })
    }

    pub(crate) async fn get(&self, request: usize, key: u64) -> Result<u64> {
        let (manager, redis) = &self.nodes[request % NODES];
        match self.defence {
            Defence::CacheAside => self.cache_aside(&mut redis.clone(), key).await,
            Defence::NameLock => self.under_name_lock(&mut redis.clone(), key).await,
            _ => Ok(cached(manager, &self.source, key).await),
        }
    }

    /// Fills an entry without queueing for the name lock, so that all can be filled at once.
    pub(crate) async fn warm(&self, key: u64) -> Result<u64> {
        match self.defence {
            Defence::NameLock => self.cache_aside(&mut self.nodes[0].1.clone(), key).await,
            _ => self.get(0, key).await,
        }
    }

    async fn cache_aside(&self, redis: &mut MultiplexedConnection, key: u64) -> Result<u64> {
        if let Some(value) = redis.get(entry(key)).await? {
            return Ok(value);
        }
        let value = self.source.load(key).await;
        let () = redis.pset_ex(entry(key), value, TTL.as_millis() as u64).await?;
        Ok(value)
    }

    async fn under_name_lock(&self, redis: &mut MultiplexedConnection, key: u64) -> Result<u64> {
        while redis.exists(NAME_LOCK).await? {
            sleep(POLL).await;
        }
        if let Some(value) = redis.get(entry(key)).await? {
            return Ok(value);
        }
        while !redis.set_nx::<_, _, bool>(NAME_LOCK, 1).await? {
            sleep(POLL).await;
        }
        let value = self.cache_aside(redis, key).await;
        let () = redis.del(NAME_LOCK).await?;
        value
    }
}

fn entry(key: u64) -> String {
    format!("products::{key}")
}
