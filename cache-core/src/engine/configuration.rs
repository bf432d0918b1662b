//! A manager's present settings, and the bindings that follow them.

use std::sync::Arc;

use super::binding::Binding;
use crate::clock::Nanos;
use crate::config::{CacheConfig, Layers, Policy, Settings, SiteFacts};
use crate::error::Error;

pub(crate) struct Configuration {
    layers: Layers,
    pub(crate) settings: Settings,
    /// In the order in which they were made.
    sites: Vec<(Arc<Binding>, Declared)>,
}

/// What a call site says of its own settings.
pub(super) struct Declared {
    pub(super) config: CacheConfig,
    pub(super) facts: SiteFacts,
    pub(super) has_valid_name: bool,
}

impl Configuration {
    pub(super) fn new(layers: Layers) -> Self {
        Self { settings: layers.merged(), layers, sites: Vec::new() }
    }

    pub(super) fn add(&mut self, binding: &Arc<Binding>, declared: Declared) {
        self.sites.push((binding.clone(), declared));
        self.fix_load_limit(binding);
    }

    pub(super) fn bindings_of(&self, cache: &str) -> impl Iterator<Item = &Arc<Binding>> {
        let bindings = self.sites.iter().map(|(binding, _)| binding);
        bindings.filter(move |binding| *binding.namespace.name == *cache)
    }

    pub(super) fn any_uses_memory(&self) -> bool {
        self.sites.iter().any(|(binding, _)| binding.policy.uses_memory())
    }

    /// Replaces the loaded settings, or changes nothing and names the first that cannot be used.
    ///
    /// Returns the bindings whose in-process tier must take new limits.
    pub(super) fn replace(&mut self, loaded: Settings) -> Result<Vec<Arc<Binding>>, Error> {
        let layers = self.layers.reloaded(loaded);
        let settings = layers.merged();
        self.check_change(&settings)?;
        (self.layers, self.settings) = (layers, settings);
        let mut resized = Vec::<Arc<Binding>>::new();
        for (binding, declared) in &self.sites {
            let (old, new) =
                (binding.policy.hold(), declared.policy(&binding.namespace.name, &self.settings));
            // A copy's time was fixed when it was read.
            let has_old_copies = binding.shared.is_some() && new.near_ttl < old.near_ttl;
            if (new.max_entries, new.max_bytes) != (old.max_entries, old.max_bytes)
                && !resized.iter().any(|first| Arc::ptr_eq(&first.memory, &binding.memory))
            {
                resized.push(binding.clone());
            }
            binding.policy.replace(new);
            if has_old_copies {
                binding.memory.clear();
            }
        }
        self.sites.iter().for_each(|(binding, _)| self.fix_load_limit(binding));
        Ok(resized)
    }

    /// The longest `replica_lag` of any cache. It is the one for tags and groups.
    pub(super) fn longest_replica_lag(&self) -> Nanos {
        let declared = self.sites.iter().filter_map(|(_, declared)| declared.config.replica_lag);
        declared.chain(self.settings.longest_replica_lag()).max().unwrap_or_default().into()
    }

    fn check_change(&self, new: &Settings) -> Result<(), Error> {
        new.check()?;
        if new.prefix() != self.settings.prefix() {
            return Err(Error::Config("`prefix` cannot change without a restart".into()));
        }
        for (binding, declared) in &self.sites {
            let name = &*binding.namespace.name;
            let refuse = |cause| Err(Error::Config(format!("cache {name:?}: {cause}")));
            if declared.facts.is_shared
                && declared.policy(name, new).codec != binding.policy.get().codec
            {
                return refuse("`codec` cannot change without a restart".to_owned());
            }
            // A conflict that was there before must not block every change.
            if let (Ok(()), Err(cause)) =
                (declared.check(name, &self.settings), declared.check(name, new))
            {
                return refuse(cause);
            }
        }
        Ok(())
    }

    fn fix_load_limit(&self, Binding { namespace, .. }: &Binding) {
        let limits =
            self.bindings_of(&namespace.name).filter_map(|site| site.policy.get().max_loads);
        namespace.limiter.fix(limits.min());
    }
}

impl Declared {
    pub(super) fn policy(&self, name: &str, settings: &Settings) -> Policy {
        let explicit = settings.overrides(name).or(&self.config);
        let explicit = if self.has_valid_name { explicit } else { explicit.enabled(false) };
        Policy::new(&explicit, &settings.defaults, self.facts)
    }

    pub(super) fn check(&self, name: &str, settings: &Settings) -> Result<(), String> {
        settings.overrides(name).or(&self.config).or(&settings.defaults).check()
    }
}
