//! Sends ops to the writer, and replays the evictions that it could not take.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use foldhash::HashMap;

use super::batcher::{Batch, Batcher};
use super::pending::{Pending, PendingEviction};
use crate::clock::{Moment, Nanos};
use crate::format::{Invalidation, Keyspace};
use crate::runtime::{self, RunToEnd};
use crate::writer::{CacheWriter, Listener, Notice, Op, OpResult, Reply, WriterError};

pub(super) const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(Duration::from_millis(250))
    .without_max_times();

/// One manager's access to the shared store.
pub(crate) struct Store {
    pub(crate) writer: Box<dyn CacheWriter>,
    pub(crate) keys: Keyspace,
    /// Whether notices arrive.
    pub(crate) is_listening: AtomicBool,
    /// Whether the manager is gone, so that retries should stop.
    pub(crate) is_closed: AtomicBool,
    listener: Listener,
    pending: Pending,
    writes: Batcher<Writes>,
}

/// The claims, fills and puts of several callers. A writer can run them in fewer steps.
#[derive(Default)]
struct Writes {
    /// Each with the time from which its durations count.
    ops: Vec<(Op, Moment)>,
    /// The index of each distinct op that holds a stamp or the log, which callers have in common.
    stamps: HashMap<Op, usize>,
}

impl Store {
    pub(crate) fn new(writer: Box<dyn CacheWriter>, prefix: &str, listener: Listener) -> Self {
        Self {
            writer,
            keys: Keyspace::new(prefix),
            is_listening: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            listener,
            pending: Pending::default(),
            writes: Batcher::new(),
        }
    }

    pub(crate) fn start(&self, prefix: &str) {
        self.writer.start(prefix, self.listener.clone());
    }

    /// Runs `ops` as if this process's pending evictions had been made.
    pub(crate) async fn execute(&self, ops: Vec<Op>) -> Vec<OpResult> {
        match self.pending.len() {
            0 => self.send(ops).await,
            _ => Box::pin(self.execute_after_evictions(ops)).await,
        }
    }

    /// Like [`Store::execute`], in one request with other callers' writes.
    pub(super) async fn write(self: &Arc<Self>, ops: Vec<Op>) -> Vec<OpResult> {
        let now = Moment::now();
        let add =
            |writes: &mut Writes| Vec::from_iter(ops.into_iter().map(|op| writes.add(op, now)));
        let (indices, answered) = self.writes.submit(self, add);
        let batch = answered.await;
        indices.into_iter().map(|index| batch.replies()?[index].clone()).collect()
    }

    /// Runs `ops` whatever is pending. There is one result for each.
    pub(crate) async fn send(&self, ops: Vec<Op>) -> Vec<OpResult> {
        if ops.is_empty() {
            return Vec::new();
        }
        let count = ops.len();
        // Otherwise callers who all give up early would keep a writer from ever timing out.
        let results = RunToEnd::new(self.writer.execute(ops), Duration::MAX).await;
        if results.len() == count { results } else { vec![Err(unexpected_reply()); count] }
    }

    /// Deletes the keys that stand for these invalidations. There is one result for each.
    pub(crate) async fn evict(&self, invalidations: &[Invalidation]) -> Vec<OpResult> {
        // The log comes first, so that a load that takes a tag's new stamp finds the tag there.
        let logged = self.log_tags(invalidations).await;
        let mut results = self.delete(invalidations).await;
        // The log's shard may be the only one that is away. The tags are deleted again once it is back.
        if let Err(error) = logged {
            let tags = results.iter_mut().zip(invalidations).filter(|(_, i)| i.tag().is_some());
            tags.for_each(|(result, _)| *result = Err(error.clone()));
        }
        results
    }

    async fn log_tags(&self, invalidations: &[Invalidation]) -> Result<(), WriterError> {
        let tag = |i: &Invalidation| Some((i.tag()?.logged(), self.keys.key_of(i)));
        let (items, stamps): (Vec<_>, _) = invalidations.iter().filter_map(tag).unzip();
        let append = (!items.is_empty()).then(|| Op::AppendLog {
            key: self.keys.log.clone(),
            items,
            stamps,
        });
        self.send(append.into_iter().collect())
            .await
            .into_iter()
            .try_for_each(|result| result.map(drop))
    }

    async fn delete(&self, invalidations: &[Invalidation]) -> Vec<OpResult> {
        self.send(invalidations.iter().map(|i| Op::Delete(self.keys.key_of(i))).collect()).await
    }

    /// Evicts in the background. Until that is done, this process treats the keys as missing.
    pub(crate) fn evict_later(self: &Arc<Self>, invalidations: &[Invalidation]) {
        if self.pending.add(invalidations, &self.keys) {
            let store = self.clone();
            runtime::spawn(async move {
                while store.flush(Nanos(u64::MAX)).await.is_ok() && !store.pending.end_replay() {}
            });
        }
    }

    pub(crate) fn pending_evictions(&self) -> usize {
        self.pending.len()
    }

    /// Sends the evictions that are pending, and keeps trying for as long as `limit`.
    pub(crate) async fn flush(&self, limit: Nanos) -> Result<(), WriterError> {
        let gives_up = Moment::now() + limit;
        let attempt = || async { self.replay(self.pending.all()).await.into_iter().collect() };
        let sleep = |delay: Duration| runtime::sleep_until(Moment::now() + delay.into());
        let may_retry = |_: &_| !self.is_closed.load(SeqCst) && Moment::now() < gives_up;
        attempt.retry(RETRY).sleep(sleep).when(may_retry).await
    }

    async fn replay(&self, evictions: Vec<PendingEviction>) -> Vec<Result<(), WriterError>> {
        let mut invalidations = Vec::from_iter(evictions.iter().map(|e| e.invalidation.clone()));
        let logged = self.log_tags(&invalidations).await;
        // Otherwise each attempt would void again what other processes have stored with a tag.
        let is_due = |eviction: &PendingEviction| logged.is_ok() || !eviction.awaits_log;
        let mut due = evictions.iter().map(is_due);
        invalidations.retain(|_| due.next() == Some(true));
        let mut deleted = self.delete(&invalidations).await.into_iter();
        // A deletion also ends any lease, and no notice comes for this process's own.
        let keys = invalidations.iter().map(|invalidation| self.keys.key_of(invalidation));
        keys.for_each(|key| self.listener.notify(Notice::LeaseEnded(&key)));
        let outcome = |eviction: &PendingEviction| {
            is_due(eviction).then(|| deleted.next()).flatten().transpose()?;
            let logged =
                if eviction.invalidation.tag().is_some() { logged.clone() } else { Ok(()) };
            match logged {
                Ok(()) => self.pending.confirm(eviction, &self.keys),
                Err(_) => self.pending.await_log(eviction, &self.keys),
            }
            logged
        };
        evictions.iter().map(outcome).collect()
    }

    /// A read of a key with a pending eviction finds nothing. A write must follow the eviction.
    async fn execute_after_evictions(&self, ops: Vec<Op>) -> Vec<OpResult> {
        let is_read = |op: &Op| {
            matches!(op, Op::Read(_) | Op::ReadEntry(_) | Op::ReadStamp(_) | Op::ReadEntryStamp(_))
        };
        let pending = self.pending.of(ops.iter().map(Op::key));
        let due = ops.iter().zip(&pending).filter(|(op, _)| !is_read(op));
        let due = due.filter_map(|(_, eviction)| eviction.clone()).collect();
        let mut replayed = self.replay(due).await.into_iter();
        let (mut results, mut to_send) = (Vec::new(), Vec::new());
        for (op, eviction) in ops.into_iter().zip(pending) {
            let known = match eviction {
                Some(_) if is_read(&op) => Some(Ok(Reply::Missing)),
                Some(_) => replayed.next().and_then(Result::err).map(Err),
                None => None,
            };
            to_send.extend(known.is_none().then_some(op));
            results.push(known);
        }
        let mut sent = self.send(to_send).await.into_iter();
        results.into_iter().filter_map(|known| known.or_else(|| sent.next())).collect()
    }
}

impl Writes {
    fn add(&mut self, op: Op, now: Moment) -> usize {
        let index = match op {
            Op::HoldStamp { .. } | Op::HoldEntryStamp { .. } | Op::OpenLog { .. } => {
                *self.stamps.entry(op.clone()).or_insert(self.ops.len())
            }
            _ => self.ops.len(),
        };
        if index == self.ops.len() {
            self.ops.push((op, now));
        }
        index
    }
}

impl Batch for Writes {
    type Sender = Store;
    type Replies = Vec<OpResult>;

    async fn send(self, store: &Store) -> Vec<OpResult> {
        let now = Moment::now();
        let ops = self.ops.into_iter().map(|(mut op, added)| {
            // Time spent in the batch must not extend a value's life.
            if let Op::Fill { keep, .. } | Op::Replace { keep, .. } | Op::Put { keep, .. } = &mut op
            {
                *keep = keep.saturating_sub(now.since(added).into());
            }
            op
        });
        store.execute(ops.collect()).await
    }
}

/// The error for a writer that broke its contract.
pub(super) fn unexpected_reply() -> WriterError {
    WriterError::OutcomeUnknown("the writer's replies do not match the ops".into())
}
