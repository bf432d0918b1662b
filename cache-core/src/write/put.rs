use std::sync::Arc;

use super::{Eviction, Target};
use crate::Error;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::key::{Key, Labels};
use crate::load::{Boxed, Outcome};
use crate::local::{Mark, PutToken};
use crate::manager::Binding;
use crate::remote::{Deposit, Route, Stamps, Write, mismatch};
use crate::stats::Event;
use crate::writer::{Op, Owner, Reply, Token, WriterError};

/// A write of one entry around a body that changes the source.
///
/// It takes a token before the body and stores only if that is still the entry's latest. Every
/// put ends by evicting, so overlapping writers leave a miss and never the older value.
#[derive(Debug)]
pub struct Put {
    binding: Arc<Binding>,
    key: Key,
    labels: Labels,
    eviction: Eviction,
    begun: Option<(Right, Mark)>,
}

#[derive(Debug)]
enum Right {
    Local(PutToken),
    Remote(Token, Arc<Stamps>),
}

impl Put {
    pub(crate) fn new(binding: &Arc<Binding>, key: Key, labels: Labels) -> Box<Self> {
        let target = Target::Entry(binding.namespace.clone(), key.clone());
        let eviction = Eviction::of(&binding.tiers, [target]);
        Box::new(Self { binding: binding.clone(), key, labels, eviction, begun: None })
    }

    /// Takes the token. Without one, the put only evicts.
    pub(crate) fn begin(&mut self) -> Boxed<'_, ()> {
        Box::pin(async move {
            let binding = &*self.binding;
            if !binding.policy.enabled || self.eviction.transaction.is_some() {
                return;
            }
            let right = match &binding.route {
                None => Ok(Right::Local(binding.store.flights.begin_put(&self.key))),
                Some(route) => self.begin_in_store(route).await,
            };
            let right = right.inspect_err(|error| binding.namespace.note_error(error));
            self.begun = right.ok().map(|right| (right, binding.store.mark()));
        })
    }

    async fn begin_in_store(&self, route: &Route) -> Result<Right, WriterError> {
        let policy = &self.binding.policy;
        let mut stamps: Stamps = self.binding.stamps_before_body(&self.labels, [].iter()).collect();
        let (key, owner) = (route.keys.entry(&self.key), Owner(rand::random()));
        let begin = Op::BeginPut { key, owner, keep: policy.wait.into() };
        let ops = [begin].into_iter().chain(stamps.open(route, policy.wait, policy)).collect();
        let sent = Moment::now();
        let mut replies = route.remote.execute(ops).await?.into_iter();
        let Some(Reply::Token(token)) = replies.next() else { return Err(mismatch()) };
        stamps.absorb(replies, sent)?;
        Ok(Right::Remote(token, stamps.into()))
    }

    /// Stores `outcome` if it may, and otherwise only evicts.
    pub(crate) fn finish(
        mut self: Box<Self>,
        outcome: Option<Outcome>,
    ) -> Boxed<'static, Result<(), Error>> {
        Box::pin(async move {
            let ready = self.begun.take().zip(outcome).and_then(|((right, mark), outcome)| {
                let body = mark.at..Moment::now();
                Some((right, mark, outcome.entry(&self.labels, body, &self.binding.policy)?))
            });
            let stored = match ready {
                Some((Right::Local(token), mark, entry)) => {
                    self.store_here((token, mark), entry).await
                }
                Some((Right::Remote(token, stamps), _, entry)) => {
                    self.store(token, stamps, entry).await
                }
                None => Ok(()),
            };
            // It is disarmed if the value was stored.
            self.eviction.apply().await?;
            stored
        })
    }

    async fn store_here(&mut self, begun: (PutToken, Mark), entry: Entry) -> Result<(), Error> {
        let Binding { namespace, store, policy, .. } = &*self.binding;
        let keep = self.binding.keep(&self.key, &entry, begun.1)?;
        self.eviction.delete_in_store().await?;
        let others = namespace.stores().filter(|other| !Arc::ptr_eq(other, store));
        others.for_each(|other| other.evict(&self.key));
        store.end_put(&self.key, begun, &entry, keep, policy);
        self.eviction.targets.clear();
        Ok(())
    }

    async fn store(
        &mut self,
        token: Token,
        stamps: Arc<Stamps>,
        entry: Entry,
    ) -> Result<(), Error> {
        let Binding { namespace, policy, .. } = &*self.binding;
        let route = self.binding.route();
        let payload = route.encode(&entry, policy);
        let payload =
            payload.inspect_err(|cause| namespace.note_once(Event::Uncacheable, cause))?;
        let deposit = Deposit { slot: route.slot(&self.key), token, stamps, entry, payload };
        let stored = route.deposit(Write::Put, &mut [deposit], Vec::new()).await;
        stored.inspect_err(|error| namespace.note_error(error))?;
        self.eviction.drop_copies();
        Ok(())
    }
}
