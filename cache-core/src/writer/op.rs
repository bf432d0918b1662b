use std::time::Duration;

use bytes::Bytes;

use crate::clock::Moment;
use crate::format::{Expiry, Lifetimes, Shape};

/// The place of one record and its lease.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Slot {
    /// The entry's key, which is UTF-8.
    pub key: Bytes,
    /// Which of the entry's records.
    pub shape: Shape,
}

/// A random number that stands for one caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner(pub u64);

/// The right to write, for as long as the entry still holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token {
    /// Who asked for it.
    pub owner: Owner,
    /// Chosen by the store, and different for each grant to one owner on one entry.
    pub serial: u64,
}

/// One atomic step in the store. Its durations count from the call of `execute`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// Reads a record. The reply is [`Reply::Record`], [`Reply::Missing`] or [`Reply::Corrupt`].
    Read(Slot),
    /// Asks for the slot's lease. The reply is [`Reply::Claim`].
    ///
    /// A live record gives [`Claim::Present`], unless its bytes start with `replacing`. Otherwise
    /// a live lease of another owner gives [`Claim::Busy`]. Otherwise the lease is granted.
    Claim {
        /// The slot to load.
        slot: Slot,
        /// The caller.
        owner: Owner,
        /// How long the lease lasts without renewal.
        lease: Duration,
        /// The first bytes of a record that the caller has seen and may replace.
        replacing: Option<Bytes>,
    },
    /// Restarts the lease, if `owner` holds it. The reply is [`Reply::Done`].
    Renew {
        /// The slot being loaded.
        slot: Slot,
        /// The caller.
        owner: Owner,
        /// How long the lease lasts from now.
        lease: Duration,
    },
    /// Ends the lease, if `owner` holds it. The reply is [`Reply::Done`].
    Release {
        /// The slot that was being loaded.
        slot: Slot,
        /// The caller.
        owner: Owner,
    },
    /// Writes a record and ends the lease, if `token` is the lease's. The reply is
    /// [`Reply::Done`].
    Fill {
        /// The slot that was loaded.
        slot: Slot,
        /// From the claim.
        token: Token,
        /// The record.
        bytes: Bytes,
        /// How long the record lives.
        keep: Duration,
    },
    /// Makes a live record last at least `keep`, if its bytes start with `matching`. The reply is
    /// [`Reply::Done`].
    Touch {
        /// The slot that was hit.
        slot: Slot,
        /// The first bytes of the record that was hit.
        matching: Bytes,
        /// How long the record lives from now.
        keep: Duration,
    },
    /// Replaces the entry's put token with a new one. The reply is [`Reply::Token`].
    BeginPut {
        /// The entry.
        key: Bytes,
        /// The caller.
        owner: Owner,
        /// How long the token lives.
        keep: Duration,
    },
    /// Deletes the whole entry, then writes a record if `token` was its put token. The reply is
    /// [`Reply::Done`], which says whether it wrote.
    Put {
        /// The slot to write.
        slot: Slot,
        /// From [`Op::BeginPut`].
        token: Token,
        /// The record.
        bytes: Bytes,
        /// How long the record lives.
        keep: Duration,
    },
    /// Like [`Op::Put`], but it writes if `token` was that of the slot's lease.
    Replace {
        /// The slot that was loaded.
        slot: Slot,
        /// From the claim.
        token: Token,
        /// The record.
        bytes: Bytes,
        /// How long the record lives.
        keep: Duration,
    },
    /// Reads all the live records and leases of an entry, and changes nothing. The reply is
    /// [`Reply::Entry`].
    ReadEntry(Bytes),
    /// Deletes a stamp, or an entry with all its records, leases, its put token and its stamp. The reply is
    /// [`Reply::Done`].
    Delete(Bytes),
    /// Reads a stamp. The reply is [`Reply::Stamp`] or [`Reply::Missing`].
    ReadStamp(Bytes),
    /// Creates a stamp if there is none, and makes it last at least `keep`. The reply is
    /// [`Reply::Stamp`], without a term.
    HoldStamp {
        /// The stamp.
        key: Bytes,
        /// How long it must last.
        keep: Duration,
    },
    /// Creates a stamp that lasts `lifetime` if there is none, and leaves a live one as it is.
    /// The reply is [`Reply::Stamp`], with its term.
    OpenGroup {
        /// The stamp.
        key: Bytes,
        /// How long a new one lasts.
        lifetime: Duration,
    },
    /// Makes a live stamp from [`Op::OpenGroup`] last its whole lifetime again. The reply is
    /// [`Reply::Done`].
    ExtendGroup(Bytes),
    /// Like [`Op::ReadStamp`], for the stamp inside an entry.
    ReadEntryStamp(Bytes),
    /// Like [`Op::HoldStamp`], for a stamp inside an entry. [`Op::Delete`] and [`Op::Put`] remove
    /// it, and [`Op::Fill`] leaves it.
    HoldEntryStamp {
        /// The entry.
        key: Bytes,
        /// How long the stamp must last.
        keep: Duration,
    },
    /// Creates a log if there is none, and makes it last at least `keep`. The reply is
    /// [`Reply::Position`].
    OpenLog {
        /// The log.
        key: Bytes,
        /// How long it must last.
        keep: Duration,
    },
    /// Adds to a log if there is one, or else deletes it. The reply is [`Reply::Done`].
    ///
    /// It must work on a full store. A log may forget its oldest items.
    AppendLog {
        /// The log.
        key: Bytes,
        /// What to add.
        items: Vec<u64>,
        /// The stamps that are deleted next. If a failover loses this op, they
        /// [must be deleted again](super::Notice::MayBeLost).
        stamps: Vec<Bytes>,
    },
    /// Reads what was added after a position. The reply is [`Reply::Items`], or [`Reply::Missing`]
    /// if that log is gone or has forgotten some of them.
    ReadLog {
        /// The log.
        key: Bytes,
        /// From [`Op::OpenLog`].
        since: LogPosition,
    },
}

impl Op {
    /// The one key that this op reads or writes.
    pub fn key(&self) -> &Bytes {
        match self {
            Self::Read(slot)
            | Self::Claim { slot, .. }
            | Self::Renew { slot, .. }
            | Self::Release { slot, .. }
            | Self::Fill { slot, .. }
            | Self::Touch { slot, .. }
            | Self::Replace { slot, .. }
            | Self::Put { slot, .. } => &slot.key,
            Self::BeginPut { key, .. }
            | Self::ReadEntry(key)
            | Self::Delete(key)
            | Self::ReadStamp(key)
            | Self::HoldStamp { key, .. }
            | Self::OpenGroup { key, .. }
            | Self::ExtendGroup(key)
            | Self::ReadEntryStamp(key)
            | Self::HoldEntryStamp { key, .. }
            | Self::OpenLog { key, .. }
            | Self::AppendLog { key, .. }
            | Self::ReadLog { key, .. } => key,
        }
    }
}

/// The answer to an [`Op`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reply {
    /// Nothing is there.
    Missing,
    /// Something is there that the writer did not write. A claim must replace it.
    Corrupt,
    /// The record that was read.
    Record(Record),
    /// What an entry holds.
    Entry(Box<Contents>),
    /// The answer to a claim.
    Claim(Claim),
    /// A new put token.
    Token(Token),
    /// The stamp that was read or created.
    Stamp(Stamp),
    /// In place of an error, while the part of the store that has a stamp is unreachable. The manager
    /// goes by it for `outage_ttl`, so that entries in other parts stay hits.
    LastStamp {
        /// As it was last read.
        stamp: Stamp,
        /// How long ago that was.
        age: Duration,
    },
    /// The end of a log.
    Position(LogPosition),
    /// What was added to a log.
    Items(Vec<u64>),
    /// Whether the op's condition held, so that it took effect.
    Done(bool),
}

/// A stored record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// What was written.
    pub bytes: Bytes,
    /// The time since it was written.
    pub age: Duration,
    /// The time until it ends, or zero.
    pub remaining: Duration,
}

impl Record {
    /// Counting from when the read was `sent` can only end the entry early.
    pub(crate) fn expiry(&self, lifetimes: Lifetimes, sent: Moment) -> Expiry {
        Expiry::resume(lifetimes, sent - self.age.into(), sent + self.remaining.into())
    }
}

/// The answer to [`Op::ReadEntry`], in any order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Contents {
    /// Each record, with its slot's shape.
    pub records: Vec<(Shape, Record)>,
    /// For each lease, the time since it was granted and the time until it ends.
    pub leases: Vec<(Duration, Duration)>,
}

/// The answer to [`Op::Claim`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// A record is there, so the caller should read again.
    Present,
    /// The caller holds the lease.
    Granted(Token),
    /// Another caller holds the lease.
    Busy {
        /// The holder's token.
        token: Token,
        /// The time since the lease was granted. Renewal does not restart it.
        age: Duration,
        /// When the lease ends, unless it is renewed.
        remaining: Duration,
    },
}

/// A marker that entries record. Deleting it invalidates them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// Never zero, and never the same for two stamps created under one key.
    pub id: u64,
    /// Present if it was created by [`Op::OpenGroup`].
    pub term: Option<Term>,
}

/// How long a group's stamp lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Term {
    /// What it was created with.
    pub lifetime: Duration,
    /// What is left of that.
    pub remaining: Duration,
}

/// A place in a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LogPosition {
    /// Never the same for two logs created under one key.
    pub log: u64,
    /// How many items had been added to it.
    pub items: u64,
}

impl LogPosition {
    /// `None` if they are in two logs, of which one must be lost.
    pub(crate) fn earlier(self, other: Self) -> Option<Self> {
        (self.log == other.log).then_some(Self { items: self.items.min(other.items), ..self })
    }
}
