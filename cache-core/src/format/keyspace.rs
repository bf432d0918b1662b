//! The names of stored keys. No cache name holds `:` or `~`, so no two kinds of key collide.

use bytes::{Bytes, BytesMut};
use compact_str::CompactString;
use smallvec::SmallVec;

use super::key::Key;
use super::label::{Label, LabelKind};
use crate::stats::MissReason;

/// What an eviction removes. In the store, each is the deletion of one key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Invalidation {
    Entry {
        cache: CompactString,
        key: Key,
    },
    Cache(CompactString),
    Label(Label),
    /// Every entry that has a tag or a group.
    AllLabels,
}

/// The stamps that a load saw before it read what they cover.
pub(crate) type QuotedStamps = SmallVec<(StampName, u64), 1>;

/// Which stamp. A record quotes some stamps, and is valid only while they all still match.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StampName {
    /// On every entry of one cache name.
    Cache,
    /// On every entry with a tag or group, so that too many pending tag evictions can collapse into one.
    Labelled,
    /// The log of tag evictions, for tags that a load learns too late to take their stamps first.
    Log,
    Label(Label),
}

/// The keys under one prefix.
#[derive(Debug, Clone)]
pub(crate) struct Keyspace {
    /// With its colon.
    prefix: String,
    pub(crate) labelled: Bytes,
    pub(crate) log: Bytes,
}

/// The keys that one cache name uses.
#[derive(Debug)]
pub(crate) struct CacheKeys {
    keyspace: Keyspace,
    entry_prefix: String,
    stamp: Bytes,
}

impl Invalidation {
    /// One that removes all that this does, and is the same for many others.
    pub(crate) fn widened(self) -> Self {
        match self {
            Self::Entry { cache, .. } | Self::Cache(cache) => Self::Cache(cache),
            Self::Label(_) | Self::AllLabels => Self::AllLabels,
        }
    }

    /// The name of the cache, if it concerns only one.
    pub(crate) fn cache(&self) -> Option<&str> {
        match self {
            Self::Entry { cache, .. } | Self::Cache(cache) => Some(cache),
            Self::Label(_) | Self::AllLabels => None,
        }
    }

    pub(crate) fn tag(&self) -> Option<&Label> {
        if let Self::Label(label @ Label { kind: LabelKind::Tag, .. }) = self {
            Some(label)
        } else {
            None
        }
    }
}

impl StampName {
    /// The stamps of an entry with these labels.
    pub(crate) fn for_labels(labels: &[Label]) -> impl Iterator<Item = Self> {
        let is_named = |label: &Label| matches!(label.kind, LabelKind::Tag | LabelKind::Group);
        let labelled = labels.iter().any(is_named).then_some(Self::Labelled);
        [Self::Cache].into_iter().chain(labelled).chain(labels.iter().cloned().map(Self::Label))
    }

    /// Why a call misses an entry that this stamp has voided.
    pub(crate) fn miss_reason(&self) -> MissReason {
        match self.kind() {
            _ if *self == Self::Cache => MissReason::Cleared,
            Some(LabelKind::Entry | LabelKind::Cache) => MissReason::DependencyEvicted,
            _ => MissReason::TagEvicted,
        }
    }

    pub(crate) fn kind(&self) -> Option<LabelKind> {
        self.label().map(|label| label.kind)
    }

    pub(crate) fn label(&self) -> Option<&Label> {
        if let Self::Label(label) = self { Some(label) } else { None }
    }
}

impl Keyspace {
    pub(crate) fn new(prefix: &str) -> Self {
        Self {
            prefix: format!("{prefix}:"),
            labelled: format!("{prefix}:~labelled").into(),
            // Builds of format 1 delete this key before each tag, and take any change of it for one.
            log: format!("{prefix}:~epoch").into(),
        }
    }

    pub(crate) fn cache(&self, name: &str) -> CacheKeys {
        CacheKeys {
            keyspace: self.clone(),
            entry_prefix: [&self.prefix, name, "::"].concat(),
            stamp: [&self.prefix, "~cache:", name].concat().into(),
        }
    }

    pub(crate) fn label(&self, label: &Label) -> Bytes {
        let kind = match label.kind {
            LabelKind::Tag => "~tag:",
            LabelKind::Group => "~group:",
            LabelKind::Entry => "",
            LabelKind::Cache => "~cache:",
        };
        [&self.prefix, kind, &label.text].concat().into()
    }

    /// The key whose deletion carries out `invalidation`.
    pub(crate) fn key_of(&self, invalidation: &Invalidation) -> Bytes {
        match invalidation {
            Invalidation::Entry { cache, key } => self.cache(cache).entry(key),
            Invalidation::Cache(name) => self.cache(name).stamp,
            Invalidation::Label(label) => self.label(label),
            Invalidation::AllLabels => self.labelled.clone(),
        }
    }

    /// The reverse of [`Keyspace::key_of`].
    pub(crate) fn invalidation(&self, key: &[u8]) -> Option<Invalidation> {
        let key = str::from_utf8(key).ok()?.strip_prefix(&self.prefix)?;
        let label = |kind, text: &str| Invalidation::Label(Label { kind, text: text.into() });
        Some(match key.split_once(':') {
            None => (key == "~labelled").then_some(Invalidation::AllLabels)?,
            Some(("~cache", name)) => Invalidation::Cache(name.into()),
            Some(("~tag", text)) => label(LabelKind::Tag, text),
            Some(("~group", text)) => label(LabelKind::Group, text),
            Some((cache, rest)) => {
                let key = Key::from_text(rest.strip_prefix(':')?.as_bytes());
                Invalidation::Entry { cache: cache.into(), key }
            }
        })
    }
}

impl CacheKeys {
    pub(crate) fn entry(&self, key: &Key) -> Bytes {
        key.with_text(|text| [self.entry_prefix.as_bytes(), text].concat()).into()
    }

    /// Like [`CacheKeys::entry`], with the keys of one request sharing `buffer`'s allocation.
    pub(crate) fn entry_in(&self, buffer: &mut BytesMut, key: &Key) -> Bytes {
        buffer.extend_from_slice(self.entry_prefix.as_bytes());
        key.with_text(|text| buffer.extend_from_slice(text));
        buffer.split().freeze()
    }

    pub(crate) fn stamp(&self, name: &StampName) -> Bytes {
        match name {
            StampName::Cache => self.stamp.clone(),
            StampName::Labelled => self.keyspace.labelled.clone(),
            StampName::Log => self.keyspace.log.clone(),
            StampName::Label(label) => self.keyspace.label(label),
        }
    }
}
