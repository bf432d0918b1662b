//! What is known about one entry, for people to read.

use std::fmt::{self, Display};
use std::time::Duration;

use bytes::Bytes;
use serde::{Serialize, Serializer};

use super::expiry::Expiry;
use super::keyspace::StampName;
use super::label::{Label, LabelKind};
use crate::clock::Moment;

/// Why a key is a hit or a miss, from [`Cache::explain`](crate::Cache::explain).
///
/// Neither its text nor its serialized form has the cached value. Durations serialize as milliseconds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The name of the cache.
    pub cache: String,
    /// The key, as it is stored.
    pub key: String,
    /// The state of its best record.
    pub state: EntryState,
    /// One for each tier and value type that has the entry, the best first.
    pub records: Vec<RecordInfo>,
    /// The store's lock on the entry, which some process holds while it loads.
    pub lease: Option<LeaseInfo>,
    /// Whether a call in this process is loading it, or waits for that.
    pub is_loading: bool,
}

/// Whether an entry can answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryState {
    /// It answers.
    Fresh,
    /// Its time is up. It answers only through `stale_if_error`.
    Expired,
    /// It is still there, but a clear or the eviction of a tag or a dependency has ended it.
    Void,
    /// Something is there that this build cannot parse.
    Unreadable,
    /// It was never stored, was evicted by its key, or has expired and is gone.
    Missing,
}

/// Where a record is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// In this process.
    Process,
    /// In the shared store.
    Store,
}

/// One cached answer for a key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RecordInfo {
    /// Where it is.
    pub tier: Tier,
    /// Whether it can answer.
    pub state: EntryState,
    /// What has ended it, if it is void.
    pub voided_by: Vec<VoidedBy>,
    /// The time since it was stored.
    #[serde(rename = "age_ms", serialize_with = "millis")]
    pub age: Duration,
    /// The time until it expires.
    #[serde(rename = "time_left_ms", serialize_with = "millis")]
    pub time_left: Duration,
    /// Its size in the store, or roughly that in the process.
    pub bytes: u64,
    /// `false` for a cached "not found".
    pub is_found: bool,
    /// The function that loaded it, if this process knows that one.
    pub function: Option<String>,
    /// Its own tags, and those of its dependencies.
    pub tags: Vec<String>,
    /// Likewise its groups.
    pub groups: Vec<String>,
    /// The entries that it was computed from, each as `cache::key`.
    pub dependencies: Vec<String>,
    #[serde(skip)]
    encoded: Encoded,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct Encoded(Option<Bytes>);

/// An eviction that has ended a record. In the store, losing the stamp to a lack of memory looks the same.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "cause", content = "name")]
#[non_exhaustive]
pub enum VoidedBy {
    /// Its cache was cleared.
    Clear,
    /// This tag was evicted, maybe while the value was being loaded.
    Tag(String),
    /// This group was evicted, or has expired.
    Group(String),
    /// All entries with a tag or group were evicted at once.
    AllTags,
    /// This entry, which it was computed from, was evicted.
    Dependency(String),
    /// This cache, which it was computed from, was cleared.
    DependencyClear(String),
}

/// A load that is under way in some process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LeaseInfo {
    /// The time since the load began.
    #[serde(rename = "age_ms", serialize_with = "millis")]
    pub age: Duration,
    /// The time until the lock ends, unless its holder renews it.
    #[serde(rename = "time_left_ms", serialize_with = "millis")]
    pub time_left: Duration,
}

impl RecordInfo {
    pub(crate) fn unreadable(tier: Tier, bytes: u64) -> Self {
        Self {
            tier,
            state: EntryState::Unreadable,
            voided_by: Vec::new(),
            age: Duration::ZERO,
            time_left: Duration::ZERO,
            bytes,
            is_found: false,
            function: None,
            tags: Vec::new(),
            groups: Vec::new(),
            dependencies: Vec::new(),
            encoded: Encoded(None),
        }
    }

    /// Fills in what its lifetime, its labels and the stamps that no longer match say.
    pub(crate) fn judged(
        self,
        expiry: &Expiry,
        labels: &[Label],
        void: &[StampName],
        now: Moment,
    ) -> Self {
        let named = |kind| {
            Vec::from_iter(
                labels
                    .iter()
                    .filter(|label| label.kind == kind)
                    .map(|label| label.text.to_string()),
            )
        };
        let time_left = Duration::from(expiry.fresh_until().since(now));
        Self {
            state: match void {
                [_, ..] => EntryState::Void,
                [] if time_left.is_zero() => EntryState::Expired,
                [] => EntryState::Fresh,
            },
            voided_by: void.iter().map(VoidedBy::of).collect(),
            age: now.since(expiry.born()).into(),
            time_left,
            tags: named(LabelKind::Tag),
            groups: named(LabelKind::Group),
            dependencies: named(LabelKind::Entry),
            ..self
        }
    }

    pub(crate) fn with_encoded(self, value: Option<Bytes>) -> Self {
        Self { encoded: Encoded(value), ..self }
    }

    /// The value in its [`Codec`](crate::Codec), if this is a record in the store that has one.
    pub fn encoded_value(&self) -> Option<&[u8]> {
        self.encoded.0.as_deref()
    }
}

impl VoidedBy {
    fn of(stamp: &StampName) -> Self {
        let Some(Label { kind, text }) = stamp.label() else {
            return if *stamp == StampName::Cache { Self::Clear } else { Self::AllTags };
        };
        (match kind {
            LabelKind::Tag => Self::Tag,
            LabelKind::Group => Self::Group,
            LabelKind::Entry => Self::Dependency,
            LabelKind::Cache => Self::DependencyClear,
        })(text.to_string())
    }
}

/// Several lines, with users' text escaped.
impl Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{}::{}", self.cache, self.key);
        write!(f, "{} is {}", name.escape_debug().to_string().replace("\\\"", "\""), self.state)?;
        self.records.iter().try_for_each(|record| write!(f, "\n{record}"))?;
        if let Some(LeaseInfo { age, time_left }) = self.lease {
            let [age, time_left] = [age, time_left].map(rounded);
            write!(f, "\na load began {age} ago, and its lease has {time_left} left")?;
        }
        if self.is_loading { write!(f, "\na call in this process is loading it") } else { Ok(()) }
    }
}

impl Display for RecordInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { state, bytes, .. } = self;
        let tier = if self.tier == Tier::Store { "store" } else { "process" };
        write!(f, "in the {tier}: {state}, {bytes} bytes")?;
        if *state == EntryState::Unreadable {
            return Ok(());
        }
        write!(f, ", {} old, {} left", rounded(self.age), rounded(self.time_left))?;
        if !self.is_found {
            write!(f, ", \"not found\"")?;
        }
        self.voided_by.iter().try_for_each(|cause| write!(f, "\n  void because {cause}"))?;
        self.function.iter().try_for_each(|function| write!(f, "\n  loaded by {function}"))?;
        [("tags", &self.tags), ("groups", &self.groups), ("depends on", &self.dependencies)]
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
            .try_for_each(|(heading, names)| write!(f, "\n  {heading}: {names:?}"))
    }
}

impl Display for EntryState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for VoidedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clear => write!(f, "its cache was cleared"),
            Self::Tag(tag) => write!(f, "the tag {tag:?} was evicted"),
            Self::Group(group) => write!(f, "the group {group:?} has ended"),
            Self::AllTags => write!(f, "all tags were evicted"),
            Self::Dependency(entry) => write!(f, "its dependency {entry:?} was evicted"),
            Self::DependencyClear(cache) => write!(f, "the cache {cache:?} was cleared"),
        }
    }
}

impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

fn rounded(time: Duration) -> String {
    let to_the_second = Duration::from_secs(time.as_secs());
    let to_the_milli = Duration::from_millis(time.as_millis() as u64);
    cache_syntax::format_duration(if time.as_secs() < 10 { to_the_milli } else { to_the_second })
}

fn millis<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u64(time.as_millis() as u64)
}
