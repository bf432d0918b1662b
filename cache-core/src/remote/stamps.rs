//! Stamps make `clear`, tags and groups O(1): an entry records the stamps that its load saw, and
//! is valid only while they all still match. Deleting a stamp voids every such entry.

use std::time::Duration;

use smallvec::SmallVec;

use super::{Route, mismatch};
use crate::clock::{Moment, Nanos};
use crate::config::Policy;
use crate::expiry::{GroupTerm, Life};
use crate::key::{Label, LabelKind};
use crate::value::Recorded;
use crate::writer::{Op, Reply, WriterError};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StampName {
    /// On every entry of one cache name.
    Cache,
    /// On every entry with a label, so that too many failed tag evictions can collapse into one.
    Labelled,
    /// Deleted before every tag. It guards tags that a load learns only from its result.
    Epoch,
    Label(Label),
}

impl StampName {
    /// The stamps of an entry with these labels.
    pub(crate) fn for_labels(labels: &[Label]) -> impl Iterator<Item = Self> {
        let labelled = (!labels.is_empty()).then_some(Self::Labelled);
        [Self::Cache].into_iter().chain(labelled).chain(labels.iter().cloned().map(Self::Label))
    }

    fn is_group(&self) -> bool {
        matches!(self, Self::Label(label) if label.kind == LabelKind::Group)
    }
}

/// A sorted set of stamps, with what the store said of each.
#[derive(Debug, Default)]
pub(crate) struct Stamps(SmallVec<[(StampName, Option<Reading>); 1]>);

#[derive(Debug, Clone, Copy)]
struct Reading {
    id: u64,
    group: Option<GroupTerm>,
}

impl FromIterator<StampName> for Stamps {
    fn from_iter<I: IntoIterator<Item = StampName>>(names: I) -> Self {
        let mut stamps = SmallVec::<[_; 1]>::new();
        for name in names {
            // Spares a batch one copy of the cache's stamp for each key.
            if stamps.first().is_none_or(|(first, _)| *first != name) {
                stamps.push((name, None));
            }
        }
        stamps.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        stamps.dedup_by(|a, b| a.0 == b.0);
        Self(stamps)
    }
}

impl Stamps {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn read(&self, route: &Route) -> impl Iterator<Item = Op> {
        self.0.iter().map(|(name, _)| Op::ReadStamp(route.remote.keys.stamp(&route.keys, name)))
    }

    /// Gets or creates each stamp, before a load.
    pub(crate) fn open(
        &self,
        route: &Route,
        keep: Nanos,
        policy: &Policy,
    ) -> impl Iterator<Item = Op> {
        self.hold(route, keep).map(|op| match op {
            Op::ReadStamp(key) => Op::OpenGroup { key, lifetime: policy.group_lifetime().into() },
            op => op,
        })
    }

    /// Makes each stamp last for `keep`. A group's deadline stays where it is.
    pub(crate) fn hold(&self, route: &Route, keep: Nanos) -> impl Iterator<Item = Op> {
        // Rounding up makes concurrent callers' ops equal, so that a writer can merge them.
        let keep = Duration::from_secs((Duration::from(keep).as_secs() + 2).next_power_of_two());
        self.0.iter().map(move |(name, _)| {
            let key = route.remote.keys.stamp(&route.keys, name);
            if name.is_group() { Op::ReadStamp(key) } else { Op::HoldStamp { key, keep } }
        })
    }

    /// Takes in the replies to ops from this set, which were sent at `sent`.
    pub(crate) fn absorb(
        &mut self,
        replies: impl IntoIterator<Item = Reply>,
        sent: Moment,
    ) -> Result<(), WriterError> {
        for ((_, reading), reply) in self.0.iter_mut().zip(replies) {
            *reading = match reply {
                Reply::Missing => None,
                Reply::Stamp(stamp) => Some(Reading {
                    id: stamp.id,
                    group: stamp.term.map(|term| GroupTerm {
                        deadline: sent + term.remaining.into(),
                        lifetime: term.lifetime.into(),
                    }),
                }),
                _ => return Err(mismatch()),
            };
        }
        Ok(())
    }

    pub(super) fn merge(&mut self, others: Self) {
        self.0.extend(others.0);
        self.0.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    }

    pub(super) fn contains(&self, name: &StampName) -> bool {
        self.position(name).is_some()
    }

    pub(super) fn id(&self, name: &StampName) -> Option<u64> {
        Some(self.reading(name)?.id)
    }

    /// Whether every recorded stamp still matches. If so, a group's deadline now bounds `life`.
    pub(super) fn confirm(&self, recorded: &Recorded, life: &mut Life) -> bool {
        recorded.iter().all(|(name, id)| {
            let reading = self.reading(name).filter(|reading| reading.id == *id);
            reading.and_then(|reading| reading.group).inspect(|&group| life.join_group(group));
            reading.is_some()
        })
    }

    fn reading(&self, name: &StampName) -> Option<Reading> {
        self.0[self.position(name)?].1
    }

    fn position(&self, name: &StampName) -> Option<usize> {
        self.0.binary_search_by(|(listed, _)| listed.cmp(name)).ok()
    }
}
