use std::fmt::Display;

use compact_str::{CompactString, ToCompactString};
use smallvec::SmallVec;

use super::feed_tag::FeedTag;
use super::key::{Key, shorten};
use super::limits::WHOLE_KEY_BYTES;
use super::views::stable_hash;

/// Records hold these by their number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum LabelKind {
    Tag,
    Group,
    /// An entry that this one was computed from.
    Entry,
    /// The cache of such an entry.
    Cache,
}

/// A name under which entries of any cache can be invalidated together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Label {
    pub(crate) kind: LabelKind,
    pub(crate) text: CompactString,
}

impl Label {
    pub(crate) fn new(kind: LabelKind, name: &impl Display) -> Self {
        let mut text = name.to_compact_string();
        if text.len() > WHOLE_KEY_BYTES {
            text = shorten(&text).into();
        }
        Self { kind, text }
    }

    pub(crate) fn of_entry(cache: &str, key: &Key) -> Self {
        let mut text = CompactString::new(cache);
        text.push_str("::");
        key.with_text(|key| text.push_str(&String::from_utf8_lossy(key)));
        Self { kind: LabelKind::Entry, text }
    }

    pub(crate) fn of_cache(name: &str) -> Self {
        Self { kind: LabelKind::Cache, text: name.into() }
    }

    /// For a feed's tag, the text of its topic's.
    #[inline]
    pub(crate) fn topic(&self) -> Option<&str> {
        FeedTag::topic_of(&self.text).filter(|_| self.kind == LabelKind::Tag)
    }

    /// For the tag of one item, the text of the topic's tag that comes along with it.
    #[inline]
    fn implied_topic(&self) -> Option<&str> {
        self.topic().filter(|topic| topic.len() < self.text.len())
    }

    /// What stands for a tag in the store's log.
    pub(crate) fn logged(&self) -> u64 {
        stable_hash(self.text.as_bytes())
    }
}

/// The tags and group that a call declares.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Labels(SmallVec<Label, 2>);

/// Spares a call without labels from making and dropping any.
pub static NO_LABELS: Labels = Labels::new();

impl Labels {
    /// No labels.
    #[inline]
    pub const fn new() -> Self {
        Self(SmallVec::new())
    }

    /// Adds a tag.
    #[must_use]
    #[inline]
    pub fn tag(mut self, tag: &impl Display) -> Self {
        let tag = Label::new(LabelKind::Tag, tag);
        let topic =
            tag.implied_topic().map(|text| Label { kind: LabelKind::Tag, text: text.into() });
        self.0.push(tag);
        if let Some(topic) = topic {
            self.0.push(topic);
        }
        self
    }

    /// Adds several tags.
    #[must_use]
    pub fn tags(self, tags: impl IntoIterator<Item: Display>) -> Self {
        tags.into_iter().fold(self, |labels, tag| labels.tag(&tag))
    }

    /// Sets the group.
    #[must_use]
    pub fn group(mut self, group: &impl Display) -> Self {
        self.0.retain(|label| label.kind != LabelKind::Group);
        self.0.push(Label::new(LabelKind::Group, group));
        self
    }

    /// Without the topics that came along with their items.
    pub(crate) fn named(&self) -> impl Iterator<Item = &Label> {
        let mut topic = None;
        self.0.iter().filter(move |label| {
            let is_implied = topic.take() == Some(&*label.text);
            topic = label.implied_topic();
            !is_implied
        })
    }

    #[inline]
    pub(crate) fn as_slice(&self) -> &[Label] {
        &self.0
    }
}
