use std::fmt;

use super::{CacheManager, Tiers};
use crate::{CacheConfig, CacheWriter, Error, Settings};

/// Configures a [`CacheManager`]. Where two calls give the same setting, the later one wins.
#[derive(Default)]
#[must_use]
pub struct CacheManagerBuilder {
    settings: Settings,
    writer: Option<Box<dyn CacheWriter>>,
}

impl CacheManagerBuilder {
    /// Shares entries with other processes through this store.
    pub fn writer(mut self, writer: impl CacheWriter) -> Self {
        self.writer = Some(Box::new(writer));
        self
    }

    /// Sets the start of every stored key. Default: `cache`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.settings(Settings { prefix: Some(prefix.into()), ..Settings::default() })
    }

    /// With `false`, every call runs its body. Evictions still reach the store.
    pub fn enabled(self, enabled: bool) -> Self {
        self.settings(Settings { enabled: Some(enabled), ..Settings::default() })
    }

    /// Sets what applies where neither an attribute nor [`cache`](Self::cache) says otherwise.
    pub fn defaults(self, defaults: CacheConfig) -> Self {
        self.settings(Settings { defaults, ..Settings::default() })
    }

    /// Sets what applies to one cache, whatever its attributes say.
    ///
    /// The name matches in any letter case, and `_` matches `-`.
    pub fn cache(self, name: impl Into<String>, config: CacheConfig) -> Self {
        self.settings(Settings { caches: [(name.into(), config)].into(), ..Settings::default() })
    }

    /// Applies settings that were read from a file or the environment.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings.merge(settings);
        self
    }

    /// Checks the settings. It needs no runtime, and does not wait for the store.
    pub fn build(self) -> Result<CacheManager, Error> {
        self.settings.check()?;
        Ok(self.assemble())
    }

    pub(super) fn assemble(self) -> CacheManager {
        CacheManager::new(Tiers::start(self.settings, self.writer))
    }
}

impl fmt::Debug for CacheManagerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheManagerBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
