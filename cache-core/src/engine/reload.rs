//! What the calls inside a `refresh` block have loaded so far.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::binding::Binding;
use crate::format::Key;

/// A call that the block itself makes always loads. The calls inside its body load each entry
/// once, or a function that recurses would take exponential time.
#[derive(Clone, Default)]
pub(super) struct Reload(Option<Arc<Loaded>>);

/// Each entry by its binding's address, which lasts as long as the manager.
type Loaded = Mutex<HashSet<(usize, Key)>>;

impl Reload {
    /// For the calls inside a body.
    pub(super) fn nested(&self) -> Self {
        Self(Some(self.0.clone().unwrap_or_default()))
    }

    pub(super) fn is_due(&self, binding: &Binding, key: &Key) -> bool {
        self.0.as_ref().is_none_or(|loaded| !loaded.lock().contains(&id(binding, key)))
    }

    pub(super) fn note_loaded(&self, binding: &Binding, key: &Key) {
        self.0.as_ref().inspect(|loaded| _ = loaded.lock().insert(id(binding, key)));
    }
}

fn id(binding: &Binding, key: &Key) -> (usize, Key) {
    (std::ptr::from_ref(binding).addr(), key.clone())
}
