//! Walks over the keys of every primary, for tools.

use std::sync::Arc;

use cache_core::writer::{Bytes, WriterError};
use redis::{FromRedisValue, InfoDict, Pipeline, Value};

use crate::connection::Connection;
use crate::error::{Outage, Refusal};
use crate::link::Link;
use crate::stream::Progress;

/// About a millisecond's work for Redis.
const KEYS_AT_ONCE: usize = 1000;

/// A walk over all the keys of a deployment, from [`RedisCacheWriter::scan`](crate::RedisCacheWriter::scan).
///
/// It takes small steps, on connections of its own. A key that is written, deleted or moved
/// meanwhile may be left out, and any key may come twice.
pub struct Scan {
    /// The primaries that are left. The last is being walked.
    primaries: Vec<Primary>,
    /// `None` once that one has been walked.
    cursor: Option<u64>,
    total: u64,
}

struct Primary {
    link: Arc<Link>,
    connection: Connection,
}

impl Scan {
    pub(crate) async fn begin(links: Vec<Arc<Link>>) -> Result<Self, WriterError> {
        let (mut primaries, mut total) = (Vec::new(), 0);
        for link in links {
            let (limit, progress) = (link.setup.options.connect_timeout(), Progress::default());
            let connected = Outage::after(limit, link.connect(&progress, [])).await;
            let (connection, ..) =
                connected.map_err(|Outage(cause)| WriterError::NotSent(cause))?;
            let primary = Primary { link, connection };
            let info: InfoDict = primary.ask(redis::pipe().cmd("INFO").arg("cluster")).await?;
            // Walking one node would look like the whole.
            if info.get("cluster_enabled") == Some(1) && !primary.link.is_in_cluster() {
                return Err(WriterError::Refused("this Redis is a node of a cluster".into()));
            }
            total += primary.ask::<u64>(redis::pipe().cmd("DBSIZE")).await?;
            primaries.push(primary);
        }
        Ok(Self { primaries, cursor: Some(0), total })
    }

    /// How many keys there were at the start, other programs' included.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// The next keys, which may be none. `None` is the end.
    pub async fn next_keys(&mut self) -> Result<Option<Vec<Bytes>>, WriterError> {
        if self.cursor.is_none() {
            self.primaries.pop();
            self.cursor = Some(0);
        }
        let Some(primary) = self.primaries.last() else { return Ok(None) };
        let step = (self.cursor.unwrap_or(0), "COUNT", KEYS_AT_ONCE);
        let (next, keys): (u64, Vec<Vec<u8>>) =
            primary.ask(redis::pipe().cmd("SCAN").arg(step)).await?;
        self.cursor = (next != 0).then_some(next);
        Ok(Some(keys.into_iter().map(Bytes::from).collect()))
    }

    /// The bytes that Redis holds for each of these, which are among the last keys that this gave.
    ///
    /// One that has gone since has `None`.
    pub async fn sizes(&self, keys: &[Bytes]) -> Result<Vec<Option<u64>>, WriterError> {
        let Some(primary) = self.primaries.last().filter(|_| !keys.is_empty()) else {
            return Ok(vec![None; keys.len()]);
        };
        let mut commands = Pipeline::with_capacity(keys.len());
        keys.iter().for_each(|key| _ = commands.cmd("MEMORY").arg("USAGE").arg(&key[..]));
        let size = |answer| match parse(answer) {
            Err(Refusal::Redirected(_)) => Ok(None),
            size => size.map_err(refused),
        };
        primary.send(&commands).await?.into_iter().map(size).collect()
    }
}

impl Primary {
    async fn ask<T: FromRedisValue>(&self, command: &Pipeline) -> Result<T, WriterError> {
        parse(self.send(command).await?.pop().unwrap_or_default()).map_err(refused)
    }

    async fn send(&self, commands: &Pipeline) -> Result<Vec<Value>, WriterError> {
        let limit = self.link.setup.options.connect_timeout();
        let answers = Outage::after(limit, async { Ok(self.connection.send(commands).await?) });
        answers.await.map_err(|Outage(cause)| WriterError::OutcomeUnknown(cause))
    }
}

fn parse<T: FromRedisValue>(answer: Value) -> Result<T, Refusal> {
    match answer {
        Value::ServerError(error) => Err(Refusal::of(error.code(), error.details())),
        answer => redis::from_redis_value(answer).map_err(|_| Refusal::Unexpected),
    }
}

fn refused(refusal: Refusal) -> WriterError {
    WriterError::Refused(match refusal {
        Refusal::Denied => "a scan needs the permissions +scan, +dbsize and +memory|usage".into(),
        refusal => refusal.to_string().into(),
    })
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scan").field("total", &self.total).finish_non_exhaustive()
    }
}
