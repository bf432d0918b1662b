use std::fmt::Display;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::call::{Access, Call, Holding, Miss, Returns, no_verdict};
use crate::key::{Key, Labels};
use crate::load::{Outcome, Want};
use crate::manager::{Binding, Bindings, Blueprint, Namespace, Scope, Tiers};
use crate::stats::Event;
use crate::value::ValueType;
use crate::write::{Eviction, Put, Target};
use crate::{CacheConfig, CacheKey, CacheValue, Error, Stats};

/// One named cache, from [`CacheManager::cache`](crate::CacheManager::cache).
///
/// It has the same entries as the attributes with its name, given the same key, value type and
/// `version`. What it stores follows the manager's settings, because it cannot see an attribute's.
/// It is cheap to clone, and a little faster to keep than to ask for again.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
/// let prices = cache_core::CacheManager::in_process().cache("prices");
/// let price = prices.get_or_load(&7, || async { Ok::<u32, cache_core::Error>(1299) }).await?;
/// assert_eq!(prices.get(&7).await?, Some(price));
/// prices.evict(&7).await?;
/// assert_eq!(prices.get::<u32>(&7).await?, None);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cache {
    handle: Arc<Handle>,
    version: u32,
    labels: Labels,
}

/// What all of a manager's handles for one name share.
pub(crate) struct Handle {
    tiers: Arc<Tiers>,
    namespace: Arc<Namespace>,
    name_check: Result<(), Error>,
    bindings: Bindings,
}

impl Handle {
    pub(crate) fn new(tiers: &Arc<Tiers>, name: &str) -> Arc<Self> {
        Arc::new(Self {
            tiers: tiers.clone(),
            namespace: tiers.namespace(name),
            name_check: cache_syntax::check_cache_name(name).map_err(Error::from),
            bindings: Bindings::default(),
        })
    }
}

impl Cache {
    pub(crate) fn new(handle: Arc<Handle>) -> Self {
        Self { handle, version: 0, labels: Labels::new() }
    }

    /// Reads and writes values of this `version`, as the attribute option does.
    #[must_use]
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Gives these tags to what it stores, and reads only entries that have them.
    #[must_use]
    pub fn tags(self, tags: impl IntoIterator<Item: Display>) -> Self {
        Self { labels: self.labels.tags(tags), ..self }
    }

    /// Puts what it stores in this group, and reads only members of it.
    #[must_use]
    pub fn group(self, group: impl Display) -> Self {
        Self { labels: self.labels.group(&group), ..self }
    }

    /// The cached value. It never waits for a load.
    ///
    /// A cached "not found" is `None`, and so is everything while the store is unreachable.
    pub async fn get<T: CacheValue>(
        &self,
        key: &(impl CacheKey + ?Sized),
    ) -> Result<Option<T>, Error> {
        self.peek(key, Access::portable()).await
    }

    /// Like [`get`](Self::get), but an in-process hit does not clone the value.
    pub async fn get_shared<T>(
        &self,
        key: &(impl CacheKey + ?Sized),
    ) -> Result<Option<Arc<T>>, Error>
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        self.peek(key, Access::shared(ValueType::portable::<T>)).await
    }

    /// The cached value, or else what `load` gives, with the guarantees of `#[cacheable]`.
    ///
    /// As there, the only error is `load`'s own. With a bad cache name or key, it logs the cause
    /// once and runs `load` uncached.
    pub async fn get_or_load<T: CacheValue, E, F: Future<Output = Result<T, E>>>(
        &self,
        key: &(impl CacheKey + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<T, E> {
        let call = Self::call(Returns::result());
        let miss = match self.begin(call, key) {
            Break(hit) => return hit,
            Continue(miss) => miss,
        };
        call.run(miss, load, no_verdict).await
    }

    /// Like [`get_or_load`](Self::get_or_load), but `None` is cached for `none_ttl`.
    pub async fn get_or_load_optional<
        T: CacheValue,
        E,
        F: Future<Output = Result<Option<T>, E>>,
    >(
        &self,
        key: &(impl CacheKey + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<Option<T>, E> {
        let call = Self::call(Returns::result_option());
        let miss = match self.begin(call, key) {
            Break(hit) => return hit,
            Continue(miss) => miss,
        };
        call.run(miss, load, no_verdict).await
    }

    /// Replaces the entry, and voids any load of it that is under way.
    ///
    /// It cannot know when `value` was read. Where two writers may race, use `#[cache_put]`, which
    /// begins before the write to the source, or [`evict`](Self::evict).
    pub async fn put<T: CacheValue>(
        &self,
        key: &(impl CacheKey + ?Sized),
        value: T,
    ) -> Result<(), Error> {
        let access = Access::<T>::portable();
        let mut put = Put::new(self.bind(access)?, Key::encode(key)?, self.labels.clone());
        put.begin().await;
        put.finish(Some(Outcome { value: Some((access.share)(value)), ..Outcome::default() })).await
    }

    /// Removes the entry in every process, and voids any load of it that is under way.
    ///
    /// After [`Error::Writer`] it has taken effect in this process, and is replayed to the store
    /// until that confirms it. The same holds for every other eviction.
    pub async fn evict(&self, key: &(impl CacheKey + ?Sized)) -> Result<(), Error> {
        self.evict_many([key]).await
    }

    /// Removes several entries in one round trip.
    pub async fn evict_many(&self, keys: impl IntoIterator<Item: CacheKey>) -> Result<(), Error> {
        let namespace = self.namespace()?;
        let mut refused = Ok(());
        let keys = keys
            .into_iter()
            .filter_map(|key| Key::encode(&key).inspect_err(|&cause| refused = Err(cause)).ok());
        let targets = keys.map(|key| Target::Entry(namespace.clone(), key));
        Eviction::of(&self.handle.tiers, targets).apply().await?;
        Ok(refused?)
    }

    /// Removes every entry, in O(1).
    pub async fn clear(&self) -> Result<(), Error> {
        let target = Target::Cache(self.namespace()?.clone());
        Ok(Eviction::of(&self.handle.tiers, [target]).apply().await?)
    }

    /// What this cache has done in this process, through attributes and handles alike.
    pub fn stats(&self) -> Stats {
        self.handle.namespace.counters.read()
    }

    #[inline]
    fn namespace(&self) -> Result<&Arc<Namespace>, Error> {
        self.handle.name_check.as_ref().map(|()| &self.handle.namespace).map_err(Error::clone)
    }

    #[inline]
    fn bind<V>(&self, access: Access<V>) -> Result<&Arc<Binding>, Error> {
        let namespace = self.namespace()?;
        let Handle { tiers, bindings, .. } = &*self.handle;
        Ok(bindings.get((access.type_id, self.version), tiers, || Blueprint {
            name: &namespace.name,
            version: self.version,
            has_result_tags: false,
            config: CacheConfig::default(),
            value_type: (access.value_type)(),
        }))
    }

    #[inline]
    fn call<R, T: CacheValue>(returns: Returns<R, T>) -> Call<R, T, R> {
        Call { returns, access: Access::portable(), holding: Holding::all() }
    }

    #[inline]
    fn begin<R, T>(
        &self,
        call: Call<R, T, R>,
        key: &(impl CacheKey + ?Sized),
    ) -> ControlFlow<R, Miss> {
        match self.bind(call.access) {
            Ok(binding) if Scope::may_read() => call.begin_in(binding, key, &self.labels),
            Ok(_) => Continue(Miss::UNCACHED),
            Err(cause) => {
                self.handle.namespace.note_once(Event::Uncacheable, &cause);
                Continue(Miss::UNCACHED)
            }
        }
    }

    #[inline]
    async fn peek<V>(
        &self,
        key: &(impl CacheKey + ?Sized),
        access: Access<V>,
    ) -> Result<Option<V>, Error> {
        let binding = self.bind(access)?;
        if !Scope::may_read() {
            return Ok(None);
        }
        let miss = match Miss::begin(binding, Want::Peek, access, key, &self.labels) {
            Break(value) => return Ok(value),
            Continue(miss) => miss?,
        };
        let Miss(Some(mut load)) = miss else { return Ok(None) };
        load.advance().await;
        Ok(load.take_answers().next().flatten().map(access.take))
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cache").field("name", &self.handle.namespace.name).finish_non_exhaustive()
    }
}
