use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::access::{Access, CacheValue, Kind};
use super::continuation::Continuation;
use super::key::CacheKey;
use super::manager::CacheManager;
use super::manual::{self, Handle};
use super::query::Query;
use super::returns::Returns;
use crate::config::CacheConfig;
use crate::engine::{Binding, Context, Declaration, Manager, NamedCache};
use crate::error::Error;
use crate::format::{Explanation, Invalidation, Key, Labels, Loader, StoredKey, ValueType};
use crate::stats::Stats;

/// One named cache, from [`CacheManager::cache`](crate::CacheManager::cache).
///
/// It has the same entries as the attributes with its name, given the same key, value type and
/// `version`. What it stores follows the manager's settings, because it cannot see an attribute's.
/// It is cheap to clone, and a little faster to keep than to ask for again.
///
/// Its keys, and the values that it stores, must be `Debug`, which shows what serde leaves out.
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
    manager: Arc<Manager>,
    named: Arc<NamedCache>,
    version: u32,
    labels: Labels,
    ttl: Option<Duration>,
}

impl CacheManager {
    /// The cache of this name, with the same entries as the attributes that name it.
    pub fn cache(&self, name: &str) -> Cache {
        Cache {
            manager: self.0.clone(),
            named: self.0.cache(name),
            version: 0,
            labels: Labels::new(),
            ttl: None,
        }
    }
}

impl Cache {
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

    /// A copy that gives this lifetime to what it stores. A `ttl` in the cache's own settings caps it.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
    /// let codes = cache_core::CacheManager::current().cache("codes");
    /// codes.with_ttl(std::time::Duration::from_secs(30)).put(&7, 1234u32).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn with_ttl(&self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self.clone() }
    }

    /// The cached value. It never waits for a load.
    ///
    /// A cached "not found" is `None`, and so is everything while the store is unreachable.
    pub async fn get<T: CacheValue>(
        &self,
        key: &(impl CacheKey + Debug + ?Sized),
    ) -> Result<Option<T>, Error> {
        manual::peek(self, key, Access::portable).await
    }

    /// Like [`get`](Self::get), but an in-process hit does not clone the value.
    pub async fn get_shared<T>(
        &self,
        key: &(impl CacheKey + Debug + ?Sized),
    ) -> Result<Option<Arc<T>>, Error>
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        manual::peek(self, key, || Access::shared(ValueType::portable::<T>)).await
    }

    /// The cached value, or else what `load` gives, with the guarantees of `#[cacheable]`.
    ///
    /// As there, the only error is `load`'s own. With a bad cache name or key, it logs the cause
    /// once and runs `load` uncached.
    pub async fn get_or_load<T: CacheValue + Debug, E, F: Future<Output = Result<T, E>>>(
        &self,
        key: &(impl CacheKey + Debug + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<T, E> {
        manual::load(self, key, (Returns::result, Access::portable), load).await
    }

    /// Like [`get_or_load`](Self::get_or_load), but `None` is cached for `none_ttl`.
    pub async fn get_or_load_optional<
        T: CacheValue + Debug,
        E,
        F: Future<Output = Result<Option<T>, E>>,
    >(
        &self,
        key: &(impl CacheKey + Debug + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<Option<T>, E> {
        manual::load(self, key, (Returns::result_option, Access::portable), load).await
    }

    /// Like [`get`](Self::get), in one round trip. Keys without a value are left out.
    pub async fn get_many<K: CacheKey + Debug + Clone + Eq + Hash, T: CacheValue>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<HashMap<K, T>, Error> {
        manual::peek_many(self, keys, Access::portable()).await
    }

    /// The cached values, with what `load` gives for the other keys.
    ///
    /// `load` runs at most once. A key that it leaves out is cached as "not found".
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
    /// let prices = cache_core::CacheManager::current().cache("prices");
    /// let load = async |ids: Vec<u32>| Ok::<_, cache_core::Error>(ids.into_iter().map(|id| (id, id * 100)).collect());
    /// let found = prices.get_or_load_many([7, 8], load).await?;
    /// assert_eq!(found[&8], 800);
    /// assert_eq!(prices.get_many([7, 8, 9]).await?, found);
    /// # Ok(()) }
    /// ```
    pub async fn get_or_load_many<K, T: CacheValue + Debug, E, F>(
        &self,
        keys: impl IntoIterator<Item = K>,
        load: impl FnOnce(Vec<K>) -> F,
    ) -> Result<HashMap<K, T>, E>
    where
        K: CacheKey + Debug + Clone + Eq + Hash,
        F: Future<Output = Result<HashMap<K, T>, E>>,
    {
        manual::load_many(self, keys, Access::portable(), load).await
    }

    /// Replaces the entry, and voids any load of it that is under way.
    ///
    /// It cannot know when `value` was read. Where two writers may race, use `#[cache_put]`, which
    /// begins before the write to the source, or [`evict`](Self::evict).
    pub async fn put<T: CacheValue + Debug>(
        &self,
        key: &(impl CacheKey + Debug + ?Sized),
        value: T,
    ) -> Result<(), Error> {
        manual::put(self, key, Access::portable(), value).await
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
        let name = self.name()?;
        let mut refused = Ok(());
        let keys = keys
            .into_iter()
            .filter_map(|key| Key::encode(&key).inspect_err(|&cause| refused = Err(cause)).ok());
        let targets = keys.map(|key| Invalidation::Entry { cache: name.into(), key });
        Context::eviction(&self.manager, targets.collect()).apply().await?;
        Ok(refused?)
    }

    /// Removes every entry, in O(1).
    pub async fn clear(&self) -> Result<(), Error> {
        let target = Invalidation::Cache(self.name()?.into());
        Ok(Context::eviction(&self.manager, vec![target]).apply().await?)
    }

    /// What the process and the store hold for this key, of any value type, and whether it can answer.
    ///
    /// It changes nothing, and counts as neither a hit nor a miss.
    ///
    /// ```
    /// # use cache_core::{CacheManager, EntryState, VoidedBy};
    /// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
    /// let (manager, prices) = (CacheManager::current(), CacheManager::current().cache("prices"));
    /// prices.clone().tags(["sale"]).put(&7, 1299u32).await?;
    /// manager.evict_tag("sale").await?;
    /// let explanation = prices.explain(&7).await?;
    /// assert_eq!(explanation.state, EntryState::Void);
    /// assert_eq!(explanation.records[0].voided_by, [VoidedBy::Tag("sale".into())]);
    /// # Ok(()) }
    /// ```
    pub async fn explain(&self, key: &(impl CacheKey + ?Sized)) -> Result<Explanation, Error> {
        self.explain_stored(&StoredKey::of(key)?).await
    }

    /// Like [`explain`](Self::explain), for a key that is known only as text.
    pub async fn explain_stored(&self, key: &StoredKey) -> Result<Explanation, Error> {
        Ok(self.manager.explain(self.name()?, &key.0).await?)
    }

    /// Like [`evict`](Self::evict), for a key that is known only as text.
    pub async fn evict_stored(&self, key: &StoredKey) -> Result<(), Error> {
        let target = Invalidation::Entry { cache: self.name()?.into(), key: key.0.clone() };
        Ok(Context::eviction(&self.manager, vec![target]).apply().await?)
    }

    /// What this cache has done in this process, through attributes and handles alike.
    pub fn stats(&self) -> Stats {
        self.named.namespace.stats()
    }

    fn name(&self) -> Result<&str, Error> {
        self.named.name_check.as_ref().map(|()| &*self.named.namespace.name).map_err(Error::clone)
    }

    #[inline]
    fn bind(&self, kind: Kind) -> &Arc<Binding> {
        let known = self.named.bindings.first((kind.id, self.version));
        known.unwrap_or_else(|| self.bind_slowly(kind))
    }

    #[cold]
    fn bind_slowly(&self, kind: Kind) -> &Arc<Binding> {
        self.named.bindings.find_or_add((kind.id, self.version), &|| {
            self.manager.bind(Declaration {
                name: &self.named.namespace.name,
                version: self.version,
                loader: Loader::default(),
                function: None,
                has_ttl_from: false,
                config: CacheConfig::new(),
                value_type: (kind.describe)(),
            })
        })
    }
}

impl Handle for Cache {
    #[inline]
    fn labels(&self) -> &Labels {
        &self.labels
    }

    #[inline]
    fn own_ttl(&self) -> Option<Duration> {
        self.ttl
    }

    fn check_name(&self) -> Result<(), Error> {
        self.name().map(drop)
    }

    #[inline(always)]
    fn ask(&self, query: &mut Query<'_>, kind: Kind) -> Option<Continuation> {
        query.at_binding(self.bind(kind))
    }

    fn with_binding<T>(
        &self,
        kind: Kind,
        act: impl FnOnce(&Arc<Manager>, &Arc<Binding>) -> T,
    ) -> T {
        act(&self.manager, self.bind(kind))
    }
}

impl Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cache").field("name", &self.named.namespace.name).finish_non_exhaustive()
    }
}
