use std::fmt;

use super::manager::CacheManager;
use crate::config::{CacheConfig, Layer, Layers, Settings};
use crate::engine::Manager;
use crate::error::Error;
use crate::writer::CacheWriter;

/// Configures a [`CacheManager`]. Where two calls give the same setting, the later one wins.
#[derive(Default)]
#[must_use]
pub struct CacheManagerBuilder {
    layers: Layers,
    writer: Option<Box<dyn CacheWriter>>,
}

impl CacheManager {
    /// Starts from the defaults: no store, so entries stay in the process.
    pub fn builder() -> CacheManagerBuilder {
        CacheManagerBuilder::default()
    }

    /// A manager with default settings that keeps entries in the process.
    pub fn in_process() -> Self {
        Self::builder().assemble()
    }

    /// A manager that caches nothing, so that every call runs its body.
    pub fn disabled() -> Self {
        Self::builder().enabled(false).assemble()
    }
}

impl CacheManagerBuilder {
    /// Shares entries with other processes through this store.
    pub fn writer(mut self, writer: impl CacheWriter) -> Self {
        self.writer = Some(Box::new(writer));
        self
    }

    /// Sets the start of every stored key. Default: `cache`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.set(Settings { prefix: Some(prefix.into()), ..Settings::default() })
    }

    /// With `false`, every call runs its body. Evictions still reach the store.
    pub fn enabled(self, enabled: bool) -> Self {
        self.set(Settings { enabled: Some(enabled), ..Settings::default() })
    }

    /// Sets what applies where neither an attribute nor [`cache`](Self::cache) says otherwise.
    pub fn defaults(self, defaults: CacheConfig) -> Self {
        self.set(Settings { defaults, ..Settings::default() })
    }

    /// Sets what applies to one cache, whatever its attributes say.
    ///
    /// The name matches in any letter case, and `_` matches `-`.
    pub fn cache(self, name: impl Into<String>, config: CacheConfig) -> Self {
        self.set(Settings { caches: [(name.into(), config)].into(), ..Settings::default() })
    }

    /// Applies settings that were read from a file or the environment.
    ///
    /// These are the ones that [`CacheManager::reconfigure`] replaces.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.layers.push(Layer::Loaded(settings));
        self
    }

    /// Checks the settings. It needs no runtime, and does not wait for the store.
    pub fn build(self) -> Result<CacheManager, Error> {
        self.layers.merged().check()?;
        Ok(self.assemble())
    }

    fn set(mut self, settings: Settings) -> Self {
        self.layers.push(Layer::Code(settings));
        self
    }

    fn assemble(self) -> CacheManager {
        CacheManager(Manager::start(self.layers, self.writer))
    }
}

impl fmt::Debug for CacheManagerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheManagerBuilder")
            .field("settings", &self.layers.merged())
            .finish_non_exhaustive()
    }
}
