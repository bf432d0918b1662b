//! Evictions, and the transactions that defer them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::timeout;

use super::manager::Manager;
use crate::clock::{Moment, Nanos};
use crate::format::{Invalidation, Key, Labels};
use crate::runtime::{self, Boxed};
use crate::stats::Counter;
use crate::writer::WriterError;

/// An eviction that happens however its owner ends.
///
/// It is set up before a body runs, because the future may be dropped just after a commit. Dropped,
/// it takes effect in this process at once, and in the store moments later.
#[must_use]
pub struct Eviction {
    pub(super) manager: Arc<Manager>,
    pub(super) targets: Vec<Invalidation>,
    pub(super) transaction: Option<Arc<Transaction>>,
    /// What its call site declares. `None` once it needs no repeat.
    pub(super) replica_lag: Option<Nanos>,
}

/// The evictions that wait for the end of a `transaction` block.
pub(super) struct Transaction {
    /// One for each manager. `None` once the block has ended.
    deferred: Mutex<Option<Vec<Eviction>>>,
    outer: Option<Arc<Transaction>>,
}

/// Ends its transaction when it is dropped.
pub(super) struct OpenTransaction(pub(super) Arc<Transaction>);

impl Eviction {
    /// Adds one entry.
    pub fn key<K: Serialize + ?Sized>(&mut self, name: &str, key: &K) {
        self.keys(name, [key]);
    }

    /// Adds several entries.
    pub fn keys(&mut self, name: &str, keys: impl IntoIterator<Item: Serialize>) {
        for key in keys {
            match Key::encode(&key) {
                Ok(key) => self.targets.push(Invalidation::Entry { cache: name.into(), key }),
                // Nothing can be cached under it.
                Err(e) => self.manager.cache(name).namespace.note_once(Counter::Uncacheable, &e),
            }
        }
    }

    /// Adds a whole cache.
    pub fn all_entries(&mut self, name: &str) {
        self.targets.push(Invalidation::Cache(name.into()));
    }

    /// Adds tags.
    pub fn labels(&mut self, labels: &Labels) {
        self.targets.extend(labels.named().cloned().map(Invalidation::Label));
    }

    /// Has it repeated after this long, unless the manager's settings say otherwise.
    pub fn replica_lag(&mut self, lag: Option<Duration>) {
        self.replica_lag = self.replica_lag.max(lag.map(Nanos::from));
    }

    /// Evicts nothing after all, because the write was refused.
    pub fn cancel(&mut self) {
        self.targets.clear();
    }

    /// Evicts now, and again later.
    pub fn also_now(&self) -> Boxed<'static, ()> {
        let (manager, transaction) = (self.manager.clone(), self.transaction.clone());
        Self { manager, targets: self.targets.clone(), transaction, replica_lag: None }.finish()
    }

    /// Evicts. If the store fails, the eviction is replayed later.
    pub fn finish(self) -> Boxed<'static, ()> {
        Box::pin(async { drop(self.apply().await) })
    }

    pub(crate) async fn apply(mut self) -> Result<(), WriterError> {
        if self.defer() {
            return Ok(());
        }
        self.repeat_later();
        self.evict_in_store().await?;
        // Any sooner, and a read could bring the old value back into the near cache.
        self.evict_in_process();
        Ok(())
    }

    /// After an error, only the targets that failed are left.
    pub(super) async fn evict_in_store(&mut self) -> Result<(), WriterError> {
        let Some(store) = self.manager.store() else { return Ok(()) };
        let results = store.evict(&self.targets).await;
        let Some(error) = results.iter().find_map(|result| result.clone().err()) else {
            return Ok(());
        };
        let mut results = results.iter();
        let confirmed = self.targets.extract_if(.., |_| results.next().is_some_and(Result::is_ok));
        confirmed.for_each(|target| self.manager.evict(&target));
        if let Some(cache) = self.targets[0].cache() {
            self.manager.cache(cache).namespace.note_error(&error);
        }
        Err(error)
    }

    /// Schedules any repeats, once.
    pub(super) fn repeat_later(&mut self) {
        let Some(declared) = self.replica_lag.take() else { return };
        for target in &self.targets {
            let lag = self.manager.replica_lag(target, declared);
            if lag > Nanos::ZERO && self.manager.repeats.add(target.clone(), Moment::now() + lag) {
                runtime::spawn(Self::keep_repeating(self.manager.clone()));
            }
        }
    }

    fn keep_repeating(manager: Arc<Manager>) -> Boxed<'static, ()> {
        Box::pin(async move {
            while let Some(due) = manager.repeats.next_due() {
                let _ = timeout(
                    due.since(Moment::now()).into(),
                    manager.repeats.rescheduled.notified(),
                )
                .await;
                Self::repeat_those_due(&manager, Moment::now()).await;
            }
        })
    }

    /// Sends every repeat. It waits for their time, but not past `limit`.
    pub(crate) async fn repeat_all(manager: &Arc<Manager>, limit: Moment) {
        if let Some(last) = manager.repeats.last_due() {
            runtime::sleep_until(last.min(limit)).await;
        }
        Self::repeat_those_due(manager, Moment::NEVER).await;
    }

    async fn repeat_those_due(manager: &Arc<Manager>, now: Moment) {
        let _sending = manager.repeats.sending.lock().await;
        let (manager, targets) = (manager.clone(), manager.repeats.take_due(now));
        Self { manager, targets, transaction: None, replica_lag: None }.finish().await;
    }

    /// This leaves nothing to do on drop.
    pub(super) fn evict_in_process(&mut self) {
        self.targets.drain(..).for_each(|target| self.manager.evict(&target));
    }

    /// Leaves the work to the enclosing transaction. Returns whether there is one.
    fn defer(&mut self) -> bool {
        let is_deferred = self.transaction.take().is_some_and(|open| open.defer(self));
        if is_deferred {
            self.targets.clear();
        }
        is_deferred
    }
}

impl Drop for Eviction {
    fn drop(&mut self) {
        if !self.targets.is_empty() && !self.defer() {
            self.repeat_later();
            self.manager.store().inspect(|store| store.evict_later(&self.targets));
            self.evict_in_process();
        }
    }
}

impl fmt::Debug for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Eviction").finish_non_exhaustive()
    }
}

impl Transaction {
    /// Takes on a copy of `eviction`, unless the block has ended. Returns whether it did.
    fn defer(&self, eviction: &Eviction) -> bool {
        // Either block may be the one that commits.
        self.outer.as_ref().inspect(|outer| _ = outer.defer(eviction));
        let Some(deferred) = &mut *self.deferred.lock() else { return false };
        let (manager, targets) = (eviction.manager.clone(), eviction.targets.clone());
        let replica_lag = eviction.replica_lag;
        match deferred.iter_mut().find(|earlier| Arc::ptr_eq(&earlier.manager, &manager)) {
            Some(earlier) => {
                earlier.targets.extend(targets);
                earlier.replica_lag = earlier.replica_lag.max(replica_lag);
            }
            None => deferred.push(Eviction { manager, targets, transaction: None, replica_lag }),
        }
        true
    }
}

impl OpenTransaction {
    pub(super) fn new(outer: Option<Arc<Transaction>>) -> Self {
        Self(Arc::new(Transaction { deferred: Mutex::new(Some(Vec::new())), outer }))
    }

    /// The evictions that are now due.
    pub(super) fn end(&self) -> Vec<Eviction> {
        self.0.deferred.lock().take().unwrap_or_default()
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        drop(self.end());
    }
}
