//! A call site's policy, which can be replaced while calls run.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;

use super::policy::Policy;
use crate::clock::Nanos;

/// It keeps a copy of what an in-process hit reads, so that a hit pays nothing for being changeable.
#[derive(Debug)]
pub(crate) struct LivePolicy {
    is_enabled: AtomicBool,
    uses_memory: AtomicBool,
    plain_lifetimes: [AtomicU64; 2],
    current: ArcSwap<Policy>,
}

impl LivePolicy {
    pub(crate) fn new(policy: Policy) -> Self {
        let live = Self {
            is_enabled: AtomicBool::default(),
            uses_memory: AtomicBool::default(),
            plain_lifetimes: Default::default(),
            current: ArcSwap::from_pointee(policy),
        };
        live.copy_for_hits();
        live
    }

    pub(crate) fn replace(&self, policy: Policy) {
        self.current.store(policy.into());
        self.copy_for_hits();
    }

    /// For a quick look.
    pub(crate) fn get(&self) -> impl Deref<Target = Arc<Policy>> + use<> {
        self.current.load()
    }

    /// For a call, which keeps to one policy from start to end.
    pub(crate) fn hold(&self) -> Arc<Policy> {
        self.current.load_full()
    }

    #[inline(always)]
    pub(crate) fn is_enabled(&self) -> bool {
        self.is_enabled.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn uses_memory(&self) -> bool {
        self.uses_memory.load(Relaxed)
    }

    /// A hit on an entry that was stored to live any longer must consult the whole policy.
    #[inline(always)]
    pub(crate) fn plain_lifetime(&self, is_found: bool) -> Nanos {
        Nanos(self.plain_lifetimes[usize::from(is_found)].load(Relaxed))
    }

    fn copy_for_hits(&self) {
        let policy = self.get();
        self.is_enabled.store(policy.enabled, Relaxed);
        self.uses_memory.store(policy.uses_memory, Relaxed);
        for (lifetime, is_found) in self.plain_lifetimes.iter().zip([false, true]) {
            let limit = policy.age_limit(is_found, true).min(policy.age_limit(is_found, false));
            lifetime.store(if policy.verify > 0.0 { 0 } else { limit.0 }, Relaxed);
        }
    }
}
