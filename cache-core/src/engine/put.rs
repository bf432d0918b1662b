use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::binding::Binding;
use super::body::Body;
use super::context::Context;
use super::eviction::Eviction;
use super::loaded::{Circumstances, Loaded};
use super::manager::Manager;
use crate::clock::Moment;
use crate::config::Policy;
use crate::error::Error;
use crate::format::{Fingerprint, Invalidation, Key, Label, Labels, StampName};
use crate::memory::{Member, Snapshot};
use crate::runtime::Boxed;
use crate::stats::Counter;
use crate::store::{Fence, Records, Stamps, WriteKind};

/// A write of one entry around a body that changes the source.
///
/// It takes a token before the body and stores only if that is still the entry's latest. Every
/// put ends by evicting, so overlapping writers leave a miss and never the older value.
pub struct Put {
    binding: Arc<Binding>,
    policy: Arc<Policy>,
    key: Key,
    fingerprint: Fingerprint,
    labels: Labels,
    eviction: Eviction,
    begun: Option<(PutToken, Snapshot)>,
    body: Option<Arc<Body>>,
}

enum PutToken {
    InProcess(Member),
    InStore(Arc<Records>, Fence),
}

impl Put {
    pub(crate) fn new(
        manager: &Arc<Manager>,
        binding: &Arc<Binding>,
        (key, fingerprint): (Key, Fingerprint),
        labels: Labels,
    ) -> Box<Self> {
        let target =
            Invalidation::Entry { cache: (*binding.namespace.name).into(), key: key.clone() };
        let eviction = Context::eviction(manager, vec![target]);
        Box::new(Self {
            binding: binding.clone(),
            policy: binding.policy.hold(),
            key,
            fingerprint,
            labels,
            eviction,
            begun: None,
            body: None,
        })
    }

    /// Has the value live this long.
    pub(crate) fn set_ttl(&mut self, ttl: Duration) {
        self.policy = self.policy.with_ttl(ttl).into();
    }

    /// Takes the token. Without one, the put only evicts.
    pub(crate) fn begin(&mut self) -> Boxed<'_, ()> {
        Box::pin(async move {
            let (Binding { namespace, memory, .. }, policy) = (&*self.binding, &*self.policy);
            if !policy.enabled || self.eviction.transaction.is_some() {
                return;
            }
            let token = if let Some(records) = self.binding.records() {
                let stamps = self.binding.stamps_before_body(&self.labels, &[]).collect();
                match records.begin_put(&self.key, stamps, policy).await {
                    Ok(fence) => PutToken::InStore(records.clone(), fence),
                    Err(error) => return namespace.note_error(&error),
                }
            } else {
                let member = memory.flights.enter(&self.key, policy.wait, Moment::now());
                member.begin_put();
                PutToken::InProcess(member)
            };
            self.begun = Some((token, memory.snapshot(Moment::now())));
        })
    }

    /// Returns the context that the body must be polled in.
    pub(crate) fn begin_body(&mut self) -> Context {
        let is_for_store = matches!(self.begun, Some((PutToken::InStore(..), _)));
        let dependent = Context::dependent_of(&self.binding);
        let (body, context) =
            Context::for_body(&self.binding, Default::default(), is_for_store, dependent);
        self.body = Some(body);
        context
    }

    /// Neither stores nor evicts, because the write was refused.
    pub(crate) fn cancel(&mut self) {
        self.eviction.cancel();
    }

    /// Stores `loaded` if it may, and otherwise only evicts.
    pub(crate) fn finish(
        mut self: Box<Self>,
        loaded: Option<Loaded>,
    ) -> Boxed<'static, Result<(), Error>> {
        Box::pin(async move {
            let mut stored = Ok(());
            if let Some((begun, loaded)) = self.begun.take().zip(loaded) {
                stored = self.store(begun, loaded).await;
            }
            // It has no target left if the value was stored.
            self.eviction.apply().await?;
            stored
        })
    }

    async fn store(
        &mut self,
        (token, began): (PutToken, Snapshot),
        loaded: Loaded,
    ) -> Result<(), Error> {
        let own = Label::of_entry(&self.binding.namespace.name, &self.key);
        let mut dependencies = self.body.take().map(|body| body.end()).unwrap_or_default();
        // A body may read the entry that it replaces. The token orders it against other writes.
        let has_read_itself = dependencies.stamps.remove(&StampName::Label(own.clone())).is_some();
        // It may do so to extend it.
        dependencies.deadline.take_if(|_| has_read_itself && loaded.options.ttl_from.is_some());
        let before =
            if let PutToken::InStore(_, fence) = &token { Some(&*fence.stamps) } else { None };
        let log = before.and_then(Stamps::log_position).or(dependencies.log_position());
        let (declared, key, body) =
            (self.labels.as_slice(), self.fingerprint, began.at..Moment::now());
        let load = Circumstances { declared, key, body, before, dependencies: &dependencies };
        let entry = loaded
            .entry(&load, &self.binding, &self.policy)?
            .filter(|entry| entry.is_stamped || before.is_none());
        let Some(entry) = entry else { return Ok(()) };
        let (Binding { namespace, memory, .. }, policy) = (&*self.binding, &*self.policy);
        match token {
            PutToken::InProcess(member) => {
                let keep = self.binding.plan(&self.key, &entry, began.at, policy)?;
                self.eviction.evict_in_store().await?;
                namespace.check_form(&self.key);
                let others = namespace.memories().filter(|&other| !std::ptr::eq(other, &**memory));
                others.for_each(|other| other.evict(&self.key));
                memory.end_put((&member, began), &entry, keep, policy);
                memory.labels.evict(&own);
                namespace.counters.count(Counter::Eviction);
                self.eviction.repeat_later();
                self.eviction.targets.clear();
            }
            PutToken::InStore(records, fence) => {
                let write = records.encode(
                    (&self.key, WriteKind::Put),
                    (&entry, &loaded.views),
                    (fence, log),
                    policy,
                );
                let write = write.inspect_err(|cause| self.binding.note_refusal(cause))?;
                records.put(write).await.inspect_err(|error| namespace.note_error(error))?;
                self.eviction.repeat_later();
                self.eviction.evict_in_process();
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Put {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Put").finish_non_exhaustive()
    }
}
