//! A connection for commands, which lasts until the link reconnects.

use std::borrow::Borrow;

use redis::RedisResult;
use tokio::time::Instant;

use crate::connection::Connection;
use crate::faults::Outage;
use crate::gather::{self, Job, Outcomes};
use crate::link::Link;
use crate::sharding::Sharding;

#[derive(Clone)]
pub(crate) struct Session {
    connection: Connection,
    sharding: Sharding,
    generation: u64,
    pub(crate) opened: Instant,
}

impl Session {
    pub(crate) async fn open(link: &Link) -> Result<Self, Outage> {
        let generation = *link.generation.borrow();
        let (connection, sharding) = link.connect().await?;
        Ok(Self { connection, sharding, generation, opened: Instant::now() })
    }

    pub(crate) fn is_outdated(&self, link: &Link) -> bool {
        self.generation != *link.generation.borrow()
    }

    /// Gives `None` as soon as the session is outdated, as what a deposed primary confirms is lost.
    pub(crate) async fn exchange(
        &mut self,
        link: &Link,
        jobs: &[impl Borrow<Job>],
    ) -> Option<RedisResult<Outcomes>> {
        let mut generation = link.generation.subscribe();
        tokio::select! {
            biased;
            _ = generation.wait_for(|current| *current != self.generation) => None,
            answers = gather::exchange(link, &mut self.connection, self.sharding, jobs) => Some(answers),
        }
    }
}
