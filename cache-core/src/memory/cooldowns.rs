//! Spaces out the maintenance and retries that every hit on one entry would otherwise start.

use quick_cache::sync::Cache;

use crate::clock::{Moment, Nanos};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Cooldown {
    Refresh,
    Revalidate,
    Touch,
    /// `verify` has found a difference, and waits for an eviction that explains it.
    Suspicion,
    /// A load that would have replaced the entry failed.
    Retry,
}

/// When each cooldown ends, by entry id. Forgetting one costs only an extra attempt.
#[derive(Debug)]
pub(crate) struct Cooldowns(Cache<(u64, Cooldown), Moment>);

impl Default for Cooldowns {
    fn default() -> Self {
        Self(Cache::new(16_384))
    }
}

impl Cooldowns {
    pub(crate) fn is_on(&self, id: u64, cooldown: Cooldown, now: Moment) -> bool {
        self.0.get(&(id, cooldown)).is_some_and(|end| now < end)
    }

    /// Starts the cooldown unless it is on. Returns whether it did.
    pub(crate) fn begin(&self, id: u64, cooldown: Cooldown, now: Moment, length: Nanos) -> bool {
        let is_free = !self.is_on(id, cooldown, now);
        if is_free {
            self.0.insert((id, cooldown), now + length);
        }
        is_free
    }
}
