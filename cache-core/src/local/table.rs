//! The bounded table of entries, on `quick_cache`.

use std::cell::Cell as Slot;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::fast::RandomState;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{Equivalent, OptionsBuilder, Weighter};

use super::labels::Cell;
use crate::clock::{Moment, RoughDeadline};
use crate::entry::Entry;
use crate::expiry::Life;
use crate::key::{Key, KeyRef};

/// An entry must fit in one shard, so more shards would lower the largest value.
const MOST_SHARDS: u64 = 8;

/// An entry in the table.
#[derive(Debug, Clone)]
pub(crate) struct Resident {
    pub(super) key: Key,
    pub(crate) entry: Entry,
    /// Until then a hit has nothing to decide: no expiry, refresh or other chore is near.
    pub(crate) calm_until: RoughDeadline,
    /// For a near copy, when it must be read from the store again.
    pub(crate) trusted_until: Moment,
    pub(super) generation: u64,
    pub(super) cells: Box<[Arc<Cell>]>,
    pub(super) weight: u64,
}

impl Resident {
    /// The entry's life, under its group's present deadline.
    pub(crate) fn life(&self) -> Life {
        Self::life_of(&self.entry, &self.cells, self.trusted_until)
    }

    pub(super) fn life_of(entry: &Entry, cells: &[Arc<Cell>], trusted_until: Moment) -> Life {
        let mut life = entry.life;
        // A near copy has the deadline that the store gave.
        if trusted_until == Moment::NEVER {
            cells
                .iter()
                .filter_map(|cell| cell.group_term())
                .for_each(|term| life.join_group(term));
        }
        life
    }
}

/// Residents are the *keys* of the inner cache. It lends keys to [`Equivalent`] but clones
/// values, and a clone would cost every hit two contended reference counts.
#[derive(Debug)]
pub(super) struct Table {
    residents: Cache<Resident, (), ByWeight, RandomState>,
    /// What every entry weighs at least, so that one capacity bounds both entries and bytes.
    least_weight: u64,
}

impl Table {
    pub(super) fn new(max_entries: u64, max_bytes: u64) -> Self {
        let options = OptionsBuilder::new()
            .shards(MOST_SHARDS as usize)
            .estimated_items_capacity(max_entries.min(max_bytes / 1024) as usize / 8)
            .weight_capacity(max_bytes)
            .build()
            .expect("the capacity is set");
        let residents = Cache::with_options(
            options,
            ByWeight,
            RandomState::default(),
            DefaultLifecycle::default(),
        );
        Self { residents, least_weight: max_bytes / max_entries }
    }

    /// The weight of a value of this size, or the size limit that it is over.
    pub(super) fn weight(&self, bytes: usize) -> Result<u64, usize> {
        let weight = (bytes + size_of::<Resident>()) as u64;
        // The cache turns away what would fill a shard.
        let limit = self.residents.shard_capacity() / 16 * 15;
        if weight > limit {
            Err(limit as usize)
        } else {
            Ok(weight.max(self.least_weight).min(limit))
        }
    }

    /// Shows the resident to `look`, under a read lock.
    #[inline]
    pub(super) fn visit<T>(&self, key: KeyRef<'_>, look: impl FnOnce(&Resident) -> T) -> Option<T> {
        let seen = Slot::new(None);
        let look = Slot::new(Some(look));
        self.residents.get(&Query(key, |resident: &Resident| {
            seen.set(look.take().map(|look| look(resident)));
        }));
        seen.into_inner()
    }

    pub(super) fn insert(&self, resident: Resident) {
        self.residents.insert(resident, ());
    }

    pub(super) fn remove(&self, key: &Key) {
        self.residents.remove(&Query(key.borrowed(), |_: &Resident| ()));
    }
}

struct Query<'a, F>(KeyRef<'a>, F);

impl<F: Fn(&Resident)> Equivalent<Resident> for Query<'_, F> {
    #[inline]
    fn equivalent(&self, resident: &Resident) -> bool {
        let is_match = self.0 == resident.key.borrowed();
        if is_match {
            (self.1)(resident);
        }
        is_match
    }
}

impl<F> Hash for Query<'_, F> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Hash for Resident {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.borrowed().hash(state);
    }
}

impl PartialEq for Resident {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Resident {}

#[derive(Debug, Clone)]
struct ByWeight;

impl Weighter<Resident, ()> for ByWeight {
    fn weight(&self, resident: &Resident, (): &()) -> u64 {
        resident.weight
    }
}
