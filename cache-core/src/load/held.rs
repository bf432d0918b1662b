//! The keys whose bodies are being polled, so that a call from one of them does not wait on itself.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::key::Key;
use crate::local::Store;

tokio::task_local! {
    static HELD: Arc<Held>;
}

#[derive(Debug)]
pub(crate) struct Held {
    /// The store's address. It is only compared.
    store: usize,
    /// Sorted.
    keys: SmallVec<[Key; 1]>,
    outer: Option<Arc<Held>>,
}

impl Held {
    pub(super) fn new(store: &Store, keys: impl Iterator<Item = Key>) -> Arc<Self> {
        let mut keys = SmallVec::from_iter(keys);
        keys.sort_unstable();
        Arc::new(Self { store: std::ptr::from_ref(store).addr(), keys, outer: HELD.try_get().ok() })
    }

    /// Runs one poll of the body. Other futures of the same task do not see these keys.
    pub(crate) fn during(self: &Arc<Self>, poll: &mut dyn FnMut()) {
        HELD.sync_scope(self.clone(), poll);
    }

    pub(super) fn contains(store: &Store, key: &Key) -> bool {
        let store = std::ptr::from_ref(store).addr();
        let is_held = HELD.try_with(|innermost| {
            std::iter::successors(Some(innermost), |held| held.outer.as_ref())
                .any(|held| held.store == store && held.keys.binary_search(key).is_ok())
        });
        is_held.unwrap_or(false)
    }
}
