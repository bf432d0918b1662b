//! The states of one key in one call, and the events that move it. `docs/architecture.md` has the
//! diagram.

use std::sync::Arc;

use bytes::Bytes;

use super::dependencies::Dependencies;
use super::loaded::Loaded;
use crate::clock::{Moment, Nanos};
use crate::format::{Entry, Label, Value, record_prefix};
use crate::memory::{Signal, Snapshot};
use crate::store::{Fence, Stamps, Stored, Write, Written};
use crate::writer::{Claim, WriterError};

/// Each state says what the driver must do next.
pub(super) enum State {
    /// Have the body that made this call depend on the entry. An uncached call then only loads.
    Depend { is_cached: bool },
    /// Read the record. `copy` is what the key already has, which the read confirms or drops.
    Read { copy: Option<Box<Entry>> },
    /// Join the key's flight, with what an earlier read found.
    Join(Option<Miss>),
    /// Wait behind the flight's leader, until a signal comes or this time passes.
    Queued(Moment),
    /// Ask the cache's limiter and the flight whether another load may start.
    Admit(Miss),
    /// Lead the flight and queue for the load limit, until a permit or a signal comes or this time
    /// passes.
    Throttled(Moment, Miss),
    /// Ask the store for the lease.
    Claim(Miss),
    /// Lead the flight while another load runs, until a signal comes or this time passes.
    ///
    /// It keeps the expired entry that it read, in case the store fails the next read.
    Watch(Moment, Option<Box<Entry>>),
    /// Run the body.
    Load(Miss, Storing),
    /// Store what the body gave, or release the lease.
    Fill(Box<Fill>),
    /// The body failed. Ask the store whether this older entry may still answer.
    Recover(Option<Box<Entry>>),
    /// Restart the idle time of the entry that was hit.
    Touch(Box<Entry>),
    /// `None` is "not found".
    Done(Option<Value>),
    /// The caller gets the body's own error.
    Failed,
}

/// What a call must do next. Where its keys differ, the first of these comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Next {
    Fill,
    /// The caller returns the body's error.
    Fail,
    Recover,
    Proceed,
    Depend,
    Read,
    Claim,
    /// The caller runs the body.
    RunBody,
    Wait,
    /// The caller takes the answers.
    Answer,
    /// The caller takes the entry that is being refreshed, and leaves the rest to another task.
    Detach,
}

/// Why a key must be loaded, and what it has meanwhile.
#[derive(Default)]
pub(super) struct Miss {
    pub(super) purpose: Purpose,
    /// The entry being refreshed or verified, or an expired one that may answer if the body fails.
    pub(super) fallback: Option<Box<Entry>>,
    pub(super) replaces: Option<Box<Replaced>>,
    /// The store failed the read, so it is not asked for the lease.
    pub(super) skips_store: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The caller has no answer without it.
    #[default]
    Answer,
    EarlyRefresh,
    Verification,
}

/// The entry that a load is to replace.
#[derive(Default)]
pub(super) struct Replaced {
    pub(super) prefix: Bytes,
    pub(super) labels: Vec<Label>,
    /// Its id, if it could answer for a failing body.
    pub(super) stand_in: Option<u64>,
    /// Its answer, unless it is void or unreadable.
    pub(super) answer: Option<Option<Value>>,
}

/// What may become of a loaded value.
pub(super) enum Storing {
    /// It goes to the store, if the fence still holds.
    Fenced(Fence),
    /// No store takes part, so only this process's own evictions can void it.
    InProcess,
    /// It is only returned.
    Never,
}

pub(super) struct Fill {
    /// `None` if the caller gets the body's error.
    pub(super) answer: Option<Option<Value>>,
    /// `None` if the value must not be cached.
    pub(super) entry: Option<Entry>,
    /// The driver takes it. `None` if there is only a lease to release.
    pub(super) write: Option<Write>,
    pub(super) body_began: Snapshot,
    /// Whether a `refresh` block has found another value than the cached one.
    pub(super) has_changed: bool,
}

pub(super) enum Event<'a> {
    /// Leave a state that needs nothing from outside.
    Proceed,
    /// The stamps that the dependent body has taken, if it needs any.
    Depended(Option<Arc<Stamps>>),
    /// The store's answer, and a snapshot from before it was asked if the key is in a flight.
    Read(Result<Stored, WriterError>, Option<Snapshot>),
    Claimed(Result<Claim, WriterError>, Arc<Stamps>),
    Signal(Signal),
    /// The call has got the permit that it queued for.
    Permitted,
    /// A batch's body is about to run for other keys, so nobody must wait behind this one.
    Suspend,
    /// A batch's body is about to run for the last time, so this key cannot wait.
    LoadNow,
    /// With a snapshot from before the body.
    Loaded(Loaded, Snapshot, &'a Dependencies),
    LoadFailed(Snapshot),
    /// The body failed in a way that `stale_when` says no older value may answer for.
    Refused(Snapshot),
    /// What became of the write, if there was one, and a snapshot from before it was sent.
    Filled(Option<Written>, Snapshot),
    /// What the store has now for a key that could take an expired value, if it was asked.
    Rechecked(Option<Result<Stored, WriterError>>),
}

impl State {
    pub(super) fn next(&self) -> Next {
        match self {
            Self::Depend { .. } => Next::Depend,
            Self::Read { .. } => Next::Read,
            Self::Join(_) | Self::Admit(_) | Self::Touch(_) => Next::Proceed,
            Self::Queued(_) | Self::Watch(..) | Self::Throttled(..) => Next::Wait,
            Self::Claim(_) => Next::Claim,
            Self::Load(..) => Next::RunBody,
            Self::Fill(_) => Next::Fill,
            Self::Recover(_) => Next::Recover,
            Self::Done(_) => Next::Answer,
            Self::Failed => Next::Fail,
        }
    }

    pub(super) fn needs_permit(&self) -> bool {
        matches!(self, Self::Throttled(..) | Self::Claim(_) | Self::Load(..))
    }

    /// When a waiting key moves on without a signal.
    pub(super) fn wakes_at(&self) -> Option<Moment> {
        match self {
            Self::Queued(at) | Self::Watch(at, _) | Self::Throttled(at, _) => Some(*at),
            _ => None,
        }
    }
}

impl Miss {
    /// The id of the entry that it replaces, if that could answer for a failing body.
    pub(super) fn stand_in(&self) -> Option<u64> {
        self.replaces.as_ref()?.stand_in
    }

    /// The entry to compare with the body's answer, if that is why the body runs.
    pub(super) fn verified(&self) -> Option<&Entry> {
        self.fallback.as_deref().filter(|_| self.purpose == Purpose::Verification)
    }

    /// The answer of the entry that it replaces.
    pub(super) fn replaced_answer(&self) -> Option<&Option<Value>> {
        self.replaces.as_ref()?.answer.as_ref()
    }
}

impl Replaced {
    pub(super) fn of(entry: &Entry) -> Box<Self> {
        let stand_in = (entry.expiry.lifetimes.grace > Nanos::ZERO).then_some(entry.id);
        Box::new(Self {
            prefix: record_prefix(entry.id),
            labels: entry.labels().to_vec(),
            stand_in,
            answer: Some(entry.value.clone()),
        })
    }
}
