//! The call context: what a call inherits from the code around it, through one task-local.

use std::sync::Arc;

use once_cell::sync::{Lazy, OnceCell};
use smallvec::SmallVec;

use super::binding::Binding;
use super::body::Body;
use super::eviction::{Eviction, OpenTransaction, Transaction};
use super::manager::Manager;
use super::visited::Visited;
use crate::clock::Nanos;
use crate::config::Layers;
use crate::format::{Invalidation, Key};
use crate::memory::Memory;

static INSTALLED: OnceCell<Arc<Manager>> = OnceCell::new();
static BUILT_IN: Lazy<Arc<Manager>> = Lazy::new(|| Manager::start(Layers::default(), None));

tokio::task_local! {
    static CONTEXT: Context;
}

/// The manager of calls that have no other.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Global {
    BuiltIn,
    Installed,
}

#[derive(Clone, Default)]
pub(crate) struct Context {
    manager: Option<Arc<Manager>>,
    reads: Reads,
    pub(super) visited: Visited,
    transaction: Option<Arc<Transaction>>,
    /// The innermost body that is running in this task.
    body: Option<Arc<Body>>,
    tracking: Tracking,
}

/// Who depends on the calls that are made here.
#[derive(Clone, Default)]
enum Tracking {
    #[default]
    Nobody,
    /// Nobody, because of `untracked`.
    Off,
    By(Arc<Body>),
}

/// What the calls that are made here do with the cache. A block cannot undo one further down this list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reads {
    #[default]
    Cached,
    /// They run their bodies and store.
    Reloaded,
    /// They run their bodies and store nothing.
    Skipped,
}

/// How the code around a call changes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Surroundings {
    pub(crate) reads: Reads,
    /// Whether a body may depend on it.
    pub(crate) is_nested: bool,
}

impl Surroundings {
    pub(crate) const PLAIN: Self = Self { reads: Reads::Cached, is_nested: false };
}

impl Global {
    #[inline]
    pub(crate) fn current() -> Self {
        if INSTALLED.get().is_some() { Self::Installed } else { Self::BuiltIn }
    }

    pub(crate) fn manager(self) -> &'static Arc<Manager> {
        match self {
            Self::BuiltIn => &BUILT_IN,
            Self::Installed => INSTALLED.wait(),
        }
    }

    /// Returns whether it is the first.
    pub(crate) fn install(manager: Arc<Manager>) -> bool {
        INSTALLED.set(manager).is_ok()
    }
}

impl Context {
    /// Calls `act` with the manager of a call, and its surroundings.
    pub(crate) fn with_manager<T>(
        explicit: Option<&Arc<Manager>>,
        act: impl FnOnce(&Arc<Manager>, Surroundings) -> T,
    ) -> T {
        let mut act = Some(act);
        let mut act_in = |context: Option<&Self>| {
            let scoped = || context?.manager.as_ref();
            let act = act.take().expect("only one of the two calls runs");
            act(
                explicit.or_else(scoped).unwrap_or_else(|| Global::current().manager()),
                context.map_or(Surroundings::PLAIN, Self::to_surroundings),
            )
        };
        CONTEXT.try_with(|context| act_in(Some(context))).unwrap_or_else(|_| act_in(None))
    }

    #[inline]
    pub(crate) fn is_absent() -> bool {
        CONTEXT.try_with(|_| ()).is_err()
    }

    #[inline]
    pub(crate) fn surroundings() -> Surroundings {
        CONTEXT.try_with(Self::to_surroundings).unwrap_or(Surroundings::PLAIN)
    }

    #[inline]
    fn to_surroundings(&self) -> Surroundings {
        Surroundings { reads: self.reads, is_nested: matches!(self.tracking, Tracking::By(_)) }
    }

    /// The body that depends on the calls made here.
    pub(crate) fn dependent() -> Option<Arc<Body>> {
        let Ok(Tracking::By(body)) = CONTEXT.try_with(|context| context.tracking.clone()) else {
            return None;
        };
        Some(body)
    }

    /// The same, if it can depend on a call of `binding`.
    pub(super) fn dependent_of(binding: &Binding) -> Option<Arc<Body>> {
        Self::dependent().filter(|body| body.can_depend_on(binding))
    }

    /// An eviction of these targets, which waits for the end of any enclosing transaction.
    pub(crate) fn eviction(manager: &Arc<Manager>, targets: Vec<Invalidation>) -> Eviction {
        let transaction = CONTEXT.try_with(|context| context.transaction.clone()).ok().flatten();
        Eviction { manager: manager.clone(), targets, transaction, replica_lag: Some(Nanos::ZERO) }
    }

    /// Runs `future` with this manager. In another task, `dependent` depends on its calls.
    pub(crate) async fn scope<F: Future>(
        manager: Arc<Manager>,
        dependent: Option<Arc<Body>>,
        future: F,
    ) -> F::Output {
        let mut context = Self { manager: Some(manager), ..Self::inherited() };
        if let (Tracking::Nobody, Some(body)) = (&context.tracking, dependent) {
            context.tracking = Tracking::By(body);
        }
        CONTEXT.scope(context, future).await
    }

    pub(crate) async fn untracked<F: Future>(future: F) -> F::Output {
        CONTEXT.scope(Self { tracking: Tracking::Off, ..Self::inherited() }, future).await
    }

    pub(crate) async fn bypass<F: Future>(future: F) -> F::Output {
        CONTEXT.scope(Self { reads: Reads::Skipped, ..Self::inherited() }, future).await
    }

    pub(crate) async fn refresh<F: Future>(future: F) -> F::Output {
        let outer = Self::inherited();
        CONTEXT.scope(Self { reads: outer.reads.max(Reads::Reloaded), ..outer }, future).await
    }

    /// Whether this is inside a `refresh` block, and what the outermost call has visited.
    pub(super) fn reloads() -> (bool, Visited) {
        let look = |here: &Self| (here.reads == Reads::Reloaded, here.visited.clone());
        CONTEXT.try_with(look).unwrap_or_default()
    }

    pub(crate) async fn transaction<F: Future>(future: F) -> F::Output {
        let outer = Self::inherited();
        let open = OpenTransaction::new(outer.transaction);
        let context = Self { reads: Reads::Skipped, transaction: Some(open.0.clone()), ..outer };
        let output = CONTEXT.scope(context, future).await;
        for eviction in open.end() {
            eviction.finish().await;
        }
        output
    }

    /// A new body that loads these keys, and its context.
    pub(super) fn for_body(
        binding: &Arc<Binding>,
        keys: SmallVec<Key, 1>,
        is_for_store: bool,
        dependent: Option<Arc<Body>>,
    ) -> (Arc<Body>, Self) {
        let outer = Self::inherited();
        let body = Body::new(binding, keys, is_for_store, (outer.body, dependent));
        let tracking = Tracking::By(body.clone());
        (body.clone(), Self { body: Some(body), tracking, ..outer })
    }

    /// Runs one poll of a body. Other futures of the same task do not see this context.
    pub(crate) fn enter(&self, poll: &mut dyn FnMut()) {
        CONTEXT.sync_scope(self.clone(), poll);
    }

    /// Whether the caller is itself inside a body that loads this key.
    pub(super) fn is_loading(memory: &Memory, key: &Key) -> bool {
        let is_loading = |body: &Arc<Body>| body.is_loading(memory, key);
        CONTEXT.try_with(|context| context.body.as_ref().is_some_and(is_loading)).unwrap_or(false)
    }

    /// Whether a running body waits for the calls that are made here.
    pub(super) fn is_in_body() -> bool {
        let is_in_body = |context: &Self| {
            context.body.is_some()
                || matches!(&context.tracking, Tracking::By(body) if body.is_running())
        };
        CONTEXT.try_with(is_in_body).unwrap_or(false)
    }

    fn inherited() -> Self {
        CONTEXT.try_get().unwrap_or_default()
    }
}
