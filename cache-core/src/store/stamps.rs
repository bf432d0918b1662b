//! Stamps make `clear`, tags and groups O(1): a record quotes the stamps that its load saw, and is
//! valid only while they all still match. Deleting a stamp voids every such record.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::client::{Store, unexpected_reply};
use crate::clock::{Moment, Nanos};
use crate::config::Policy;
use crate::format::{CacheKeys, Expiry, GroupTerm, LabelKind, StampName};
use crate::writer::{LogPosition, Op, OpResult, Reply, WriterError};

/// A sorted set of stamps, with what the store said of each.
#[derive(Debug, Default)]
pub(crate) struct Stamps(SmallVec<(StampName, Reading), 1>);

/// `None` if the stamp is missing.
type Reading = Result<Option<Found>, WriterError>;

#[derive(Debug, Clone, Copy)]
enum Found {
    Stamp(u64, Option<GroupTerm>),
    Log(LogPosition),
}

impl FromIterator<StampName> for Stamps {
    fn from_iter<I: IntoIterator<Item = StampName>>(names: I) -> Self {
        let mut stamps = SmallVec::<_, 1>::new();
        for name in names {
            // Spares a batch one copy of the cache's stamp for each key.
            if stamps.first().is_none_or(|(first, _)| *first != name) {
                stamps.push((name, Ok(None)));
            }
        }
        stamps.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        stamps.dedup_by(|a, b| a.0 == b.0);
        Self(stamps)
    }
}

impl Stamps {
    /// Gets or creates them all, in a request of their own. `policy` is for any new group.
    pub(crate) async fn take(
        mut self,
        store: &Arc<Store>,
        keep: Nanos,
        policy: &Policy,
    ) -> Result<Self, WriterError> {
        // None of them is the stamp that is known only by its own cache's name.
        let (keys, sent) = (store.keys.cache(""), Moment::now());
        let mut results = store.write(self.open(&keys, keep, policy).collect()).await;
        self.take_results(&mut results, sent, policy.outage_ttl);
        self.check().map(|()| self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn read(&self, keys: &CacheKeys) -> impl Iterator<Item = Op> {
        self.0.iter().map(|(name, _)| match name.kind() {
            Some(LabelKind::Entry) => Op::ReadEntryStamp(keys.stamp(name)),
            _ => Op::ReadStamp(keys.stamp(name)),
        })
    }

    /// Gets or creates each stamp, before a body.
    pub(super) fn open(
        &self,
        keys: &CacheKeys,
        keep: Nanos,
        policy: &Policy,
    ) -> impl Iterator<Item = Op> {
        self.hold(keys, keep).map(|op| match op {
            Op::ReadStamp(key) => Op::OpenGroup { key, lifetime: policy.group_lifetime().into() },
            op => op,
        })
    }

    /// Makes each stamp last for `keep`. A group's deadline stays where it is.
    pub(super) fn hold(&self, keys: &CacheKeys, keep: Nanos) -> impl Iterator<Item = Op> {
        // Rounding up makes concurrent callers' ops equal, so that they can be merged.
        let keep = Duration::from_secs((Duration::from(keep).as_secs() + 2).next_power_of_two());
        self.0.iter().map(move |(name, _)| match (name, name.kind(), keys.stamp(name)) {
            (StampName::Log, _, key) => Op::OpenLog { key, keep },
            (_, Some(LabelKind::Group), key) => Op::ReadStamp(key),
            (_, Some(LabelKind::Entry), key) => Op::HoldEntryStamp { key, keep },
            (.., key) => Op::HoldStamp { key, keep },
        })
    }

    /// Takes the results of this set's ops off the end of `results`. They were sent at `sent`.
    pub(super) fn take_results(
        &mut self,
        results: &mut Vec<OpResult>,
        sent: Moment,
        outage_ttl: Nanos,
    ) {
        let own = results.drain(results.len() - self.0.len()..);
        for ((_, reading), result) in self.0.iter_mut().zip(own) {
            *reading = result.and_then(|reply| match reply {
                Reply::Missing => Ok(None),
                Reply::LastStamp { age, .. } if Nanos::from(age) >= outage_ttl => {
                    Err(WriterError::NotSent(
                        "the part that has a stamp has been away for `outage_ttl`".into(),
                    ))
                }
                Reply::Stamp(stamp) | Reply::LastStamp { stamp, .. } => {
                    let group = stamp.term.map(|term| GroupTerm {
                        deadline: sent + term.remaining.into(),
                        lifetime: term.lifetime.into(),
                    });
                    Ok(Some(Found::Stamp(stamp.id, group)))
                }
                Reply::Position(position) => Ok(Some(Found::Log(position))),
                _ => Err(unexpected_reply()),
            });
        }
    }

    /// Fails if the store did not answer for one of them. Only tags that are learnt late need the log.
    pub(super) fn check(&self) -> Result<(), WriterError> {
        self.0
            .iter()
            .filter(|(name, _)| *name != StampName::Log)
            .try_for_each(|(_, reading)| reading.clone().map(drop))
    }

    pub(super) fn merge(&mut self, others: Self) {
        self.0.extend(others.0);
        self.0.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    }

    pub(super) fn contains(&self, name: &StampName) -> bool {
        self.reading(name).is_some()
    }

    pub(crate) fn id(&self, name: &StampName) -> Option<u64> {
        let Ok(Some(Found::Stamp(id, _))) = self.reading(name)? else { return None };
        Some(*id)
    }

    pub(crate) fn log_position(&self) -> Option<LogPosition> {
        let Ok(Some(Found::Log(position))) = self.reading(&StampName::Log)? else { return None };
        Some(*position)
    }

    /// The first quoted stamp that no longer matches. If all do, a group's deadline now bounds `expiry`.
    pub(super) fn first_void<'a>(
        &self,
        quoted: &'a [(StampName, u64)],
        expiry: &mut Expiry,
    ) -> Result<Option<&'a StampName>, WriterError> {
        for (name, quoted_id) in quoted {
            match self.reading(name) {
                Some(Ok(Some(Found::Stamp(id, group)))) if id == quoted_id => {
                    group.inspect(|&group| expiry.join_group(group));
                }
                Some(Err(error)) => return Err(error.clone()),
                _ => return Ok(Some(name)),
            }
        }
        Ok(None)
    }

    fn reading(&self, name: &StampName) -> Option<&Reading> {
        Some(&self.0[self.0.binary_search_by(|(listed, _)| listed.cmp(name)).ok()?].1)
    }
}
