//! What the keys of a store stand for, for tools that look at it from outside.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use cache_syntax::SyntaxError;

use super::key::StoredKey;
use super::keyspace::{Invalidation, Keyspace};
use super::label::{Label, LabelKind};

/// The start of every key that a manager stores, such as `cache`.
#[derive(Debug, Clone)]
pub struct Prefix {
    text: String,
    keys: Keyspace,
}

/// What a key of the store stands for. Deleting the key evicts that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// One entry.
    Entry {
        /// The name of its cache.
        cache: String,
        /// Its key there.
        key: StoredKey,
    },
    /// The cache of this name.
    Cache(String),
    /// The entries with this tag.
    Tag(String),
    /// The members of this group.
    Group(String),
    /// Every entry that has a tag or a group.
    AllTags,
}

impl Prefix {
    /// `None` for a key that is not the library's, has another prefix, or evicts nothing.
    pub fn target(&self, key: &[u8]) -> Option<Target> {
        Some(match self.keys.invalidation(key)? {
            Invalidation::Entry { cache, .. } if !cache_syntax::may_be_cache_name(&cache) => {
                return None;
            }
            Invalidation::Entry { cache, key } => {
                Target::Entry { cache: cache.into(), key: StoredKey(key) }
            }
            Invalidation::Cache(name) => Target::Cache(name.into()),
            Invalidation::Label(Label { kind: LabelKind::Group, text }) => {
                Target::Group(text.into())
            }
            Invalidation::Label(tag) => Target::Tag(tag.text.into()),
            Invalidation::AllLabels => Target::AllTags,
        })
    }

    /// The reverse of [`target`](Self::target). For all but an entry, it is the key of a stamp, which
    /// is there for as long as any valid entry quotes it.
    pub fn key_of(&self, target: &Target) -> Bytes {
        self.keys.key_of(&match target {
            Target::Entry { cache, key } => {
                Invalidation::Entry { cache: cache.into(), key: key.0.clone() }
            }
            Target::Cache(name) => Invalidation::Cache(name.into()),
            Target::Tag(tag) => Invalidation::Label(Label::new(LabelKind::Tag, tag)),
            Target::Group(group) => Invalidation::Label(Label::new(LabelKind::Group, group)),
            Target::AllTags => Invalidation::AllLabels,
        })
    }
}

impl FromStr for Prefix {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let text = cache_syntax::trim_prefix(text);
        cache_syntax::check_prefix(text)?;
        Ok(Self { text: text.to_owned(), keys: Keyspace::new(text) })
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
