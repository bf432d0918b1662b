use std::any::TypeId;
use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::limiter::Limiter;
use super::outage::Outage;
use crate::format::{Key, KeyForms};
use crate::memory::Memory;
use crate::stats::{Counter, Counters, Stats};
use crate::writer::WriterError;

#[cfg(feature = "metrics")]
pub(crate) const LOAD_TIME: &str = "cache_load_duration_seconds";
#[cfg(feature = "metrics")]
pub(crate) const WAIT_TIME: &str = "cache_lock_wait_duration_seconds";

/// The most distinct causes that one cache logs.
const MOST_CAUSES: usize = 32;

/// What belongs to one cache name: its in-process entries of each value type, and its statistics.
#[derive(Debug)]
pub(crate) struct Namespace {
    pub(crate) name: Arc<str>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) limiter: Arc<Limiter>,
    pub(crate) outage: Arc<Outage>,
    memories: boxcar::Vec<(MemoryId, Arc<Memory>)>,
    adding_memory: Mutex<()>,
    logged_causes: Mutex<HashSet<String>>,
    #[cfg(feature = "metrics")]
    pub(crate) published: Mutex<Stats>,
}

/// Calls share in-process entries if they agree on all of this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct MemoryId {
    pub(super) value_type: TypeId,
    pub(super) version: u32,
    pub(super) is_shared: bool,
}

impl Namespace {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            counters: Arc::default(),
            limiter: Limiter::new(name.into()),
            outage: Outage::new(name.into()),
            memories: boxcar::Vec::new(),
            adding_memory: Mutex::default(),
            logged_causes: Mutex::default(),
            #[cfg(feature = "metrics")]
            published: Mutex::default(),
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let limiter = self.limiter.read();
        Stats { load_limit: limiter.limit, queued_calls: limiter.queued, ..self.counters.read() }
    }

    /// Its items in the process, and roughly their bytes.
    pub(crate) fn size(&self) -> (u64, u64) {
        self.memories().map(Memory::size).fold((0, 0), |sum, more| (sum.0 + more.0, sum.1 + more.1))
    }

    pub(super) fn memory(&self, id: MemoryId, create: impl FnOnce() -> Arc<Memory>) -> Arc<Memory> {
        let _alone = self.adding_memory.lock();
        let known = self.memories.iter().find(|(_, (listed, _))| *listed == id);
        let index = known.map_or_else(|| self.memories.push((id, create())), |(index, _)| index);
        self.memories[index].1.clone()
    }

    pub(super) fn memories(&self) -> impl Iterator<Item = &Memory> {
        self.memories.iter().map(|(_, (_, memory))| &**memory)
    }

    /// Counts a fault, and logs its cause the first time.
    #[cold]
    pub(crate) fn note_once(&self, counter: Counter, cause: &dyn Display) {
        self.counters.count(counter);
        if self.is_new(cause) {
            tracing::warn!(cache = &*self.name, %cause, "not served from the cache");
        }
    }

    #[cold]
    pub(crate) fn warn_once(&self, message: &str) {
        if self.is_new(&message) {
            tracing::warn!(cache = &*self.name, "{message}");
        }
    }

    /// Logs an error once if this key, which is being evicted or put, is unlike any that is read.
    pub(super) fn check_form(&self, key: &Key) {
        const MESSAGE: &str = "an eviction's key has a form that no reader of this cache has used \
            in this process, such as 7 for \"7\" or (7, \"en\"), so it may remove nothing";
        let used =
            self.memories().fold(KeyForms::NONE, |used, memory| used | memory.readers.used());
        let is_unlike =
            used != KeyForms::NONE && used & KeyForms::of(key.borrowed()) == KeyForms::NONE;
        if is_unlike && self.is_new(&MESSAGE) {
            tracing::error!(cache = &*self.name, "{MESSAGE}");
        }
    }

    fn is_new(&self, cause: &dyn Display) -> bool {
        let mut logged = self.logged_causes.lock();
        logged.len() < MOST_CAUSES && logged.insert(cause.to_string())
    }

    /// The writer logs its own changes of state, so this stays at debug level.
    #[cold]
    pub(crate) fn note_error(&self, error: &WriterError) {
        self.counters.count(Counter::Error);
        tracing::debug!(cache = &*self.name, %error, "going on without the store");
    }

    pub(super) fn note_rejected_fill(&self) {
        self.counters.count(Counter::RejectedFill);
        tracing::debug!(cache = &*self.name, "fill rejected");
    }

    pub(crate) fn note_load(&self, took: Duration) {
        tracing::debug!(cache = &*self.name, ?took, "ran the body");
        #[cfg(feature = "metrics")]
        metrics::histogram!(LOAD_TIME, "cache" => self.name.clone()).record(took);
    }

    pub(crate) fn note_wait(&self, took: Duration) {
        tracing::debug!(cache = &*self.name, ?took, "waited for another caller's load");
        #[cfg(feature = "metrics")]
        metrics::histogram!(WAIT_TIME, "cache" => self.name.clone()).record(took);
    }
}
