//! Takes the right to write an entry, and writes it: for loads and puts alike.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;

use super::client::unexpected_reply;
use super::leases::Leases;
use super::read::Records;
use super::stamps::Stamps;
use crate::clock::{Moment, Nanos};
use crate::config::Policy;
use crate::format::{
    Deadline, Entry, Envelope, Key, LabelKind, Payload, StampName, ValueError, Views, record_prefix,
};
use crate::runtime::{self, random};
use crate::writer::{Claim, LogPosition, Op, OpResult, Owner, Reply, Slot, Token, WriterError};

/// The id that matches no stamp.
const VOID: u64 = 0;

/// What a writer saw before its body. Its value is stored only if all of that still holds.
#[derive(Debug, Clone)]
pub(crate) struct Fence {
    token: Token,
    pub(crate) stamps: Arc<Stamps>,
}

/// An encoded entry on its way to the store.
#[derive(Debug)]
pub(crate) struct Write {
    kind: WriteKind,
    slot: Slot,
    fence: Fence,
    entry: Entry,
    payload: Payload<'static>,
    /// The log's position from before anything was read that a tag without a stamp covers.
    log: Option<LogPosition>,
}

/// Which [`Op`] writes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteKind {
    Fill,
    Replace,
    Put,
}

/// The entry under its group's deadline, or `None` if an eviction or another write overtook it.
pub(crate) type Written = Result<Option<Entry>, WriterError>;

impl Fence {
    pub(crate) fn new(token: Token, stamps: &Arc<Stamps>) -> Self {
        Self { token, stamps: stamps.clone() }
    }
}

impl Records {
    /// Asks for the lease of each slot, which may replace the record that starts with those bytes.
    pub(crate) async fn claim(
        &self,
        wanted: Vec<(Slot, Option<Bytes>)>,
        mut stamps: Stamps,
        leases: &mut Leases,
        policy: &Policy,
    ) -> (Vec<Result<Claim, WriterError>>, Arc<Stamps>) {
        let (owner, lease, sent) = (leases.owner, policy.lease.into(), Moment::now());
        let claim = |(slot, replacing)| Op::Claim { slot, owner, lease, replacing };
        let opened = stamps.open(&self.keys, policy.lease, policy);
        let ops = wanted.iter().cloned().map(claim).chain(opened).collect();
        let mut results = self.store.write(ops).await;
        stamps.take_results(&mut results, sent, policy.outage_ttl);
        let slots = wanted.into_iter().map(|(slot, _)| slot);
        leases.add(slots.zip(&results), stamps.hold(&self.keys, policy.lease), policy);
        let has_stamps = stamps.check();
        let claims = results.into_iter().map(|result| match result? {
            Reply::Claim(Claim::Present) => Ok(Claim::Present),
            Reply::Claim(claim) => has_stamps.clone().map(|()| claim),
            _ => Err(unexpected_reply()),
        });
        (claims.collect(), stamps.into())
    }

    pub(crate) async fn begin_put(
        &self,
        key: &Key,
        mut stamps: Stamps,
        policy: &Policy,
    ) -> Result<Fence, WriterError> {
        let (key, owner, sent) = (self.keys.entry(key), Owner(random()), Moment::now());
        let begin = Op::BeginPut { key, owner, keep: policy.wait.into() };
        let ops = [begin].into_iter().chain(stamps.open(&self.keys, policy.wait, policy));
        let mut results = self.store.write(ops.collect()).await;
        stamps.take_results(&mut results, sent, policy.outage_ttl);
        let Reply::Token(token) = results.remove(0)? else { return Err(unexpected_reply()) };
        stamps.check().map(|()| Fence { token, stamps: stamps.into() })
    }

    pub(crate) fn encode(
        &self,
        (key, kind): (&Key, WriteKind),
        (entry, views): (&Entry, &Views),
        (fence, log): (Fence, Option<LogPosition>),
        policy: &Policy,
    ) -> Result<Write, ValueError> {
        let payload = match &entry.value {
            Some(value) => {
                let views = (!policy.lossy).then_some(views);
                let encoded = (self.encoding.encode)(value, self.codec, views)?;
                Payload::pack(encoded, policy.compress_above).within(policy.max_stored_bytes)?
            }
            None => Payload::NotFound,
        };
        Ok(Write { kind, slot: self.slot(key), fence, entry: entry.clone(), payload, log })
    }

    /// Stores what a load gave, and ends the caller's other leases in the same round trip.
    pub(crate) async fn fill(&self, writes: Vec<Write>, leases: &mut Leases) -> Vec<Written> {
        let releases = leases.releases(writes.iter().map(|write| &write.slot));
        let (written, released) = self.write(writes, releases).await;
        if written.iter().all(Result::is_ok) && released.iter().all(Result::is_ok) {
            leases.forget();
        }
        written
    }

    pub(crate) async fn put(&self, write: Write) -> Written {
        self.write(vec![write], Vec::new()).await.0.remove(0)
    }

    /// Makes the record last as long as `entry` now does. If that fails, it only ends early.
    pub(crate) fn touch(&self, key: &Key, entry: &Entry, now: Moment) {
        let (matching, keep) = (record_prefix(entry.id), entry.expiry.kept_until().since(now));
        let touch = Op::Touch { slot: self.slot(key), matching, keep: keep.into() };
        let store = self.store.clone();
        runtime::spawn(async move { store.execute(vec![touch]).await });
    }

    /// Sends `writes` with `others`. Returns the results of both.
    async fn write(&self, writes: Vec<Write>, others: Vec<Op>) -> (Vec<Written>, Vec<OpResult>) {
        let (keys, began) = (&self.keys, Moment::now());
        let longest = writes.iter().map(|write| write.entry.expiry.kept_until_at_most()).max();
        let keep = longest.unwrap_or(began).since(began);
        let names = || writes.iter().flat_map(|write| StampName::for_labels(write.entry.labels()));
        let mut current = Stamps::from_iter(names());
        let (late, evicted) = self.take_late_stamps(&writes, keep).await;

        let sent = Moment::now();
        let (mut ops, mut entries) = (Vec::new(), Vec::new());
        for Write { kind, slot, fence: Fence { token, stamps }, entry, payload, .. } in writes {
            let is_unlogged = |name: &StampName| {
                evicted
                    .as_ref()
                    .zip(name.label())
                    .is_some_and(|(log, tag)| !log.contains(&tag.logged()))
            };
            // A void record still tells the next loader which tags to take before its body.
            let quote = |name| {
                let early =
                    if name == StampName::Cache { stamps.id(&name) } else { entry.stamp(&name) };
                let id = early.or_else(|| {
                    entry.late_stamp(&name).or(late.id(&name)).filter(|_| is_unlogged(&name))
                });
                (name, id.unwrap_or(VOID))
            };
            let deadline = entry.deadline().map_or(Deadline::None, |deadline| {
                let is_later = deadline > entry.expiry.kept_until();
                if is_later { Deadline::After(deadline.since(sent)) } else { Deadline::AtEnd }
            });
            let (id, lifetimes, origin) = (entry.id, entry.expiry.lifetimes, entry.origin());
            let stamps = StampName::for_labels(entry.labels()).map(quote).collect();
            let envelope = Envelope { id, lifetimes, stamps, origin, deadline, payload };
            let keep = entry.expiry.kept_until().since(sent).into();
            let bytes = envelope.to_bytes();
            ops.push(match kind {
                WriteKind::Fill => Op::Fill { slot, token, bytes, keep },
                WriteKind::Replace => Op::Replace { slot, token, bytes, keep },
                WriteKind::Put => Op::Put { slot, token, bytes, keep },
            });
            entries.push((entry, envelope.stamps));
        }
        ops.extend(others.into_iter().chain(current.hold(keys, keep)));

        let mut results = self.store.write(ops).await;
        current.take_results(&mut results, sent, self.policy.get().outage_ttl);
        let others = results.split_off(entries.len());
        let written = entries.into_iter().zip(results).map(|((mut entry, quoted), result)| {
            let is_stored = result? == Reply::Done(true);
            Ok((is_stored && current.first_void(&quoted, &mut entry.expiry)?.is_none())
                .then_some(entry))
        });
        (written.collect(), others)
    }

    /// Takes the stamps of the tags that loads learnt only after they had read what those cover.
    ///
    /// Such a stamp counts only if its tag was not evicted meanwhile. So this also returns what the
    /// log has gained since, unless that is lost.
    async fn take_late_stamps(
        &self,
        writes: &[Write],
        keep: Nanos,
    ) -> (Stamps, Option<HashSet<u64>>) {
        let (mut late, mut positions) = (Vec::new(), Vec::new());
        for Write { entry, log, .. } in writes {
            let tags = entry.labels().iter().filter(|label| label.kind == LabelKind::Tag);
            let count = late.len();
            late.extend(
                tags.cloned().map(StampName::Label).filter(|name| entry.stamp(name).is_none()),
            );
            positions.extend((late.len() > count).then_some(*log));
        }
        let mut late = Stamps::from_iter(late);
        let earliest = positions.into_iter().reduce(|a, b| a?.earlier(b?));
        let Some(since) = earliest.flatten() else { return (late, None) };
        let sent = Moment::now();
        late.take_results(
            &mut self.store.write(late.hold(&self.keys, keep).collect()).await,
            sent,
            self.policy.get().outage_ttl,
        );
        let read = Op::ReadLog { key: self.store.keys.log.clone(), since };
        match self.store.execute(vec![read]).await.remove(0) {
            Ok(Reply::Items(items)) => (late, Some(HashSet::from_iter(items))),
            _ => (late, None),
        }
    }
}
