//! Takes connections from an application's own pool settings.

use std::fmt;
use std::time::Duration;

use deadpool::managed::Manager;
use redis::RedisResult;
use redis::aio::MultiplexedConnection;

use crate::connection::Connection;

/// Any pool of `deadpool_redis`: plain, cluster or sentinel. Convert one with `into`.
///
/// A checkout costs a round trip, so the writer does not borrow per command. It has the pool's
/// manager open a few connections, and keeps them. They do not count against the pool's size, and
/// the pool's hooks do not run for them.
#[derive(Clone)]
pub struct Pool(Kind);

#[derive(Clone)]
enum Kind {
    Single(deadpool_redis::Pool),
    #[cfg(feature = "cluster")]
    Cluster(deadpool_redis::cluster::Pool),
    #[cfg(feature = "sentinel")]
    Sentinel(deadpool_redis::sentinel::Pool),
}

impl Pool {
    /// An idle connection would not do: it may belong to a runtime that is blocked or gone.
    pub(crate) async fn connect(&self) -> RedisResult<Connection> {
        match &self.0 {
            Kind::Single(pool) => pool.manager().create().await.map(without_timeout),
            #[cfg(feature = "cluster")]
            Kind::Cluster(pool) => pool.manager().create().await.map(Connection::Cluster),
            #[cfg(feature = "sentinel")]
            Kind::Sentinel(pool) => pool.manager().create().await.map(without_timeout),
        }
    }
}

/// The writer has its own timeout, which can tell a slow server from a long queue.
fn without_timeout(mut connection: MultiplexedConnection) -> Connection {
    connection.set_response_timeout(Duration::from_secs(3600));
    Connection::Single(connection)
}

impl From<deadpool_redis::Pool> for Pool {
    fn from(pool: deadpool_redis::Pool) -> Self {
        Self(Kind::Single(pool))
    }
}

#[cfg(feature = "cluster")]
impl From<deadpool_redis::cluster::Pool> for Pool {
    fn from(pool: deadpool_redis::cluster::Pool) -> Self {
        Self(Kind::Cluster(pool))
    }
}

#[cfg(feature = "sentinel")]
impl From<deadpool_redis::sentinel::Pool> for Pool {
    fn from(pool: deadpool_redis::sentinel::Pool) -> Self {
        Self(Kind::Sentinel(pool))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}
