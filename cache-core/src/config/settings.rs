use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::cache_config::CacheConfig;
use super::text;
use crate::error::Error;

/// A manager's settings as data, for [`CacheManagerBuilder::settings`] and
/// [`CacheManager::reconfigure`](crate::CacheManager::reconfigure).
///
/// An unknown field is an error that names it.
///
/// ```toml
/// enabled = true
/// prefix = "shop"
///
/// [defaults]
/// ttl = "5m"
///
/// [caches.products]
/// ttl = "1h 30m"
/// near = true
/// ```
///
/// [`CacheManagerBuilder::settings`]: crate::CacheManagerBuilder::settings
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// `false` switches every cache off, whatever its own settings.
    #[serde(deserialize_with = "text::flag")]
    pub enabled: Option<bool>,
    /// The start of every stored key.
    #[serde(deserialize_with = "text::parsed")]
    pub prefix: Option<String>,
    /// What applies where neither an attribute nor `caches` says otherwise.
    pub defaults: CacheConfig,
    /// Settings by cache name, which override the attributes.
    pub caches: BTreeMap<String, CacheConfig>,
}

impl Settings {
    /// Lays `newer` over these settings, field by field.
    pub(super) fn merge(&mut self, newer: Self) {
        self.enabled = newer.enabled.or(self.enabled);
        self.prefix = newer.prefix.or(self.prefix.take());
        self.defaults = newer.defaults.or(&self.defaults);
        for (name, config) in newer.caches {
            let older = self.caches.entry(normalize(&name)).or_default();
            *older = config.or(older);
        }
    }

    pub(crate) fn prefix(&self) -> &str {
        self.prefix.as_deref().map_or("cache", cache_syntax::trim_prefix)
    }

    /// What the manager sets for this cache alone.
    pub(crate) fn overrides(&self, name: &str) -> CacheConfig {
        let config = self.caches.get(&normalize(name)).cloned().unwrap_or_default();
        if self.enabled == Some(false) { config.enabled(false) } else { config }
    }

    pub(crate) fn longest_replica_lag(&self) -> Option<Duration> {
        self.caches.values().chain([&self.defaults]).filter_map(|config| config.replica_lag).max()
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        cache_syntax::check_prefix(self.prefix())?;
        self.defaults.check().map_err(|cause| Error::Config(format!("defaults: {cause}")))?;
        for (name, config) in &self.caches {
            cache_syntax::check_cache_name(name)?;
            let checked = config.or(&self.defaults).check();
            checked.map_err(|cause| Error::Config(format!("cache {name:?}: {cause}")))?;
        }
        Ok(())
    }
}

/// Environment variables cannot keep a name's letter case or its hyphens.
fn normalize(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}
