use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::clock::{Moment, Nanos};
use crate::config::Settings;
use crate::engine::{Context, Eviction, Global, Manager, Mismatch, Namespace};
use crate::error::Error;
use crate::format::{Invalidation, Label, LabelKind};
use crate::writer::{Op, Reply, WriterError};

/// How long [`CacheManager::shutdown`] keeps trying.
const SHUTDOWN_LIMIT: Nanos = Nanos::from_millis(5000);

/// A set of caches with their settings and their store. Clones are cheap and share everything.
///
/// An annotated call uses the first of these: its `manager` option, the task's
/// [`scope`](Self::scope), the [installed](Self::install) manager, and a default one that keeps
/// entries in the process.
///
/// ```
/// # use std::time::Duration;
/// # use cache_core::{CacheConfig, CacheManager};
/// let manager = CacheManager::builder()
///     .cache("products", CacheConfig::default().ttl(Duration::from_secs(600)))
///     .build()?;
/// manager.install()?;
/// # Ok::<_, cache_core::Error>(())
/// ```
#[derive(Clone)]
pub struct CacheManager(pub(super) Arc<Manager>);

/// The state of a manager's store and sources, for a health endpoint.
///
/// Calls succeed whatever it says, so it is a reason to alert and not to restart.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// Why the store, or a part of it, does not answer or refuses commands. Always `None` without a store.
    pub error: Option<WriterError>,
    /// Whether notices from other processes arrive. Without them, waiters poll.
    pub is_listening: bool,
    /// Evictions that the store has yet to confirm.
    pub pending_evictions: usize,
    /// The caches that are protecting their source just now.
    pub protections: Vec<Protection>,
}

/// What one cache is doing for a source that could not keep up.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Protection {
    /// The name of the cache.
    pub cache: String,
    /// The most loads that may run at once. `None` if the source is slow, but callers get answers.
    pub load_limit: Option<u64>,
    /// The calls that are queued for that limit.
    pub queued_calls: u64,
    /// Whether values that this process loaded answer for `outage_ttl`, because the store is away.
    pub is_serving_copies: bool,
}

impl Health {
    /// Whether the store answers and has confirmed every eviction.
    pub fn is_ok(&self) -> bool {
        self.error.is_none() && self.pending_evictions == 0
    }
}

impl CacheManager {
    /// Makes this the manager of the whole process. That can be done once.
    pub fn install(&self) -> Result<(), Error> {
        Global::install(self.0.clone()).then_some(()).ok_or(Error::AlreadyInstalled)
    }

    /// The manager that an annotated call would use here.
    pub fn current() -> Self {
        Context::with_manager(None, |manager, _| Self(manager.clone()))
    }

    /// Runs `future` with this manager. Tasks that it spawns need a `scope` of their own.
    ///
    /// If this is called in a cached body, that body depends on the cached calls of `future`, in
    /// whichever task they run.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        Context::scope(self.0.clone(), Context::dependent(), future)
    }

    /// Runs `future` so that its cached calls run their bodies and store nothing.
    ///
    /// Puts and evictions work as usual. It covers every call in `future`, whatever its manager.
    pub fn bypass<F: Future>(&self, future: F) -> impl Future<Output = F::Output> {
        Context::bypass(future)
    }

    /// Runs `future` with this manager, so that its cached calls run their bodies and store.
    ///
    /// Use it to warm a cache, or to reload an entry now. Other callers go on getting the old value
    /// meanwhile, and it stays if the body fails. A value that has changed ends all that was computed
    /// from the old one, as an eviction does. Calls inside those bodies are reloaded too, each once.
    ///
    /// ```
    /// # use cache_core::{CacheManager, cacheable};
    /// #[cacheable(name = "prices")]
    /// async fn price(id: u64) -> u32 { 1299 }
    ///
    /// # #[tokio::main] async fn main() {
    /// let manager = CacheManager::current();
    /// price(7).await;
    /// manager.refresh(price(7)).await;
    /// assert_eq!(manager.cache("prices").stats().loads, 2);
    /// # }
    /// ```
    pub fn refresh<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        self.scope(Context::refresh(future))
    }

    /// The functions whose cached answers [`verify`](crate::CacheConfig::verify) has found to be wrong.
    ///
    /// An eviction has 2 seconds to explain a difference, so this first waits for those that are newer.
    pub async fn mismatches(&self) -> Vec<Mismatch> {
        self.0.verifier.mismatches().await
    }

    /// Runs `future`, which should include a database transaction's commit.
    ///
    /// Inside it, cached calls run their bodies and store nothing, so uncommitted rows are never
    /// cached. Puts become evictions, and all evictions happen when it ends, however it ends. It
    /// covers every call in `future`, whatever its manager.
    pub fn transaction<F: Future>(&self, future: F) -> impl Future<Output = F::Output> {
        Context::transaction(future)
    }

    /// Changes this process's settings, from the next call on.
    ///
    /// They replace those from the builder's [`settings`](crate::CacheManagerBuilder::settings) or
    /// an earlier call of this, so a setting that is left out goes back to what the code says. After
    /// an error, nothing has changed. `prefix` and `codec` cannot change.
    ///
    /// ```
    /// # use cache_core::{CacheConfig, CacheManager, Settings};
    /// let mut settings = Settings::default();
    /// settings.caches.insert("products".into(), CacheConfig::new().enabled(false));
    /// CacheManager::current().reconfigure(settings)?;
    /// # Ok::<_, cache_core::Error>(())
    /// ```
    pub fn reconfigure(&self, settings: Settings) -> Result<(), Error> {
        self.0.reconfigure(settings)
    }

    /// Evicts every entry with this tag, in all caches, in O(1).
    pub async fn evict_tag(&self, tag: impl Display) -> Result<(), Error> {
        self.evict_tags([tag]).await
    }

    /// Evicts several tags, in as many round trips as one takes.
    pub async fn evict_tags(&self, tags: impl IntoIterator<Item: Display>) -> Result<(), Error> {
        self.evict_labels(LabelKind::Tag, tags).await
    }

    /// Evicts every member of this group, in all caches, in O(1).
    pub async fn evict_group(&self, group: impl Display) -> Result<(), Error> {
        self.evict_labels(LabelKind::Group, [group]).await
    }

    /// Restarts the `ttl` of every member of this group, in O(1). Returns whether it was alive.
    ///
    /// Each member still ends at its [`group_max_age`](crate::CacheConfig::group_max_age).
    pub async fn extend_group(&self, group: impl Display) -> Result<bool, Error> {
        let group = Label::new(LabelKind::Group, &group);
        let is_alive_here = self.0.labels.extend(&group);
        let Some(store) = self.0.store() else { return Ok(is_alive_here) };
        let reply =
            store.execute(vec![Op::ExtendGroup(store.keys.label(&group))]).await.remove(0)?;
        Ok(reply == Reply::Done(true) || is_alive_here)
    }

    /// Asks the store whether it answers. That takes one round trip, or one timeout at most.
    pub async fn health(&self) -> Health {
        let protection = |namespace: &Arc<Namespace>| {
            let (limiter, is_serving_copies) =
                (namespace.limiter.read(), namespace.outage.serves_since().is_some());
            (limiter.is_overloaded || is_serving_copies).then(|| Protection {
                cache: namespace.name.to_string(),
                load_limit: limiter.limit,
                queued_calls: limiter.queued,
                is_serving_copies,
            })
        };
        let protections = self.0.namespaces().iter().filter_map(protection).collect();
        let Some(store) = self.0.store() else {
            return Health { error: None, is_listening: false, pending_evictions: 0, protections };
        };
        Health {
            error: store
                .send(vec![Op::ReadStamp(store.keys.labelled.clone())])
                .await
                .remove(0)
                .err()
                .or_else(|| store.writer.problem()),
            is_listening: store.is_listening.load(SeqCst),
            pending_evictions: store.pending_evictions(),
            protections,
        }
    }

    /// Sends the pending evictions and releases this process's leases.
    ///
    /// Call it last before the process exits. If the store is unreachable, it keeps trying for
    /// 5 seconds. An error means that pending evictions will be lost. Before that, it waits up to
    /// 5 seconds for the repeats that `replica_lag` asks for, and sends any later ones early.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let Some((store, renewer)) = &self.0.shared else { return Ok(()) };
        Eviction::repeat_all(&self.0, Moment::now() + SHUTDOWN_LIMIT).await;
        let flushed = store.flush(SHUTDOWN_LIMIT).await;
        // A lease that is not released only ends later.
        renewer.release_all().await;
        Ok(flushed?)
    }

    /// Brings the counters in the `metrics` recorder up to date, as happens every second anyway.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self) {
        self.0.publish_metrics();
    }

    async fn evict_labels(
        &self,
        kind: LabelKind,
        names: impl IntoIterator<Item: Display>,
    ) -> Result<(), Error> {
        let targets = names.into_iter().map(|name| Invalidation::Label(Label::new(kind, &name)));
        Ok(Context::eviction(&self.0, targets.collect()).apply().await?)
    }
}

impl fmt::Debug for CacheManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheManager")
            .field("settings", &self.0.configuration.read().settings)
            .field("has_writer", &self.0.shared.is_some())
            .finish()
    }
}
