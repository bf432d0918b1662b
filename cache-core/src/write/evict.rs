use std::sync::Arc;

use serde::Serialize;

use super::Transaction;
use crate::CacheManager;
use crate::key::{Key, Label, Labels};
use crate::load::Boxed;
use crate::manager::{Namespace, Scope, Tiers};
use crate::remote::{Deletion, Remote};
use crate::stats::Event;
use crate::writer::WriterError;

#[derive(Debug, Clone)]
pub(crate) enum Target {
    Entry(Arc<Namespace>, Key),
    Cache(Arc<Namespace>),
    Label(Label),
}

/// An eviction that happens however its owner ends.
///
/// It is armed before a body runs, because the future may be dropped just after a commit. Dropped,
/// it takes effect in this process at once, and in the store moments later.
#[derive(Debug)]
#[must_use]
pub struct Eviction {
    pub(super) tiers: Arc<Tiers>,
    pub(super) targets: Vec<Target>,
    pub(super) transaction: Option<Arc<Transaction>>,
}

impl Eviction {
    /// An eviction of nothing yet.
    pub fn new(manager: Option<&CacheManager>) -> Self {
        Scope::with_manager(manager, |manager, _| Self::of(manager.tiers(), []))
    }

    pub(crate) fn of(tiers: &Arc<Tiers>, targets: impl IntoIterator<Item = Target>) -> Self {
        let targets = Vec::from_iter(targets);
        Self { tiers: tiers.clone(), targets, transaction: Scope::transaction() }
    }

    /// Adds one entry.
    pub fn key<K: Serialize + ?Sized>(&mut self, name: &str, key: &K) {
        self.keys(name, [key]);
    }

    /// Adds several entries.
    pub fn keys(&mut self, name: &str, keys: impl IntoIterator<Item: Serialize>) {
        let namespace = self.tiers.namespace(name);
        for key in keys {
            match Key::encode(&key) {
                Ok(key) => self.targets.push(Target::Entry(namespace.clone(), key)),
                // Nothing can be cached under it.
                Err(cause) => namespace.note_once(Event::Uncacheable, &cause),
            }
        }
    }

    /// Adds a whole cache.
    pub fn all_entries(&mut self, name: &str) {
        self.targets.push(Target::Cache(self.tiers.namespace(name)));
    }

    /// Adds tags.
    pub fn labels(&mut self, labels: &Labels) {
        self.targets.extend(labels.as_slice().iter().cloned().map(Target::Label));
    }

    /// Evicts now, and stays armed to evict again.
    pub fn also_now(&self) -> Boxed<'static, ()> {
        let (tiers, transaction) = (self.tiers.clone(), self.transaction.clone());
        Self { tiers, targets: self.targets.clone(), transaction }.finish()
    }

    /// Evicts. If the store fails, the eviction is replayed later.
    pub fn finish(self) -> Boxed<'static, ()> {
        Box::pin(async { drop(self.apply().await) })
    }

    pub(crate) async fn apply(mut self) -> Result<(), WriterError> {
        if self.defer() {
            return Ok(());
        }
        self.delete_in_store().await?;
        // Any sooner, and a read could bring the old value back into the near cache.
        self.drop_copies();
        Ok(())
    }

    pub(super) async fn delete_in_store(&self) -> Result<(), WriterError> {
        let Some(remote) = self.tiers.remote.as_ref().filter(|_| !self.targets.is_empty()) else {
            return Ok(());
        };
        remote.delete(&self.deletions(remote)).await.inspect_err(|error| {
            if let Some(Target::Entry(namespace, _) | Target::Cache(namespace)) =
                self.targets.first()
            {
                namespace.note_error(error);
            }
        })
    }

    /// Evicts in this process, which disarms it.
    pub(super) fn drop_copies(&mut self) {
        for target in self.targets.drain(..) {
            match target {
                Target::Entry(namespace, key) => namespace.evict(&key),
                Target::Cache(namespace) => namespace.clear(),
                Target::Label(label) => self.tiers.labels.evict(&label),
            }
        }
    }

    /// Leaves the work to the enclosing transaction. Returns whether there is one.
    fn defer(&mut self) -> bool {
        let is_deferred = self.transaction.take().is_some_and(|open| open.adopt(self));
        if is_deferred {
            self.targets.clear();
        }
        is_deferred
    }

    fn deletions(&self, remote: &Remote) -> Vec<Deletion> {
        let deletion = |target: &Target| match target {
            Target::Entry(namespace, key) => namespace.keys.as_ref().map(|k| k.evict(k.entry(key))),
            Target::Cache(namespace) => namespace.keys.as_ref().map(|keys| keys.clear()),
            Target::Label(label) => Some(remote.keys.evict_label(label)),
        };
        self.targets.iter().filter_map(deletion).collect()
    }
}

impl Drop for Eviction {
    fn drop(&mut self) {
        if self.targets.is_empty() || self.defer() {
            return;
        }
        if let Some(remote) = &self.tiers.remote {
            remote.delete_later(self.deletions(remote));
        }
        self.drop_copies();
    }
}
