//! The in-process tier: the only tier by default, and the near cache in front of a store.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::cooldowns::Cooldowns;
use super::flight::Ticket;
use super::flights::{Flights, Member};
use super::inbox::Source;
use super::labels::{LabelRegistry, LabelState};
use super::readers::Readers;
use super::sweeper::{Sweep, Sweeper};
use super::table::{Item, Removed, Table};
use crate::clock::{CoarseMoment, Moment, Nanos};
use crate::config::{LivePolicy, Policy};
use crate::format::{Entry, Expiry, Key, KeyRef, StampName, ValueError};
use crate::stats::{Counter, Counters};

/// This process's entries and flights for one cache name and one value type.
#[derive(Debug)]
pub(crate) struct Memory {
    table: Table,
    /// Entries of an earlier generation are void, which makes `clear` O(1).
    generation: AtomicU64,
    /// One for the whole manager.
    pub(crate) labels: Arc<LabelRegistry>,
    pub(crate) flights: Arc<Flights>,
    pub(crate) cooldowns: Cooldowns,
    pub(crate) readers: Readers,
    counters: Arc<Counters>,
    sweeper: Sweeper<Self>,
    /// Until when, and up to which age, a copy that has lapsed may still answer during an outage.
    copies_held: Mutex<(Moment, Nanos)>,
}

/// Which arrivals and evictions had happened when a read or a load began.
///
/// Evictions of one key are recorded in its flight, so take it after entering that.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Snapshot {
    pub(crate) at: Moment,
    next_ticket: Ticket,
    generation: u64,
    label_evictions: u64,
}

/// What is known about an entry, which decides who may take it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Validity {
    /// It was current at the snapshot, so it is good for the callers that had arrived by then.
    AtSnapshot,
    /// The same, and the store has it, so later callers can read it there.
    Confirmed,
    /// There is no store to ask, so it is good for all unless this process has evicted it since.
    UntilEvicted,
}

/// How to hold an entry in the table.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Keep {
    bytes: u64,
    trusted_until: Moment,
}

type LabelStates = Box<[Arc<LabelState>]>;

impl Memory {
    pub(crate) fn new(
        policy: &Policy,
        labels: Arc<LabelRegistry>,
        counters: Arc<Counters>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|memory| Self {
            sweeper: Sweeper::new(memory.clone()),
            copies_held: Mutex::new((Moment::now(), Nanos::ZERO)),
            table: Table::new(policy),
            generation: AtomicU64::new(0),
            labels,
            counters,
            flights: Arc::default(),
            cooldowns: Cooldowns::default(),
            readers: Readers::default(),
        })
    }

    /// Shows the item to `look`, unless a clear or a tag or group eviction has voided it.
    #[inline(always)]
    pub(crate) fn visit<T>(
        &self,
        key: KeyRef<'_>,
        look: impl FnOnce(&Item) -> Option<T>,
    ) -> Option<T> {
        self.table.visit(
            key,
            #[inline(always)]
            |item| if self.is_valid(item.generation, &item.labels) { look(item) } else { None },
        )
    }

    /// The item, whatever has become of it, and the stamps that stand for what has voided it.
    pub(crate) fn examine(&self, key: &Key) -> Option<(Item, Vec<StampName>)> {
        self.table.visit(key.borrowed(), |item| {
            let cleared =
                (item.generation != self.generation.load(SeqCst)).then_some(StampName::Cache);
            let evicted = item.labels.iter().filter(|state| state.is_evicted());
            let evicted = evicted.map(|state| StampName::Label(state.label.clone()));
            Some((item.clone(), cleared.into_iter().chain(evicted).collect()))
        })
    }

    /// How many items it holds, and roughly their bytes. Some may be void or expired.
    pub(crate) fn size(&self) -> (u64, u64) {
        self.table.size()
    }

    /// A copy of the entry, which may have expired.
    pub(crate) fn find(&self, key: &Key, now: Moment) -> Option<Entry> {
        self.visit(key.borrowed(), |item| (now < item.trusted_until).then(|| item.to_entry()))
    }

    pub(crate) fn snapshot(&self, now: Moment) -> Snapshot {
        Snapshot {
            at: now,
            next_ticket: self.flights.next_ticket(),
            generation: self.generation.load(SeqCst),
            label_evictions: self.labels.evictions(),
        }
    }

    /// Plans to hold a value of this size.
    pub(crate) fn plan(&self, bytes: usize, trusted_until: Moment) -> Result<Keep, ValueError> {
        let bytes = self.table.item_bytes(bytes).map_err(|limit| ValueError::TooLarge { limit })?;
        Ok(Keep { bytes, trusted_until })
    }

    /// Gives `entry` to the queued callers that may take it, and keeps it if asked.
    ///
    /// Returns whether this process has neither evicted nor replaced it since the snapshot. That is
    /// checked under the lock that evictions take, so what it keeps cannot undo one.
    pub(crate) fn share(
        &self,
        member: &Member,
        (entry, source): (&Entry, Source),
        (validity, snapshot): (Validity, Snapshot),
        keep: Option<Keep>,
        policy: &Policy,
    ) -> bool {
        let needs_labels = keep.is_some() || validity == Validity::UntilEvicted;
        let labels = if needs_labels { self.attach(entry, snapshot, policy) } else { None };
        let (is_current, _removed) = member.lock(|flight| {
            let is_latest = flight.evicted.max(flight.stored) < snapshot.next_ticket;
            let labels = labels.filter(|l| is_latest && self.is_valid(snapshot.generation, l));
            let is_current = labels.is_some();
            let limit = match validity {
                Validity::UntilEvicted if is_current => Ticket(u64::MAX),
                _ => snapshot.next_ticket,
            };
            flight.withdraw(member.identity.ticket);
            flight.serve(entry, source, limit);
            let kept = labels.zip(keep).map(|(labels, keep)| {
                self.insert(&member.key, entry, (snapshot, labels), keep, policy)
            });
            if kept.is_some() || is_latest && validity == Validity::Confirmed {
                flight.note_stored(self.flights.take_ticket());
            }
            flight.ensure_leader(Moment::now);
            (is_current, kept)
        });
        is_current
    }

    /// Whether this process may have evicted `entry`, or heard of its eviction, since the snapshot.
    pub(crate) fn was_evicted(
        &self,
        member: &Member,
        entry: &Entry,
        snapshot: Snapshot,
        policy: &Policy,
    ) -> bool {
        let labels = self.attach(entry, snapshot, policy);
        member.lock(|flight| flight.evicted > member.identity.ticket)
            || labels.is_none_or(|labels| !self.is_valid(snapshot.generation, &labels))
    }

    /// Evicts the entry, and stores the new one if no other write began or ended meanwhile.
    pub(crate) fn end_put(
        &self,
        (member, snapshot): (&Member, Snapshot),
        entry: &Entry,
        keep: Keep,
        policy: &Policy,
    ) {
        let labels = self.attach(entry, snapshot, policy);
        self.in_own_fields(&member.key).for_each(|key| self.evict_field(&key));
        member.lock(|flight| {
            let removed = match labels.filter(|_| flight.put == Some(member.identity.ticket)) {
                Some(labels) => self.insert(&member.key, entry, (snapshot, labels), keep, policy),
                None => self.table.remove(&member.key),
            };
            flight.note_evicted(self.flights.take_ticket());
            removed
        });
    }

    /// Restarts the idle time of the entry with this id.
    pub(crate) fn touch(&self, key: &Key, id: u64, now: Moment, policy: &Policy) {
        self.flights.lock(key, |_| {
            let mut item =
                self.visit(key.borrowed(), |item| (item.entry.id == id).then(|| item.clone()))?;
            item.entry.expiry.touch(now);
            item.check_after = check_after(&item.expiry(), item.trusted_until, policy);
            Some(self.table.insert(key, item).0)
        });
    }

    /// Drops the entry with this id, which is known to be out of date.
    pub(crate) fn discard(&self, key: &Key, id: u64) {
        let is_held = || self.visit(key.borrowed(), |item| (item.entry.id == id).then_some(()));
        self.flights.lock(key, |_| is_held().map(|()| self.table.remove(key)));
    }

    pub(crate) fn evict(&self, key: &Key) {
        self.evict_field(key);
        self.in_own_fields(key).for_each(|key| self.evict_field(&key));
    }

    /// Has the callers that wait for a lease on this entry look at it again.
    pub(crate) fn wake_watchers(&self, key: &Key) {
        self.flights.wake_watchers(key);
        self.in_own_fields(key).for_each(|key| self.flights.wake_watchers(&key));
    }

    pub(crate) fn in_own_fields(&self, key: &Key) -> impl Iterator<Item = Key> {
        self.readers.own_fields().map(|field| key.in_field(field))
    }

    fn evict_field(&self, key: &Key) {
        self.flights.lock(key, |flight| {
            let removed = self.table.remove(key);
            if flight.members > 0 {
                flight.note_evicted(self.flights.take_ticket());
            }
            removed
        });
    }

    /// Takes the present `max_entries` and `max_bytes`.
    pub(crate) fn resize(&self, policy: &LivePolicy) {
        let removed = self.flights.lock_all(|| self.table.resize(&policy.get()));
        self.counters.count_many(Counter::CapacityEviction, removed.len());
    }

    pub(crate) fn hold_copies(&self, now: Moment, outage_ttl: Nanos) {
        let (until, age) = &mut *self.copies_held.lock();
        (*until, *age) = ((now + outage_ttl).max(*until), outage_ttl.max(*age));
    }

    pub(crate) fn clear(&self) {
        self.generation.fetch_add(1, SeqCst);
    }

    #[inline]
    fn is_valid(&self, generation: u64, labels: &[Arc<LabelState>]) -> bool {
        generation == self.generation.load(SeqCst) && !labels.iter().any(|label| label.is_evicted())
    }

    fn attach(&self, entry: &Entry, snapshot: Snapshot, policy: &Policy) -> Option<LabelStates> {
        self.labels.attach(entry.labels(), snapshot.label_evictions, || policy.group_lifetime())
    }

    fn insert(
        &self,
        key: &Key,
        entry: &Entry,
        (Snapshot { generation, .. }, labels): (Snapshot, LabelStates),
        Keep { bytes, trusted_until }: Keep,
        policy: &Policy,
    ) -> Removed {
        let expiry = Item::expiry_of(entry, &labels, trusted_until);
        let (entry, check_after) = (entry.clone(), check_after(&expiry, trusted_until, policy));
        let item = Item { entry, check_after, trusted_until, generation, labels, bytes };
        let (removed, pushed_out) = self.table.insert(key, item);
        self.counters.count_many(Counter::CapacityEviction, pushed_out);
        self.sweeper.wake();
        removed
    }
}

impl Sweep for Memory {
    fn sweep(&self, now: Moment) -> usize {
        let (until, age) = *self.copies_held.lock();
        self.table.sweep(|item| {
            let held_until = until.min(item.entry.expiry.born() + age);
            !self.is_valid(item.generation, &item.labels)
                || now >= item.expiry().usable_until().min(item.trusted_until.max(held_until))
        })
    }
}

fn check_after(expiry: &Expiry, trusted_until: Moment, policy: &Policy) -> CoarseMoment {
    let first_maintenance = (expiry.touches_from())
        .min(expiry.refreshes_from(policy.beta))
        .min(policy.revalidates_from(trusted_until));
    CoarseMoment::deadline(first_maintenance, expiry.fresh_until().min(trusted_until))
}
