//! What the parts of one running feed have in common.

use cache_core::CacheManager;
use tokio::sync::watch::Sender;

use crate::connection::Address;
use crate::health::FeedHealth;
use crate::watch::Watch;

pub(crate) struct Shared {
    pub(crate) address: Address,
    pub(crate) manager: CacheManager,
    /// Of the publication, and of the feed's messages. It has only `a-z`, `0-9` and `_`.
    pub(crate) name: String,
    /// The slot that all processes share. Without a store, each makes a temporary one.
    pub(crate) shared_slot: Option<String>,
    /// This process's.
    pub(crate) watches: Vec<Watch>,
    pub(crate) health: Sender<FeedHealth>,
}

impl Shared {
    /// The slot whose position says what has been evicted for this process.
    pub(crate) fn slot(&self) -> Option<String> {
        self.health.borrow().slot.clone()
    }
}
