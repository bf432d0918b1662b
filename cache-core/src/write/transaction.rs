use std::sync::Arc;

use parking_lot::Mutex;

use super::Eviction;

/// The evictions that wait for the end of a `transaction` block.
#[derive(Debug)]
pub(crate) struct Transaction {
    /// One for each manager. `None` once the block has ended.
    deferred: Mutex<Option<Vec<Eviction>>>,
    outer: Option<Arc<Transaction>>,
}

/// Ends its transaction when it is dropped.
pub(crate) struct Open(Arc<Transaction>);

impl Transaction {
    pub(crate) fn open(outer: Option<Arc<Self>>) -> Open {
        Open(Arc::new(Self { deferred: Mutex::new(Some(Vec::new())), outer }))
    }

    /// Takes on a copy of `eviction`, unless the block has ended. Returns whether it did.
    pub(super) fn adopt(&self, eviction: &Eviction) -> bool {
        // Either block may be the one that commits.
        self.outer.as_ref().inspect(|outer| _ = outer.adopt(eviction));
        let Some(deferred) = &mut *self.deferred.lock() else { return false };
        let (tiers, targets) = (eviction.tiers.clone(), eviction.targets.clone());
        match deferred.iter_mut().find(|earlier| Arc::ptr_eq(&earlier.tiers, &tiers)) {
            Some(earlier) => earlier.targets.extend(targets),
            None => deferred.push(Eviction { tiers, targets, transaction: None }),
        }
        true
    }
}

impl Open {
    pub(crate) fn handle(&self) -> Arc<Transaction> {
        self.0.clone()
    }

    pub(crate) async fn close(self) {
        for eviction in self.end() {
            eviction.finish().await;
        }
    }

    fn end(&self) -> Vec<Eviction> {
        self.0.deferred.lock().take().unwrap_or_default()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        drop(self.end());
    }
}
