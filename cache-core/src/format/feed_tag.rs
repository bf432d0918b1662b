//! Tags that a feed of the source's changes evicts, in place of the application.

use std::fmt::{self, Display};

/// No tag of an application is likely to begin so.
const MARK: &str = "~feed:";

/// A tag that a feed evicts. It stands for a *topic*, such as a column, or for one item of that.
///
/// An entry with an item's tag also has the topic's, so that one eviction ends all the items. An entry
/// with either is stored only while its manager [covers](crate::CacheManager::cover) the topic.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FeedTag(String);

impl FeedTag {
    /// The tag of a whole topic.
    ///
    /// Its name has these parts, such as a table and a column.
    pub fn topic(parts: &[&str]) -> Self {
        let mut text = String::with_capacity(64);
        text += MARK;
        for (at, part) in parts.iter().enumerate() {
            text.extend((at > 0).then_some('/'));
            for c in part.chars() {
                match c {
                    '%' | '/' | '=' => text += &format!("%{:X}", u32::from(c)),
                    _ => text.push(c),
                }
            }
        }
        Self(text)
    }

    /// The tag of one item of this topic.
    #[must_use]
    pub fn item(mut self, item: &str) -> Self {
        self.0.push('=');
        self.0.push_str(item);
        self
    }

    /// The text of the topic's tag, if `text` is a feed's tag.
    pub(crate) fn topic_of(text: &str) -> Option<&str> {
        text.starts_with(MARK).then(|| text.split_once('=').map_or(text, |(topic, _)| topic))
    }

    pub(crate) fn topic_text(&self) -> &str {
        Self::topic_of(&self.0).unwrap_or_default()
    }

    pub(crate) fn name_in(topic: &str) -> &str {
        topic.strip_prefix(MARK).unwrap_or(topic)
    }
}

impl Display for FeedTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
