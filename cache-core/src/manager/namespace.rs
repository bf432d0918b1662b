use std::any::TypeId;
use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::key::Key;
use crate::local::Store;
use crate::remote::{CacheKeys, Remote};
use crate::stats::{Counters, Event};
use crate::writer::WriterError;

/// The most distinct causes that one cache logs.
const MOST_CAUSES: usize = 32;

/// What belongs to one cache name: a store per value type, and its statistics.
#[derive(Debug)]
pub(crate) struct Namespace {
    pub(crate) name: Arc<str>,
    pub(crate) counters: Counters,
    /// Present if the manager has a writer.
    pub(crate) keys: Option<CacheKeys>,
    stores: boxcar::Vec<(StoreId, Arc<Store>)>,
    adding_store: Mutex<()>,
    logged_causes: Mutex<HashSet<String>>,
    #[cfg(feature = "metrics")]
    pub(crate) published: Mutex<crate::Stats>,
}

/// Calls share in-process entries if they agree on all of this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct StoreId {
    pub(super) value_type: TypeId,
    pub(super) version: u32,
    pub(super) is_routed: bool,
}

impl Namespace {
    pub(super) fn new(name: &str, remote: Option<&Remote>) -> Self {
        Self {
            name: name.into(),
            counters: Counters::default(),
            keys: remote.map(|remote| remote.keys.cache(name)),
            stores: boxcar::Vec::new(),
            adding_store: Mutex::default(),
            logged_causes: Mutex::default(),
            #[cfg(feature = "metrics")]
            published: Mutex::default(),
        }
    }

    pub(super) fn store(&self, id: StoreId, create: impl FnOnce() -> Store) -> Arc<Store> {
        let _alone = self.adding_store.lock();
        let known = self.stores.iter().find(|(_, (listed, _))| *listed == id);
        let index =
            known.map_or_else(|| self.stores.push((id, create().into())), |(index, _)| index);
        self.stores[index].1.clone()
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = &Arc<Store>> {
        self.stores.iter().map(|(_, (_, store))| store)
    }

    pub(crate) fn evict(&self, key: &Key) {
        self.stores().for_each(|store| store.evict(key));
    }

    pub(crate) fn clear(&self) {
        self.stores().for_each(|store| store.clear());
    }

    /// Counts a fault, and logs its cause the first time.
    #[cold]
    pub(crate) fn note_once(&self, event: Event, cause: &dyn Display) {
        self.counters.count(event);
        let mut logged = self.logged_causes.lock();
        if logged.len() < MOST_CAUSES && logged.insert(cause.to_string()) {
            tracing::warn!(cache = &*self.name, %cause, "not served from the cache");
        }
    }

    /// The writer logs its own changes of state, so this stays at debug level.
    #[cold]
    pub(crate) fn note_error(&self, error: &WriterError) {
        self.counters.count(Event::Error);
        tracing::debug!(cache = &*self.name, %error, "going on without the store");
    }

    pub(crate) fn note_load(&self, took: Duration) {
        tracing::debug!(cache = &*self.name, ?took, "ran the body");
        #[cfg(feature = "metrics")]
        crate::metrics::record_load(&self.name, took);
    }

    pub(crate) fn note_wait(&self, took: Duration) {
        tracing::debug!(cache = &*self.name, ?took, "waited for another caller's load");
        #[cfg(feature = "metrics")]
        crate::metrics::record_wait(&self.name, took);
    }
}
