//! Which manager a call uses, and what its task has asked of the cache.

use std::sync::Arc;

use once_cell::sync::{Lazy, OnceCell};

use super::CacheManager;
use crate::Error;
use crate::write::Transaction;

static INSTALLED: OnceCell<CacheManager> = OnceCell::new();
static EMBEDDED: Lazy<CacheManager> = Lazy::new(CacheManager::in_process);

tokio::task_local! {
    static SCOPE: Scope;
}

/// The manager of calls that have no other.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Global {
    Embedded,
    Installed,
}

impl Global {
    #[inline]
    pub(crate) fn current() -> Self {
        if INSTALLED.get().is_some() { Self::Installed } else { Self::Embedded }
    }

    pub(crate) fn manager(self) -> &'static CacheManager {
        match self {
            Self::Embedded => &EMBEDDED,
            Self::Installed => INSTALLED.wait(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Scope {
    manager: Option<CacheManager>,
    skips_reads: bool,
    transaction: Option<Arc<Transaction>>,
}

impl Scope {
    /// Calls `act` with the manager of a call, and whether that call may read from it.
    pub(crate) fn with_manager<T>(
        explicit: Option<&CacheManager>,
        act: impl FnOnce(&CacheManager, bool) -> T,
    ) -> T {
        let mut act = Some(act);
        let mut act_in = |scope: Option<&Self>| {
            let scoped = || scope?.manager.as_ref();
            let act = act.take().expect("only one of the two calls runs");
            act(
                explicit.or_else(scoped).unwrap_or_else(|| Global::current().manager()),
                !scope.is_some_and(|s| s.skips_reads),
            )
        };
        SCOPE.try_with(|scope| act_in(Some(scope))).unwrap_or_else(|_| act_in(None))
    }

    #[inline]
    pub(crate) fn is_absent() -> bool {
        SCOPE.try_with(|_| ()).is_err()
    }

    #[inline]
    pub(crate) fn may_read() -> bool {
        SCOPE.try_with(|scope| !scope.skips_reads).unwrap_or(true)
    }

    pub(crate) fn transaction() -> Option<Arc<Transaction>> {
        SCOPE.try_with(|scope| scope.transaction.clone()).ok().flatten()
    }

    fn inherited() -> Self {
        SCOPE.try_get().unwrap_or_default()
    }
}

impl CacheManager {
    /// Makes this the manager of the whole process. That can be done once.
    pub fn install(&self) -> Result<(), Error> {
        INSTALLED.set(self.clone()).map_err(|_| Error::AlreadyInstalled)
    }

    /// The manager that an annotated call would use here.
    pub fn current() -> Self {
        Scope::with_manager(None, |manager, _| manager.clone())
    }

    /// Runs `future` with this manager. Tasks that it spawns need a `scope` of their own.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let manager = Some(self.clone());
        async move { SCOPE.scope(Scope { manager, ..Scope::inherited() }, future).await }
    }

    /// Runs `future` so that its cached calls run their bodies and store nothing.
    ///
    /// Puts and evictions work as usual. It covers every call in `future`, whatever its manager.
    pub async fn bypass<F: Future>(&self, future: F) -> F::Output {
        SCOPE.scope(Scope { skips_reads: true, ..Scope::inherited() }, future).await
    }

    /// Runs `future`, which should include a database transaction's commit.
    ///
    /// Inside it, cached calls run their bodies and store nothing, so uncommitted rows are never
    /// cached. Puts become evictions, and all evictions happen when it ends, however it ends. It
    /// covers every call in `future`, whatever its manager.
    pub async fn transaction<F: Future>(&self, future: F) -> F::Output {
        let outer = Scope::inherited();
        let open = Transaction::open(outer.transaction);
        let scope =
            Scope { manager: outer.manager, skips_reads: true, transaction: Some(open.handle()) };
        let output = SCOPE.scope(scope, future).await;
        open.close().await;
        output
    }
}
