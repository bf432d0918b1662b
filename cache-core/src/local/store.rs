use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::flight::{Audience, Flights};
use super::labels::Cell;
use super::pauses::Pauses;
use super::table::{Resident, Table};
use super::{LabelBoard, PutToken, Seat, Source, Ticket};
use crate::ValueError;
use crate::clock::{Moment, RoughDeadline};
use crate::config::Policy;
use crate::entry::Entry;
use crate::expiry::Life;
use crate::key::{Key, KeyRef};

/// This process's entries and flights for one cache name and one value type.
#[derive(Debug)]
pub(crate) struct Store {
    table: Table,
    /// Entries of an earlier generation are void, which makes `clear` O(1).
    generation: AtomicU64,
    labels: Arc<LabelBoard>,
    pub(crate) flights: Flights,
    pub(crate) pauses: Pauses,
}

/// The state of the process just before some work began.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) at: Moment,
    next_ticket: Ticket,
    generation: u64,
    label_evictions: u64,
}

/// Why an entry can be believed, which decides who may take it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Basis {
    /// It was current at the mark, so it is good for callers that had arrived by then.
    CurrentAt(Mark),
    /// There is no store to ask. It is good for all unless this process evicted it since the mark.
    NotEvictedSince(Mark),
}

/// How to hold an entry in the table.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Keep {
    weight: u64,
    trusted_until: Moment,
}

impl Store {
    pub(crate) fn new(policy: &Policy, labels: Arc<LabelBoard>) -> Self {
        Self {
            table: Table::new(policy.max_entries, policy.max_bytes),
            generation: AtomicU64::new(0),
            labels,
            flights: Flights::default(),
            pauses: Pauses::default(),
        }
    }

    /// Shows the entry to `look`, unless a clear or a tag or group eviction has voided it.
    #[inline(always)]
    pub(crate) fn visit<T>(
        &self,
        key: KeyRef<'_>,
        look: impl FnOnce(&Resident) -> Option<T>,
    ) -> Option<T> {
        self.table.visit(
            key,
            #[inline(always)]
            |resident| {
                if self.is_intact(resident.generation, &resident.cells) {
                    look(resident)
                } else {
                    None
                }
            },
        )
    }

    /// A copy of the entry, which may have expired.
    pub(crate) fn find(&self, key: &Key, now: Moment) -> Option<Entry> {
        self.visit(key.borrowed(), |resident| {
            let mut entry = (now < resident.trusted_until).then(|| resident.entry.clone())?;
            entry.life = resident.life();
            Some(entry)
        })
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark {
            at: Moment::now(),
            next_ticket: self.flights.next_ticket(),
            generation: self.generation.load(SeqCst),
            label_evictions: self.labels.evictions(),
        }
    }

    /// Plans to hold a value of this size.
    pub(crate) fn keep(&self, bytes: usize, trusted_until: Moment) -> Result<Keep, ValueError> {
        let weight = self.table.weight(bytes).map_err(|limit| ValueError::TooLarge { limit })?;
        Ok(Keep { weight, trusted_until })
    }

    /// Gives a seat back: shares `entry` with the callers that may take it, and keeps it if asked.
    ///
    /// Returns whether it is free of any eviction in this process since the mark.
    pub(crate) fn resolve(
        &self,
        key: &Key,
        seat: Seat,
        (entry, source): (&Entry, Source),
        basis: Basis,
        keep: Option<Keep>,
        policy: &Policy,
    ) -> bool {
        let (Basis::CurrentAt(mark) | Basis::NotEvictedSince(mark)) = basis;
        let needs_cells = keep.is_some() || matches!(basis, Basis::NotEvictedSince(_));
        let cells = if needs_cells { self.attach(entry, mark, policy) } else { None };
        let mut is_intact = false;
        self.flights.resolve(key, seat, (entry, source), |is_current| {
            let cells = cells.filter(|cells| is_current && self.is_intact(mark.generation, cells));
            is_intact = cells.is_some();
            if let (Some(cells), Some(keep)) = (cells, keep) {
                self.insert(key, entry, (mark, cells), keep, policy);
            }
            match basis {
                Basis::NotEvictedSince(_) if is_intact => Audience::Everyone,
                _ => Audience::ArrivedBefore(mark.next_ticket),
            }
        });
        is_intact
    }

    /// Whether this process may have evicted `entry`, or heard of its eviction, since the mark.
    pub(crate) fn was_disturbed(
        &self,
        key: &Key,
        seat: Option<&Seat>,
        entry: &Entry,
        mark: Mark,
        policy: &Policy,
    ) -> bool {
        let cells = self.attach(entry, mark, policy);
        seat.is_some_and(|seat| !self.flights.is_current(key, seat))
            || cells.is_none_or(|cells| !self.is_intact(mark.generation, &cells))
    }

    /// Evicts the entry, and stores the new one if no other write began or ended meanwhile.
    pub(crate) fn end_put(
        &self,
        key: &Key,
        (token, mark): (PutToken, Mark),
        entry: &Entry,
        keep: Keep,
        policy: &Policy,
    ) {
        let cells = self.attach(entry, mark, policy);
        self.flights.revoke(key, |latest| match cells.filter(|_| latest == Some(token)) {
            Some(cells) => self.insert(key, entry, (mark, cells), keep, policy),
            None => self.table.remove(key),
        });
    }

    /// Restarts the idle time of the entry with this id.
    pub(crate) fn slide(&self, key: &Key, id: u64, now: Moment, policy: &Policy) {
        self.flights.exclusively(key, || {
            if let Some(mut resident) = self.resident(key, id) {
                resident.entry.life.slide(now);
                resident.calm_until = calm_until(&resident.life(), resident.trusted_until, policy);
                self.table.insert(key, resident);
            }
        });
    }

    /// Drops the near copy with this id, which the store no longer has.
    pub(crate) fn discard(&self, key: &Key, id: u64) {
        self.flights.exclusively(key, || {
            if self.resident(key, id).is_some() {
                self.table.remove(key);
            }
        });
    }

    pub(crate) fn evict(&self, key: &Key) {
        self.flights.revoke(key, |_| self.table.remove(key));
    }

    pub(crate) fn clear(&self) {
        self.generation.fetch_add(1, SeqCst);
    }

    #[inline]
    fn is_intact(&self, generation: u64, cells: &[Arc<Cell>]) -> bool {
        generation == self.generation.load(SeqCst) && !cells.iter().any(|cell| cell.is_evicted())
    }

    fn resident(&self, key: &Key, id: u64) -> Option<Resident> {
        self.visit(key.borrowed(), |resident| (resident.entry.id == id).then(|| resident.clone()))
    }

    fn attach(&self, entry: &Entry, mark: Mark, policy: &Policy) -> Option<Box<[Arc<Cell>]>> {
        self.labels.attach(entry.labels(), mark.label_evictions, || policy.group_lifetime())
    }

    fn insert(
        &self,
        key: &Key,
        entry: &Entry,
        (mark, cells): (Mark, Box<[Arc<Cell>]>),
        Keep { weight, trusted_until }: Keep,
        policy: &Policy,
    ) {
        let life = Resident::life_of(entry, &cells, trusted_until);
        self.table.insert(
            key,
            Resident {
                entry: entry.clone(),
                calm_until: calm_until(&life, trusted_until, policy),
                trusted_until,
                generation: mark.generation,
                cells,
                weight,
            },
        );
    }
}

fn calm_until(life: &Life, trusted_until: Moment, policy: &Policy) -> RoughDeadline {
    let first_chore = (life.slides_from())
        .min(life.refreshes_from(policy.beta))
        .min(policy.revalidates_from(trusted_until));
    RoughDeadline::new(first_chore, life.fresh_until().min(trusted_until))
}
