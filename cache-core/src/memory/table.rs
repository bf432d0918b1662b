//! The bounded table of entries, on `quick_cache`.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use foldhash::fast::{FixedState, RandomState};
use parking_lot::RwLock;
use quick_cache::unsync::Cache;
use quick_cache::{Equivalent, Lifecycle, Weighter};
use smallvec::SmallVec;

use super::labels::LabelState;
use crate::clock::{CoarseMoment, Moment};
use crate::config::Policy;
use crate::format::{Entry, Expiry, Key, KeyRef};

/// An entry must fit in one shard, so more shards would lower the largest value.
const MOST_SHARDS: u64 = 8;
/// In smaller shards, chance would fill some well before others.
const LEAST_SHARD_ENTRIES: u64 = 256;
/// The most items that a sweep removes before it lets readers in again.
const SWEPT_AT_ONCE: usize = 64;

/// An entry in the table.
#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub(crate) entry: Entry,
    /// Until then it is certainly fresh and needs no maintenance, so a hit skips the exact clock.
    pub(crate) check_after: CoarseMoment,
    /// For a near copy, when it must be read from the store again.
    pub(crate) trusted_until: Moment,
    pub(super) generation: u64,
    pub(super) labels: Box<[Arc<LabelState>]>,
    /// Roughly the memory that it holds.
    pub(crate) bytes: u64,
}

impl Item {
    /// The entry's expiry, under its group's present deadline.
    pub(crate) fn expiry(&self) -> Expiry {
        Self::expiry_of(&self.entry, &self.labels, self.trusted_until)
    }

    pub(crate) fn to_entry(&self) -> Entry {
        let mut entry = self.entry.clone();
        entry.expiry = self.expiry();
        entry
    }

    pub(super) fn expiry_of(
        entry: &Entry,
        labels: &[Arc<LabelState>],
        trusted_until: Moment,
    ) -> Expiry {
        let mut expiry = entry.expiry;
        // A near copy has the deadline that the store gave.
        if trusted_until == Moment::NEVER {
            labels
                .iter()
                .filter_map(|label| label.group_term())
                .for_each(|term| expiry.join_group(term));
        }
        expiry
    }
}

/// Each shard's lock is itself split by thread, so that readers of one hot entry do not contend.
#[derive(Debug)]
pub(super) struct Table {
    /// Inline, which spares a hit one load. A small table uses only the first few.
    shards: [ShardedLock<Shard>; MOST_SHARDS as usize],
    /// The layout's, where a hit can read it.
    shard_mask: AtomicUsize,
    hasher: RandomState,
    layout: RwLock<Layout>,
}

/// How the limits are shared out.
#[derive(Debug, Clone, Copy)]
struct Layout {
    shards: usize,
    shard_capacity: u64,
    weighter: ByWeight,
}

type Shard = Cache<Hashed<Key>, Item, ByWeight, FixedState, Collect>;

/// Items that have left the table. Drop them after every lock, as that runs users' `Drop` impls.
pub(super) type Removed = SmallVec<Item, 1>;

impl Layout {
    fn new(&Policy { max_entries, max_bytes, .. }: &Policy) -> Self {
        let entries = max_entries.min(max_bytes / 1024);
        let shards = 1 << (entries / LEAST_SHARD_ENTRIES).clamp(1, MOST_SHARDS).ilog2();
        let shard_capacity = max_bytes.div_ceil(shards);
        // The cache turns away what would fill a shard.
        let weighter = ByWeight { least: max_bytes / max_entries, most: shard_capacity / 16 * 15 };
        Self { shards: shards as usize, shard_capacity, weighter }
    }

    fn empty_shard(self) -> Shard {
        Cache::with(self.shard_capacity, self.weighter, FixedState::default(), Collect)
    }
}

impl Table {
    pub(super) fn new(policy: &Policy) -> Self {
        let layout = Layout::new(policy);
        Self {
            shards: std::array::from_fn(|_| ShardedLock::new(layout.empty_shard())),
            shard_mask: (layout.shards - 1).into(),
            hasher: RandomState::default(),
            layout: layout.into(),
        }
    }

    /// Takes new limits, and keeps what fits. No item may be added or removed meanwhile.
    #[must_use]
    pub(super) fn resize(&self, policy: &Policy) -> Removed {
        let (layout, mut removed) = (Layout::new(policy), Removed::new());
        let (mut shards, mut items) = (self.shards.each_ref().map(write), Vec::new());
        *self.layout.write() = layout;
        self.shard_mask.store(layout.shards - 1, Relaxed);
        for shard in &mut shards {
            items.extend(std::mem::replace(&mut **shard, layout.empty_shard()).drain());
        }
        for (key, item) in items {
            match item.bytes > layout.weighter.most {
                true => removed.push(item),
                false => {
                    shards[self.index(key.hash)].insert_with_lifecycle(key, item, &mut removed);
                }
            }
        }
        removed
    }

    /// The size of an item with a value of this size, or the size limit that it is over.
    pub(super) fn item_bytes(&self, value_bytes: usize) -> Result<u64, usize> {
        let bytes = (value_bytes + size_of::<(Hashed<Key>, Item)>()) as u64;
        let most = self.layout.read().weighter.most;
        if bytes > most { Err(most as usize) } else { Ok(bytes) }
    }

    /// Shows the item to `look`, under a read lock.
    #[inline(always)]
    pub(super) fn visit<T>(
        &self,
        key: KeyRef<'_>,
        look: impl FnOnce(&Item) -> Option<T>,
    ) -> Option<T> {
        let (shard, hash) = self.locate(key);
        let shard = read(shard);
        look(match key {
            KeyRef::Number(key) => shard.get(&Hashed { hash, key })?,
            KeyRef::Text(key) => shard.get(&Hashed { hash, key })?,
        })
    }

    /// Also returns how many of the removed items had other keys.
    #[must_use]
    pub(super) fn insert(&self, key: &Key, item: Item) -> (Removed, usize) {
        let ((shard, hash), mut removed) = (self.locate(key.borrowed()), Removed::new());
        let (mut shard, key) = (write(shard), Hashed { hash, key: key.clone() });
        let replaces = shard.contains_key(&key);
        shard.insert_with_lifecycle(key, item, &mut removed);
        let pushed_out = removed.len().saturating_sub(replaces.into());
        (removed, pushed_out)
    }

    pub(super) fn size(&self) -> (u64, u64) {
        self.shards.iter().fold((0, 0), |(items, bytes), shard| {
            let shard = read(shard);
            (
                items + shard.len() as u64,
                bytes + shard.iter().map(|(_, item)| item.bytes).sum::<u64>(),
            )
        })
    }

    #[must_use]
    pub(super) fn remove(&self, key: &Key) -> Removed {
        // Most notices are about keys that are not here, and should not hold up readers.
        let removed = self.visit(key.borrowed(), |_| Some(())).and_then(|()| {
            let (shard, hash) = self.locate(key.borrowed());
            write(shard).remove(&Hashed { hash, key: key.clone() })
        });
        removed.into_iter().map(|(_, item)| item).collect()
    }

    /// Removes the items that are dead, a few at a time. Returns how many items are left.
    pub(super) fn sweep(&self, is_dead: impl Fn(&Item) -> bool) -> usize {
        let sweep = |shard: &ShardedLock<Shard>| {
            let dead = |(key, item): (&Hashed<Key>, &Item)| is_dead(item).then(|| key.clone());
            let dead = Vec::from_iter(read(shard).iter().filter_map(dead));
            for keys in dead.chunks(SWEPT_AT_ONCE) {
                let mut shard = write(shard);
                let removed =
                    Vec::from_iter(keys.iter().filter_map(|key| shard.remove_if(key, &is_dead)));
                drop((shard, removed));
            }
            let mut shard = write(shard);
            let left = shard.len();
            // An empty shard still has the room that it grew to.
            let grown = (left == 0)
                .then(|| std::mem::replace(&mut *shard, self.layout.read().empty_shard()));
            drop((shard, grown));
            left
        };
        self.shards[..=self.shard_mask.load(Relaxed)].iter().map(sweep).sum()
    }

    #[inline(always)]
    fn locate(&self, key: KeyRef<'_>) -> (&ShardedLock<Shard>, u64) {
        let hash = self.hasher.hash_one(key);
        (&self.shards[self.index(hash)], hash)
    }

    #[inline(always)]
    fn index(&self, hash: u64) -> usize {
        (hash >> 32) as usize & self.shard_mask.load(Relaxed) & (self.shards.len() - 1)
    }
}

#[inline(always)]
fn read(shard: &ShardedLock<Shard>) -> ShardedLockReadGuard<'_, Shard> {
    shard.read().unwrap_or_else(PoisonError::into_inner)
}

fn write(shard: &ShardedLock<Shard>) -> ShardedLockWriteGuard<'_, Shard> {
    shard.write().unwrap_or_else(PoisonError::into_inner)
}

/// A key with the hash that chose its shard, so that a long one is hashed only once.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Hashed<K> {
    hash: u64,
    key: K,
}

impl<K> Hash for Hashed<K> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Equivalent<Hashed<Key>> for Hashed<u64> {
    #[inline(always)]
    fn equivalent(&self, stored: &Hashed<Key>) -> bool {
        KeyRef::Number(self.key) == stored.key.borrowed()
    }
}

impl Equivalent<Hashed<Key>> for Hashed<&[u8]> {
    #[inline(always)]
    fn equivalent(&self, stored: &Hashed<Key>) -> bool {
        KeyRef::Text(self.key) == stored.key.borrowed()
    }
}

#[derive(Debug, Clone, Copy)]
struct ByWeight {
    /// What every entry weighs at least, so that one capacity bounds both entries and bytes.
    least: u64,
    most: u64,
}

impl Weighter<Hashed<Key>, Item> for ByWeight {
    fn weight(&self, _: &Hashed<Key>, item: &Item) -> u64 {
        item.bytes.max(self.least).min(self.most)
    }
}

/// Hands over every item that an insert pushes out or replaces.
#[derive(Debug, Clone, Copy)]
struct Collect;

impl Lifecycle<Hashed<Key>, Item> for Collect {
    type RequestState = Removed;

    fn on_evict(&self, removed: &mut Removed, _: Hashed<Key>, item: Item) {
        removed.push(item);
    }
}
