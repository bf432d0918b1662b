//! Spaces out the chores and retries that every hit on one entry would otherwise start.

use quick_cache::sync::Cache;

use crate::clock::{Moment, Nanos};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Pause {
    Refresh,
    Revalidate,
    Slide,
    /// A load that would have replaced the entry failed.
    Retry,
}

/// When each pause ends, by entry id. Forgetting one costs only an extra attempt.
#[derive(Debug)]
pub(crate) struct Pauses(Cache<(u64, Pause), Moment>);

impl Default for Pauses {
    fn default() -> Self {
        Self(Cache::new(16_384))
    }
}

impl Pauses {
    pub(crate) fn is_on(&self, id: u64, pause: Pause, now: Moment) -> bool {
        self.0.get(&(id, pause)).is_some_and(|end| now < end)
    }

    /// Starts the pause unless it is on. Returns whether it did.
    pub(crate) fn begin(&self, id: u64, pause: Pause, now: Moment, length: Nanos) -> bool {
        let is_free = !self.is_on(id, pause, now);
        if is_free {
            self.0.insert((id, pause), now + length);
        }
        is_free
    }
}
