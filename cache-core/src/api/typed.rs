use std::any::TypeId;
use std::collections::HashMap;
use std::fmt::{self, Debug, Display};
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use cache_syntax::{Jitter, Refresh};
use once_cell::race::OnceRef;
use parking_lot::Mutex;
use serde::Serialize;

use super::access::{Access, Kind, SharedValue};
use super::continuation::Continuation;
use super::handle::Cache;
use super::key_of::KeyOf;
use super::manager::CacheManager;
use super::manual::{self, Handle};
use super::query::Query;
use super::returns::Returns;
use super::site::{Attribute, Instance, Site};
use crate::config::{CacheConfig, with_settings};
use crate::engine::{Binding, Context, Manager};
use crate::error::Error;
use crate::format::{Codec, Explanation, Labels, ValueType};
use crate::stats::Stats;

/// A cache whose name, key type, value type and settings are declared once, in a `static`.
///
/// Attributes name it with `cache = ..`, and the compiler checks their keys and values. Functions
/// that name it share its entries. Its methods are those of [`Cache`], on the current manager.
///
/// `V` is the value without `Option`, `Result` or `Arc`. A manager's settings for this name
/// override those given here.
///
/// ```
/// use std::time::Duration;
/// use cache_core::{TypedCache, cacheable};
///
/// static TITLES: TypedCache<(u64, String), String> =
///     TypedCache::new("titles").ttl(Duration::from_secs(600));
///
/// #[cacheable(cache = TITLES, key = (id, language))]
/// async fn title(id: u64, language: &str) -> String { format!("Number {id} in {language}") }
///
/// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
/// let loaded = title(7, "en").await;
/// assert_eq!(TITLES.get(&(7, "en")).await?, Some(loaded));
/// TITLES.evict(&(7, "en")).await?;
/// # Ok(()) }
/// ```
pub struct TypedCache<K, V> {
    pub(super) attribute: Attribute,
    labels: Labels,
    own_ttl: Option<Duration>,
    site: OnceRef<'static, Site>,
    types: PhantomData<fn(&K) -> V>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $parser:literal,)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub const fn $name(mut self, $name: $type) -> Self {
            self.attribute.config.$name = Some($name);
            self.changed()
        }
    )*};
}

impl<K: Serialize, V: Send + Sync + 'static> TypedCache<K, V> {
    /// A cache of this name, which has up to 128 bytes and no `:`, `~` or space.
    ///
    /// # Panics
    ///
    /// If the name is not valid. In a `static`, that is a compile error.
    pub const fn new(name: &'static str) -> Self
    where
        V: SharedValue,
    {
        let mut cache = Self::new_local(name).local(false);
        cache.attribute.value_type = Some(ValueType::portable::<V>);
        cache
    }

    /// Like [`new`](Self::new), for values without serde, which stay in the process.
    pub const fn new_local(name: &'static str) -> Self {
        Self {
            attribute: Attribute::new(name),
            labels: Labels::new(),
            own_ttl: None,
            site: OnceRef::new(),
            types: PhantomData,
        }
    }
}

impl<K, V> TypedCache<K, V> {
    with_settings!(setters);

    /// A number to raise when the meaning of the values changes. Default: 0.
    #[must_use]
    pub const fn version(mut self, version: u32) -> Self {
        self.attribute.version = version;
        self.changed()
    }

    /// Keeps values in the process only. Default: `false`.
    #[must_use]
    pub const fn local(mut self, local: bool) -> Self {
        self.attribute.is_local = local;
        self.changed()
    }

    /// The name that it was declared with.
    pub const fn name(&self) -> &'static str {
        self.attribute.name
    }

    /// A copy that gives these tags to what it stores, and reads only entries that have them.
    #[must_use]
    pub fn tags(&self, tags: impl IntoIterator<Item: Display>) -> Self
    where
        V: 'static,
    {
        self.with_labels(self.labels.clone().tags(tags))
    }

    /// A copy that puts what it stores in this group, and reads only members of it.
    #[must_use]
    pub fn group(&self, group: impl Display) -> Self
    where
        V: 'static,
    {
        self.with_labels(self.labels.clone().group(&group))
    }

    /// As [`Cache::with_ttl`].
    #[must_use]
    pub fn with_ttl(&self, ttl: Duration) -> Self
    where
        V: 'static,
    {
        Self { own_ttl: Some(ttl), ..self.with_labels(self.labels.clone()) }
    }

    const fn changed(mut self) -> Self {
        self.site = OnceRef::new();
        self
    }
}

impl<K, V: Send + Sync + 'static> TypedCache<K, V> {
    /// As [`Cache::get`].
    pub async fn get<Via>(
        &self,
        key: &(impl KeyOf<K, Via> + Debug + ?Sized),
    ) -> Result<Option<V>, Error>
    where
        V: Clone,
    {
        manual::peek(self, key, Self::access).await
    }

    /// As [`Cache::get_shared`].
    pub async fn get_shared<Via>(
        &self,
        key: &(impl KeyOf<K, Via> + Debug + ?Sized),
    ) -> Result<Option<Arc<V>>, Error> {
        manual::peek(self, key, || Access::shared(ValueType::opaque::<V>)).await
    }

    /// As [`Cache::get_or_load`].
    pub async fn get_or_load<Via, E, F: Future<Output = Result<V, E>>>(
        &self,
        key: &(impl KeyOf<K, Via> + Debug + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<V, E>
    where
        V: Clone + Debug,
    {
        manual::load(self, key, (Returns::result, Self::access), load).await
    }

    /// As [`Cache::get_or_load_optional`].
    pub async fn get_or_load_optional<Via, E, F: Future<Output = Result<Option<V>, E>>>(
        &self,
        key: &(impl KeyOf<K, Via> + Debug + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<Option<V>, E>
    where
        V: Clone + Debug,
    {
        manual::load(self, key, (Returns::result_option, Self::access), load).await
    }

    /// As [`Cache::get_many`].
    pub async fn get_many<Via, Q: KeyOf<K, Via> + Debug + Clone + Eq + Hash>(
        &self,
        keys: impl IntoIterator<Item = Q>,
    ) -> Result<HashMap<Q, V>, Error>
    where
        V: Clone,
    {
        manual::peek_many(self, keys, Self::access()).await
    }

    /// As [`Cache::get_or_load_many`].
    pub async fn get_or_load_many<Via, Q, E, F>(
        &self,
        keys: impl IntoIterator<Item = Q>,
        load: impl FnOnce(Vec<Q>) -> F,
    ) -> Result<HashMap<Q, V>, E>
    where
        Q: KeyOf<K, Via> + Debug + Clone + Eq + Hash,
        F: Future<Output = Result<HashMap<Q, V>, E>>,
        V: Clone + Debug,
    {
        manual::load_many(self, keys, Self::access(), load).await
    }

    /// As [`Cache::put`].
    pub async fn put<Via>(
        &self,
        key: &(impl KeyOf<K, Via> + Debug + ?Sized),
        value: V,
    ) -> Result<(), Error>
    where
        V: Clone + Debug,
    {
        manual::put(self, key, Self::access(), value).await
    }

    /// As [`Cache::evict`].
    pub async fn evict<Via>(&self, key: &(impl KeyOf<K, Via> + ?Sized)) -> Result<(), Error> {
        self.untyped().evict(key).await
    }

    /// As [`Cache::evict_many`].
    pub async fn evict_many<Via>(
        &self,
        keys: impl IntoIterator<Item: KeyOf<K, Via>>,
    ) -> Result<(), Error> {
        self.untyped().evict_many(keys).await
    }

    /// As [`Cache::clear`].
    pub async fn clear(&self) -> Result<(), Error> {
        self.untyped().clear().await
    }

    /// As [`Cache::explain`].
    pub async fn explain<Via>(
        &self,
        key: &(impl KeyOf<K, Via> + ?Sized),
    ) -> Result<Explanation, Error> {
        self.untyped().explain(key).await
    }

    /// As [`Cache::stats`].
    pub fn stats(&self) -> Stats {
        self.untyped().stats()
    }

    fn untyped(&self) -> Cache {
        let manager = CacheManager::current();
        // Binding tells the manager of this cache's `replica_lag`.
        self.with_site(Kind { id: TypeId::of::<V>(), describe: ValueType::opaque::<V> }, |site| {
            _ = site.bind(&manager.0);
        });
        manager.cache(self.name())
    }

    #[inline]
    fn access() -> Access<V>
    where
        V: Clone,
    {
        Access::owned(ValueType::opaque::<V>)
    }
}

impl<K, V: 'static> TypedCache<K, V> {
    fn with_labels(&self, labels: Labels) -> Self {
        let site = OnceRef::new();
        site.get_or_init(|| self.site());
        Self {
            attribute: self.attribute.clone(),
            labels,
            own_ttl: self.own_ttl,
            site,
            types: PhantomData,
        }
    }

    #[inline]
    fn site(&self) -> &'static Site {
        self.site.get_or_init(|| site_of(&self.attribute, TypeId::of::<V>()))
    }

    #[inline(always)]
    fn with_site<T>(&self, kind: Kind, act: impl FnOnce(&Instance<'_>) -> T) -> T {
        self.site().with(|| self.attribute.clone(), move || kind, act)
    }
}

/// Equal declarations get one site, so that a `TypedCache` that is built for each call leaks nothing.
#[cold]
fn site_of(attribute: &Attribute, value_type: TypeId) -> &'static Site {
    type Id = (&'static str, TypeId, u32, CacheConfig, bool);
    static SITES: Mutex<Vec<(Id, &Site)>> = Mutex::new(Vec::new());

    let is_shared = attribute.value_type.is_some() && !attribute.is_local;
    let id = (attribute.name, value_type, attribute.version, attribute.config.clone(), is_shared);
    let mut sites = SITES.lock();
    let index = sites.iter().position(|(listed, _)| *listed == id).unwrap_or_else(|| {
        sites.push((id, Box::leak(Box::default())));
        sites.len() - 1
    });
    sites[index].1
}

impl<K, V: 'static> Handle for TypedCache<K, V> {
    #[inline]
    fn labels(&self) -> &Labels {
        &self.labels
    }

    #[inline]
    fn own_ttl(&self) -> Option<Duration> {
        self.own_ttl
    }

    fn check_name(&self) -> Result<(), Error> {
        Ok(cache_syntax::check_cache_name(self.name())?)
    }

    #[inline(always)]
    fn ask(&self, query: &mut Query<'_>, kind: Kind) -> Option<Continuation> {
        self.with_site(kind, |site| query.at_site(site, None))
    }

    fn with_binding<T>(
        &self,
        kind: Kind,
        act: impl FnOnce(&Arc<Manager>, &Arc<Binding>) -> T,
    ) -> T {
        Context::with_manager(None, |manager, _| {
            act(manager, self.with_site(kind, |site| site.bind(manager)))
        })
    }
}

impl<K, V> Debug for TypedCache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedCache").field("name", &self.name()).finish_non_exhaustive()
    }
}
