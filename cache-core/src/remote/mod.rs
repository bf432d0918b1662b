//! The shared tier: the protocol that this process speaks to its [`CacheWriter`].

mod backlog;
mod deposit;
mod fetch;
mod keyspace;
mod leases;
mod stamps;
mod streak;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::backlog::Backlog;
pub(crate) use self::backlog::Deletion;
pub(crate) use self::deposit::{Deposit, Write};
pub(crate) use self::fetch::{Evidence, Fetched};
pub(crate) use self::keyspace::{CacheKeys, Keyspace, Subject};
pub(crate) use self::leases::Leases;
use self::leases::Renewals;
pub(crate) use self::stamps::{StampName, Stamps};
use self::streak::MissStreak;
use crate::config::Policy;
use crate::entry::Entry;
use crate::key::Key;
use crate::value::{MAX_LABELS, Payload, Wire};
use crate::writer::{CacheWriter, Op, Reply, Shape, Slot, WriterError};
use crate::{Codec, ValueError};

/// A manager's writer, with the work that is still owed to it.
pub(crate) struct Remote {
    pub(crate) writer: Box<dyn CacheWriter>,
    pub(crate) keys: Keyspace,
    /// Whether notices arrive.
    pub(crate) is_listening: AtomicBool,
    /// Whether the manager is gone, so that retries should stop.
    pub(crate) is_orphaned: AtomicBool,
    backlog: Backlog,
    renewals: Renewals,
}

/// One value type's way to the store.
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) remote: Arc<Remote>,
    pub(crate) keys: CacheKeys,
    wire: Wire,
    shape: Shape,
    codec: Codec,
    pub(crate) misses: MissStreak,
}

impl Remote {
    pub(crate) fn new(writer: Box<dyn CacheWriter>, prefix: &str) -> Self {
        Self {
            writer,
            keys: Keyspace::new(prefix),
            is_listening: AtomicBool::new(false),
            is_orphaned: AtomicBool::new(false),
            backlog: Backlog::default(),
            renewals: Renewals::default(),
        }
    }

    /// Runs `ops` as if the deletions that this process still owes had been made.
    pub(crate) async fn execute(&self, ops: Vec<Op>) -> Result<Vec<Reply>, WriterError> {
        let void_reads =
            if self.owed() > 0 { Box::pin(self.settle(&ops)).await? } else { Vec::new() };
        let count = ops.len();
        let mut replies = self.writer.execute(ops).await?;
        if replies.len() != count {
            return Err(mismatch());
        }
        void_reads.into_iter().for_each(|index| replies[index] = Reply::Missing);
        Ok(replies)
    }

    pub(crate) async fn ping(&self) -> Result<(), WriterError> {
        self.writer.execute(vec![Op::ReadStamp(self.keys.epoch.clone())]).await.map(drop)
    }
}

impl Route {
    pub(crate) fn new(
        remote: Arc<Remote>,
        name: &str,
        wire: Wire,
        version: u32,
        codec: Codec,
    ) -> Self {
        let (keys, shape) = (remote.keys.cache(name), wire.shape(version, codec));
        Self { remote, keys, wire, shape, codec, misses: MissStreak::default() }
    }

    pub(crate) fn slot(&self, key: &Key) -> Slot {
        Slot { key: self.keys.entry(key), shape: self.shape }
    }

    pub(crate) fn encode(
        &self,
        entry: &Entry,
        policy: &Policy,
    ) -> Result<Payload<'static>, ValueError> {
        if entry.labels().len() > MAX_LABELS {
            return Err(ValueError::TooManyTags);
        }
        let Some(value) = &entry.value else { return Ok(Payload::NotFound) };
        Ok(Payload::pack((self.wire.encode)(value, self.codec)?, policy.compress_above))
    }
}

/// The error for a writer that broke its contract.
pub(crate) fn mismatch() -> WriterError {
    WriterError::Refused("the writer's replies do not match the ops".into())
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("keys", &self.keys).finish_non_exhaustive()
    }
}
