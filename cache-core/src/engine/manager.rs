//! Everything that one manager holds, and what it does with the store's notices.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use super::binding::{Binding, Bindings, Declaration};
use super::configuration::{Configuration, Declared};
use super::namespace::{MemoryId, Namespace};
use super::reader::Reader;
use super::repeats::Repeats;
use super::verifier::Verifier;
use crate::clock::Nanos;
use crate::config::{CacheConfig, Layers, LivePolicy, Settings, SiteFacts};
use crate::error::Error;
use crate::format::{Invalidation, Label};
use crate::memory::{LabelRegistry, Memory};
use crate::stats::Counter;
use crate::store::{Records, Renewer, Store};
use crate::writer::{CacheWriter, Listener, Notice};

pub(crate) struct Manager {
    pub(crate) configuration: RwLock<Configuration>,
    pub(crate) shared: Option<(Arc<Store>, Arc<Renewer>)>,
    pub(crate) labels: Arc<LabelRegistry>,
    pub(crate) verifier: Arc<Verifier>,
    pub(super) repeats: Repeats,
    caches: RwLock<BTreeMap<Box<str>, Arc<NamedCache>>>,
    /// By the number of the attribute.
    sites: boxcar::Vec<Bindings>,
}

/// One cache name, with the bindings of the manual API.
pub(crate) struct NamedCache {
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) name_check: Result<(), Error>,
    pub(crate) bindings: Bindings,
    /// The longest `replica_lag` that a call site has declared, in nanoseconds.
    declared_lag: AtomicU64,
}

impl Manager {
    pub(crate) fn start(layers: Layers, writer: Option<Box<dyn CacheWriter>>) -> Arc<Self> {
        let configuration = Configuration::new(layers);
        let (prefix, longest_lag) =
            (configuration.settings.prefix().to_owned(), configuration.longest_replica_lag());
        let manager = Arc::new_cyclic(|weak: &Weak<Self>| {
            let weak = weak.clone();
            let listener = Listener::new(move |notice| {
                weak.upgrade().inspect(|manager| manager.receive(notice));
            });
            let store = writer.map(|writer| Arc::new(Store::new(writer, &prefix, listener)));
            Self {
                shared: store.map(|store| (store.clone(), Renewer::new(store).into())),
                repeats: Repeats::default(),
                configuration: configuration.into(),
                labels: Arc::default(),
                verifier: Arc::default(),
                caches: RwLock::default(),
                sites: boxcar::Vec::new(),
            }
        });
        manager.repeats.longest_lag.store(longest_lag.0, SeqCst);
        manager.store().inspect(|store| store.start(&prefix));
        #[cfg(feature = "metrics")]
        super::metrics::every_second(Arc::downgrade(&manager), Self::publish_metrics);
        manager
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn publish_metrics(&self) {
        let prefix = self.configuration.read().settings.prefix().to_owned();
        super::metrics::publish(&self.namespaces(), self.store(), &prefix);
    }

    pub(crate) fn store(&self) -> Option<&Arc<Store>> {
        self.shared.as_ref().map(|(store, _)| store)
    }

    pub(crate) fn has_bound(&self, binding: &Binding) -> bool {
        Arc::ptr_eq(&self.labels, &binding.memory.labels)
    }

    pub(crate) fn cache(&self, name: &str) -> Arc<NamedCache> {
        self.known_cache(name).unwrap_or_else(|| {
            let namespace = Namespace::new(name).into();
            let name_check = cache_syntax::check_cache_name(name).map_err(Error::from);
            let cache = NamedCache {
                namespace,
                name_check,
                bindings: Bindings::default(),
                declared_lag: 0.into(),
            };
            self.caches.write().entry(name.into()).or_insert(cache.into()).clone()
        })
    }

    pub(crate) fn namespaces(&self) -> Vec<Arc<Namespace>> {
        self.caches.read().values().map(|cache| cache.namespace.clone()).collect()
    }

    #[inline]
    pub(crate) fn known_site(&self, number: usize) -> Option<&Bindings> {
        self.sites.get(number)
    }

    pub(crate) fn site(&self, number: usize) -> &Bindings {
        loop {
            match self.known_site(number) {
                Some(bindings) => return bindings,
                None if self.sites.count() <= number => _ = self.sites.push(Bindings::default()),
                // Another thread is adding it.
                None => std::thread::yield_now(),
            }
        }
    }

    pub(crate) fn bind(&self, declaration: Declaration<'_>) -> Arc<Binding> {
        let Declaration { name, version, loader, function, has_ttl_from, config, value_type } =
            declaration;
        let cache = self.cache(name);
        if let Some(Nanos(lag)) = config.replica_lag.map(Nanos::from) {
            cache.declared_lag.fetch_max(lag, SeqCst);
        }
        if let Err(cause) = &cache.name_check {
            cache.namespace.note_once(Counter::Uncacheable, cause);
        }
        let shared = self.shared.clone().zip(value_type.encoding);
        let sets_own_lifetimes = loader.is_function() && !has_ttl_from;
        let facts = SiteFacts { is_shared: shared.is_some(), sets_own_lifetimes };
        let declared = Declared { config, facts, has_valid_name: cache.name_check.is_ok() };
        // It runs the type's `Deserialize` impl, which must not happen under the lock.
        let shared = shared.map(|(shared, encoding)| (shared, encoding.outline(), encoding));

        let mut configuration = self.configuration.write();
        let conflict = declared.check(name, &configuration.settings).err();
        let policy = Arc::new(LivePolicy::new(declared.policy(name, &configuration.settings)));
        let shared = shared.map(|((store, renewer), outline, encoding)| {
            let shape = outline.shape(version, policy.get().codec);
            (Records::new(store, name, (encoding, shape), policy.clone()).into(), renewer)
        });
        let namespace = cache.namespace.clone();
        let id = MemoryId { value_type: value_type.id, version, is_shared: facts.is_shared };
        let memory = namespace.memory(id, || {
            Memory::new(&policy.get(), self.labels.clone(), namespace.counters.clone())
        });
        let binding = Arc::new(Binding {
            namespace,
            policy,
            function,
            verifier: self.verifier.clone(),
            reader: Reader::new(loader, memory.clone()),
            memory,
            store: self.store().cloned(),
            shared,
            has_ttl_from,
            is_bound_to_task: false.into(),
            value_type,
        });
        configuration.add(&binding, declared);
        self.repeats.longest_lag.store(configuration.longest_replica_lag().0, SeqCst);
        drop(configuration);
        if let Some(cause) = conflict {
            let message = "an attribute conflicts with the manager's settings";
            tracing::error!(cache = name, cause, "{message}");
        }
        binding
    }

    pub(crate) fn bindings_of(&self, cache: &str) -> Vec<Arc<Binding>> {
        self.configuration.read().bindings_of(cache).cloned().collect()
    }

    /// What applies to this cache where no attribute has a say.
    pub(crate) fn settings_of(&self, cache: &str) -> CacheConfig {
        let settings = &self.configuration.read().settings;
        settings.overrides(cache).or(&settings.defaults).or_built_in()
    }

    pub(crate) fn reconfigure(&self, settings: Settings) -> Result<(), Error> {
        let mut configuration = self.configuration.write();
        let resized = configuration.replace(settings)?;
        self.repeats.longest_lag.store(configuration.longest_replica_lag().0, SeqCst);
        // A value's `Drop` may make a cached call.
        drop(configuration);
        resized.iter().for_each(|binding| binding.memory.resize(&binding.policy));
        tracing::info!("the cache has new settings");
        Ok(())
    }

    /// How long after an eviction to repeat it. `declared` is from the call site that evicts.
    pub(super) fn replica_lag(&self, target: &Invalidation, declared: Nanos) -> Nanos {
        let longest = Nanos(self.repeats.longest_lag.load(SeqCst)).max(declared);
        match target.cache() {
            Some(cache) if longest > Nanos::ZERO => {
                let declared = Nanos(self.cache(cache).declared_lag.load(SeqCst)).max(declared);
                let lag = |config: &CacheConfig| config.replica_lag.map(Nanos::from);
                let settings = &self.configuration.read().settings;
                (lag(&settings.overrides(cache)))
                    .or((declared > Nanos::ZERO).then_some(declared))
                    .or(lag(&settings.defaults))
                    .unwrap_or_default()
            }
            _ => longest,
        }
    }

    /// Carries out an eviction that this process made, in this process only.
    pub(super) fn evict(&self, invalidation: &Invalidation) {
        let cache = invalidation.cache().map(|name| self.cache(name));
        if let Some(NamedCache { namespace, .. }) = cache.as_deref() {
            match invalidation {
                Invalidation::Entry { key, .. } => {
                    namespace.counters.count(Counter::Eviction);
                    namespace.check_form(key);
                }
                _ => namespace.counters.count(Counter::Clear),
            }
        }
        self.invalidate_in(cache.as_deref(), invalidation);
    }

    fn invalidate(&self, invalidation: &Invalidation) {
        let cache = invalidation.cache().and_then(|name| self.known_cache(name));
        self.invalidate_in(cache.as_deref(), invalidation);
    }

    /// An entry goes before its dependents, or a new dependent could still read it.
    fn invalidate_in(&self, named: Option<&NamedCache>, invalidation: &Invalidation) {
        let memories = named.into_iter().flat_map(|named| named.namespace.memories());
        match invalidation {
            Invalidation::Entry { cache, key } => {
                memories.for_each(|memory| memory.evict(key));
                self.labels.evict(&Label::of_entry(cache, key));
            }
            Invalidation::Cache(name) => {
                memories.for_each(Memory::clear);
                self.labels.evict(&Label::of_cache(name));
            }
            Invalidation::Label(label) => self.labels.evict(label),
            Invalidation::AllLabels => self.everywhere(Memory::clear),
        }
    }

    pub(crate) async fn notices_received(&self) {
        let uses_memory = || self.configuration.read().any_uses_memory();
        let Some(store) = self.store().filter(|_| uses_memory()) else { return };
        if !(store.is_listening.load(SeqCst) && store.writer.flush_notices().await) {
            self.everywhere(Memory::clear);
        }
    }

    fn receive(&self, notice: Notice<'_>) {
        let Some(store) = self.store() else { return };
        match notice {
            Notice::LeaseEnded(key) => {
                if let Some(Invalidation::Entry { cache, key }) = store.keys.invalidation(key)
                    && let Some(cache) = self.known_cache(&cache)
                {
                    cache.namespace.memories().for_each(|memory| memory.wake_watchers(&key));
                }
            }
            Notice::Invalidated(key) => {
                store.keys.invalidation(key).inspect(|invalidation| self.invalidate(invalidation));
            }
            Notice::MayBeLost(keys) => {
                let targets =
                    Vec::from_iter(keys.iter().filter_map(|key| store.keys.invalidation(key)));
                store.evict_later(&targets);
                targets.iter().for_each(|target| self.invalidate(target));
            }
            Notice::LinkUp | Notice::LinkDown => {
                let is_up = notice == Notice::LinkUp;
                if is_up {
                    // Evictions may have been missed.
                    self.everywhere(Memory::clear);
                }
                store.is_listening.store(is_up, SeqCst);
                self.everywhere(|memory| memory.flights.wake_all_watchers());
            }
        }
    }

    pub(super) fn known_cache(&self, name: &str) -> Option<Arc<NamedCache>> {
        self.caches.read().get(name).cloned()
    }

    fn everywhere(&self, act: impl Fn(&Memory)) {
        self.namespaces().iter().for_each(|namespace| namespace.memories().for_each(&act));
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.store().inspect(|store| store.is_closed.store(true, SeqCst));
    }
}
