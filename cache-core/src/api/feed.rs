//! What a feed of the source's changes needs from a manager.

use std::fmt;
use std::sync::Arc;

use super::manager::CacheManager;
use crate::format::{FeedTag, Prefix};
use crate::memory::LabelRegistry;

/// A feed's promise to evict the tags of one topic, from [`CacheManager::cover`]. Dropping it takes that back.
#[must_use]
pub struct Coverage {
    labels: Arc<LabelRegistry>,
    topic: FeedTag,
}

impl CacheManager {
    /// Lets entries with the tags of this topic be stored, because the caller will evict them.
    pub fn cover(&self, topic: FeedTag) -> Coverage {
        self.0.labels.cover(topic.topic_text());
        Coverage { labels: self.0.labels.clone(), topic }
    }

    /// The start of its keys in the shared store. `None` if it has no store.
    pub fn prefix(&self) -> Option<Prefix> {
        self.0.store().and_then(|_| self.0.configuration.read().settings.prefix().parse().ok())
    }

    /// The evictions that the store has yet to confirm, and that the manager is replaying.
    pub fn pending_evictions(&self) -> usize {
        self.0.store().map_or(0, |store| store.pending_evictions())
    }

    /// Returns once this process's near copies and `local` values reflect every eviction that the
    /// store had confirmed to any process before this call.
    ///
    /// That takes one round trip. If notices do not arrive, it drops all of those instead.
    pub async fn notices_received(&self) {
        self.0.notices_received().await;
    }
}

impl Drop for Coverage {
    fn drop(&mut self) {
        self.labels.uncover(self.topic.topic_text());
    }
}

impl fmt::Debug for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Coverage").field(&self.topic).finish()
    }
}
