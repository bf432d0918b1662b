//! The list of a manager's caches.

use std::sync::Arc;

use serde::Serialize;

use super::manager::CacheManager;
use crate::config::CacheConfig;
use crate::engine::{Binding, Namespace};
use crate::stats::Stats;

/// One cache as this process knows it, from [`CacheManager::caches`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CacheInfo {
    /// Its name.
    pub name: String,
    /// The settings in effect for the first function that used it, or else for its first handle.
    pub settings: CacheConfig,
    /// The functions and handles that have read or stored its values.
    pub call_sites: Vec<CallSite>,
    /// The entries in the process. Some may be void or expired, and not yet freed.
    pub entries: u64,
    /// Roughly the bytes that those hold.
    pub bytes: u64,
    /// What it has done.
    pub stats: Stats,
}

/// One function or handle that uses a cache.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CallSite {
    /// The path of the function. `None` for a handle or a put.
    pub function: Option<String>,
    /// The path of the type that it caches.
    pub value_type: &'static str,
    /// Whether its entries go to the shared store.
    pub is_shared: bool,
    /// Its own settings in effect, if they are not the cache's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<CacheConfig>,
}

impl CacheManager {
    /// Every cache that this process has used, by name. It does not ask the store.
    ///
    /// It counts the entries in the process, so it is for a status page and not for each request.
    pub fn caches(&self) -> Vec<CacheInfo> {
        self.0.namespaces().iter().map(|namespace| self.describe(namespace)).collect()
    }

    fn describe(&self, namespace: &Arc<Namespace>) -> CacheInfo {
        let (name, (entries, bytes)) = (namespace.name.to_string(), namespace.size());
        let mut bindings = self.0.bindings_of(&name);
        bindings.sort_by_key(|binding| binding.function.is_none());
        let settings_of = |binding: &Arc<Binding>| binding.policy.get().settings.clone();
        let settings = bindings.first().map_or_else(|| self.0.settings_of(&name), settings_of);
        let call_site = |binding: &Arc<Binding>| CallSite {
            function: binding.function.as_deref().map(str::to_owned),
            value_type: binding.value_type.name,
            is_shared: binding.records().is_some(),
            settings: Some(settings_of(binding)).filter(|own| *own != settings),
        };
        let call_sites = bindings.iter().map(call_site).collect();
        CacheInfo { name, settings, call_sites, entries, bytes, stats: namespace.stats() }
    }
}
