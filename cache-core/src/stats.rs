use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

macro_rules! stats {
    (
        Stats { $($(#[$doc:meta])* $field:ident: $counter:ident,)* }
        MissReasons { $($(#[$reason_doc:meta])* $reason_field:ident: $reason:ident,)* }
    ) => {
        /// What one cache has done in this process. A batch counts each of its keys.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $field: u64,)*
            /// Calls that found no fresh value, whoever then loaded it.
            pub misses: u64,
            /// The same calls, by what they found.
            pub miss_reasons: MissReasons,
            /// The most loads that may run at once just now, if there is a limit.
            pub load_limit: Option<u64>,
            /// The calls that are queued for that limit just now.
            pub queued_calls: u64,
        }

        /// Why calls missed. Each miss has one reason.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
        #[non_exhaustive]
        pub struct MissReasons {
            $($(#[$reason_doc])* pub $reason_field: u64,)*
        }

        #[derive(Debug, Clone, Copy)]
        pub(crate) enum Counter {
            $($counter,)*
        }

        #[derive(Debug, Clone, Copy)]
        pub(crate) enum MissReason {
            $($reason,)*
        }

        const COUNTERS: usize = [$(Counter::$counter),*].len();
        const REASONS: usize = [$(MissReason::$reason),*].len();

        impl MissReasons {
            /// Each count with the name of its field.
            pub(crate) fn named(&self) -> [(&'static str, u64); REASONS] {
                [$((stringify!($reason_field), self.$reason_field)),*]
            }
        }

        impl Counters {
            pub(crate) fn read(&self) -> Stats {
                let miss_reasons =
                    MissReasons { $($reason_field: self.total(COUNTERS + MissReason::$reason as usize),)* };
                Stats {
                    $($field: self.total(Counter::$counter as usize),)*
                    misses: miss_reasons.named().iter().map(|(_, count)| count).sum(),
                    miss_reasons,
                    ..Stats::default()
                }
            }
        }
    };
}

stats! {
    Stats {
        /// Calls answered from the in-process tier.
        local_hits: LocalHit,
        /// Calls answered from the shared store.
        remote_hits: RemoteHit,
        /// Runs of the body, refreshes and verifications included.
        loads: Load,
        /// Loads that returned `Err`.
        failed_loads: FailedLoad,
        /// Loads that were dropped before the body ended, as when their caller timed out.
        cancelled_loads: CancelledLoad,
        /// Calls that were dropped before they had an answer, whether loading or waiting.
        cancelled_calls: CancelledCall,
        /// Calls that waited for another caller's load.
        waits: Wait,
        /// Calls that queued for the load limit.
        throttled_calls: ThrottledCall,
        /// Loads begun before the entry expired.
        early_refreshes: EarlyRefresh,
        /// Calls answered with an expired value.
        stale_answers: StaleAnswer,
        /// Calls answered with a value that was kept because the store is away.
        outage_answers: OutageAnswer,
        /// Loaded values that were not stored, because an eviction or another load overtook them.
        rejected_fills: RejectedFill,
        /// Stored entries that could not be decoded. Each was treated as a miss.
        unreadable: Unreadable,
        /// Keys and values that could not be cached. The cause is logged once.
        uncacheable: Uncacheable,
        /// Requests to the shared store that failed, by key.
        errors: Error,
        /// Entries that this process evicted or put, whether or not they were there.
        evictions: Eviction,
        /// The times that this process cleared the cache.
        clears: Clear,
        /// In-process entries that `max_entries` or `max_bytes` pushed out.
        capacity_evictions: CapacityEviction,
        /// Hits that also ran the body, because of `verify`.
        verifications: Verification,
        /// Entries that `verify` found to be wrong, with no eviction to explain it.
        mismatches: Mismatch,
    }
    MissReasons {
        /// Nothing was there: it was never stored, was evicted by its key, or has expired and is gone.
        absent: Absent,
        /// The entry was there, but too old.
        expired: Expired,
        /// The cache had been cleared.
        cleared: Cleared,
        /// One of the entry's tags had been evicted, or its group had ended.
        tag_evicted: TagEvicted,
        /// An entry that it was computed from had been evicted.
        dependency_evicted: DependencyEvicted,
        /// The entry could not answer this call: it lacked the call's tags, for instance, or was unreadable.
        unfit: Unfit,
        /// Another call in the process was loading it already.
        loading: Loading,
        /// [`refresh`](crate::CacheManager::refresh) asked for a load.
        refreshed: Refreshed,
        /// The shared store could not be read.
        store_failed: StoreFailed,
    }
}

impl Stats {
    /// Calls answered from either tier.
    pub fn hits(&self) -> u64 {
        self.local_hits + self.remote_hits
    }
}

/// One set of counts per thread, so that counting a hit contends with nothing.
#[derive(Debug, Default)]
pub(crate) struct Counters(ThreadLocal<CachePadded<[AtomicU64; COUNTERS + REASONS]>>);

impl Counters {
    #[inline(always)]
    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter as usize, 1);
    }

    pub(crate) fn count_many(&self, counter: Counter, more: usize) {
        self.add(counter as usize, more as u64);
    }

    pub(crate) fn count_miss(&self, reason: MissReason) {
        self.add(COUNTERS + reason as usize, 1);
    }

    #[inline(always)]
    fn add(&self, index: usize, more: u64) {
        let count = &self.0.get().unwrap_or_else(|| self.0.get_or_default())[index];
        // Only this thread writes it.
        count.store(count.load(Relaxed) + more, Relaxed);
    }

    fn total(&self, index: usize) -> u64 {
        self.0.iter().map(|counts| counts[index].load(Relaxed)).sum()
    }
}
