//! The names of stored keys. No cache name holds `:` or `~`, so no two of these meet.

use bytes::{Bytes, BytesMut};

use super::{Deletion, StampName};
use crate::key::{Key, Label, LabelKind};

#[derive(Debug, Clone)]
pub(crate) struct Keyspace {
    /// With its colon.
    prefix: String,
    pub(super) labelled: Bytes,
    pub(super) epoch: Bytes,
}

/// The keys of one cache name.
#[derive(Debug, Clone)]
pub(crate) struct CacheKeys {
    entry_prefix: String,
    stamp: Bytes,
}

/// What a stored key stands for.
#[derive(Debug, PartialEq)]
pub(crate) enum Subject<'a> {
    Entry(&'a str, Key),
    Cache(&'a str),
    Label(Label),
    AllLabels,
}

impl Keyspace {
    pub(super) fn new(prefix: &str) -> Self {
        Self {
            prefix: format!("{prefix}:"),
            labelled: format!("{prefix}:~labelled").into(),
            epoch: format!("{prefix}:~epoch").into(),
        }
    }

    pub(crate) fn cache(&self, name: &str) -> CacheKeys {
        CacheKeys {
            entry_prefix: format!("{}{name}::", self.prefix),
            stamp: format!("{}~cache:{name}", self.prefix).into(),
        }
    }

    pub(crate) fn label(&self, label: &Label) -> Bytes {
        let kind = match label.kind {
            LabelKind::Tag => "~tag:",
            LabelKind::Group => "~group:",
        };
        [&self.prefix, kind, &label.text].concat().into()
    }

    pub(crate) fn stamp(&self, cache: &CacheKeys, name: &StampName) -> Bytes {
        match name {
            StampName::Cache => cache.stamp.clone(),
            StampName::Labelled => self.labelled.clone(),
            StampName::Epoch => self.epoch.clone(),
            StampName::Label(label) => self.label(label),
        }
    }

    pub(crate) fn evict_label(&self, label: &Label) -> Deletion {
        let is_tag = label.kind == LabelKind::Tag;
        Deletion { key: self.label(label), cover: self.labelled.clone(), is_tag }
    }

    pub(crate) fn subject<'a>(&self, key: &'a [u8]) -> Option<Subject<'a>> {
        let key = str::from_utf8(key).ok()?.strip_prefix(&self.prefix)?;
        let label = |kind, text: &str| Subject::Label(Label { kind, text: text.into() });
        Some(match key.split_once(':') {
            None => (key == "~labelled").then_some(Subject::AllLabels)?,
            Some(("~cache", name)) => Subject::Cache(name),
            Some(("~tag", text)) => label(LabelKind::Tag, text),
            Some(("~group", text)) => label(LabelKind::Group, text),
            Some((name, rest)) => {
                Subject::Entry(name, Key::from_text(rest.strip_prefix(':')?.as_bytes()))
            }
        })
    }
}

impl CacheKeys {
    pub(crate) fn entry(&self, key: &Key) -> Bytes {
        key.with_text(|text| [self.entry_prefix.as_bytes(), text].concat()).into()
    }

    /// Like [`CacheKeys::entry`], with the keys of one request sharing `buffer`'s allocation.
    pub(super) fn entry_in(&self, buffer: &mut BytesMut, key: &Key) -> Bytes {
        buffer.extend_from_slice(self.entry_prefix.as_bytes());
        key.with_text(|text| buffer.extend_from_slice(text));
        buffer.split().freeze()
    }

    pub(crate) fn evict(&self, entry: Bytes) -> Deletion {
        Deletion { key: entry, cover: self.stamp.clone(), is_tag: false }
    }

    pub(crate) fn clear(&self) -> Deletion {
        self.evict(self.stamp.clone())
    }
}
