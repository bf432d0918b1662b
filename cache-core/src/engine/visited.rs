//! The entries whose bodies have run inside one outermost call that reloads or verifies.
//!
//! Each runs once there, or a function that recurses would take exponential time.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::binding::Binding;
use crate::format::Key;

/// The outermost call itself has no list.
#[derive(Clone, Default)]
pub(super) struct Visited(Option<Arc<List>>);

/// Each entry by its binding's address, which lasts as long as the manager.
type List = Mutex<HashSet<(usize, Key)>>;

impl Visited {
    /// Starts the list for the calls inside a body, unless there is one.
    pub(super) fn begin(&mut self) {
        self.0.get_or_insert_default();
    }

    pub(super) fn is_outermost(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn contains(&self, binding: &Binding, key: &Key) -> bool {
        self.0.as_ref().is_some_and(|list| list.lock().contains(&id(binding, key)))
    }

    /// Returns whether it is new.
    pub(super) fn insert(&self, binding: &Binding, key: &Key) -> bool {
        self.0.as_ref().is_none_or(|list| list.lock().insert(id(binding, key)))
    }
}

fn id(binding: &Binding, key: &Key) -> (usize, Key) {
    (std::ptr::from_ref(binding).addr(), key.clone())
}
