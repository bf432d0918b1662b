//! A body that is running, as the calls inside it see it.

use std::iter::successors;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::binding::Binding;
use super::dependencies::Dependencies;
use crate::clock::Nanos;
use crate::config::Policy;
use crate::format::{Key, Label, StampName};
use crate::memory::Memory;
use crate::store::{RENEWED_WAITS, Stamps};

pub(crate) struct Body {
    binding: Arc<Binding>,
    /// The keys that it is loading, sorted, so that a call from it does not wait for itself.
    keys: SmallVec<Key, 1>,
    /// The body that it runs in.
    outer: Option<Arc<Self>>,
    /// The same, if that depends on it.
    dependent: Option<Arc<Self>>,
    /// Whether its value or a dependent's is bound for the store.
    pub(super) needs_stamps: bool,
    /// `None` once it has ended.
    dependencies: Mutex<Option<Dependencies>>,
}

impl Body {
    pub(super) fn new(
        binding: &Arc<Binding>,
        mut keys: SmallVec<Key, 1>,
        is_for_store: bool,
        (outer, dependent): (Option<Arc<Self>>, Option<Arc<Self>>),
    ) -> Arc<Self> {
        keys.sort_unstable();
        let needs_stamps = is_for_store || dependent.as_ref().is_some_and(|body| body.needs_stamps);
        let dependencies = Mutex::new(Some(Dependencies::default()));
        Arc::new(Self {
            binding: binding.clone(),
            keys,
            outer,
            dependent,
            needs_stamps,
            dependencies,
        })
    }

    /// Whether it, or a body around it, is loading this key.
    pub(super) fn is_loading(&self, memory: &Memory, key: &Key) -> bool {
        successors(Some(self), |body| body.outer.as_deref()).any(|body| {
            std::ptr::eq(&*body.binding.memory, memory) && body.keys.binary_search(key).is_ok()
        })
    }

    /// Whether it is still running, under the manager of `binding`.
    pub(super) fn can_depend_on(&self, binding: &Binding) -> bool {
        Arc::ptr_eq(&self.binding.memory.labels, &binding.memory.labels) && self.is_running()
    }

    pub(super) fn is_running(&self) -> bool {
        self.dependencies.lock().is_some()
    }

    /// Its dependents get them at once, as they may use its error, or give it up halfway.
    pub(super) fn add(&self, more: &Dependencies) {
        for body in successors(Some(self), |body| body.dependent.as_deref()) {
            body.dependencies.lock().iter_mut().for_each(|known| known.add(more));
        }
    }

    pub(super) fn end(&self) -> Dependencies {
        self.dependencies.lock().take().unwrap_or_default()
    }

    /// Depends on `labels` from now on. Nothing that they cover may be read before this returns.
    ///
    /// If it needs stamps, it returns them with those of `others`. They last for `keep` at least.
    pub(super) async fn depend_on(
        &self,
        labels: Vec<Label>,
        others: Vec<Label>,
        (keep, policy): (Nanos, &Policy),
    ) -> Option<Arc<Stamps>> {
        let mut taken = None;
        if let Some(store) = self.binding.store.as_ref().filter(|_| self.needs_stamps) {
            let names = labels.iter().cloned().chain(others).map(StampName::Label);
            let stamps = Stamps::from_iter(names.chain([StampName::Labelled, StampName::Log]));
            let keep = keep.max(self.binding.policy.get().wait.times(RENEWED_WAITS));
            match stamps.take(store, keep, policy).await {
                Ok(stamps) => taken = Some(Arc::new(stamps)),
                Err(error) => {
                    self.binding.namespace.note_error(&error);
                    self.add(&Dependencies::unstamped());
                }
            }
        }
        self.add(&Dependencies::before_reading(labels.into_iter(), taken.as_deref()));
        taken
    }

    pub(crate) async fn depend_on_tags(&self, tags: Vec<Label>) {
        if self.can_depend_on(&self.binding) {
            self.depend_on(tags, Vec::new(), (Nanos::ZERO, &self.binding.policy.hold())).await;
        }
    }
}
