//! The flights of one table, and a caller's membership of one.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::flight::{Exit, Flight, Identity, Role, Ticket};
use super::inbox::Address;
use super::sync::Mutex;
use crate::clock::{Moment, Nanos};
use crate::format::Key;
use crate::writer::Token;

/// The locks guard only bookkeeping. None is held while a caller works.
const SHARDS: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Flights {
    shards: [Mutex<HashMap<Key, Flight>>; SHARDS],
    /// For each shard, whether it has any flight. Readers check this without the lock.
    is_in_use: [AtomicBool; SHARDS],
    hasher: RandomState,
    last_ticket: AtomicU64,
}

/// One caller's place in the flight of one key. Dropping it hands the caller's work on.
#[derive(Debug)]
pub(crate) struct Member {
    flights: Arc<Flights>,
    pub(super) key: Key,
    pub(super) identity: Identity,
    role: Role,
    /// What dropping it means.
    pub(crate) exit: Exit,
}

impl Flights {
    /// Starts to follow the key's evictions. It takes no role yet.
    pub(crate) fn enter(self: &Arc<Self>, key: &Key, wait: Nanos, now: Moment) -> Member {
        let identity =
            Identity { ticket: self.take_ticket(), arrived: now, wait, is_nested: false };
        self.lock(key, |flight| flight.members += 1);
        let (flights, key) = (self.clone(), key.clone());
        Member { flights, key, identity, role: Role::Leader, exit: Exit::Cancelled }
    }

    pub(crate) fn any_is_under_way(&self) -> bool {
        self.is_in_use.iter().any(|is_in_use| is_in_use.load(Relaxed))
    }

    /// Whether a leader has found the entry missing, so that reading it would be in vain.
    pub(crate) fn is_loading(&self, key: &Key) -> bool {
        let shard = self.shard_of(key);
        self.is_in_use[shard].load(Relaxed)
            && self.shards[shard].lock().get(key).is_some_and(Flight::is_loading)
    }

    pub(super) fn wake_watchers(&self, key: &Key) {
        self.lock(key, Flight::wake_watchers);
    }

    pub(crate) fn wake_all_watchers(&self) {
        let mut keys = Vec::new();
        self.shards.iter().for_each(|shard| keys.extend(shard.lock().keys().cloned()));
        // The order of a hash map would keep a simulation from repeating.
        keys.sort_unstable();
        keys.iter().for_each(|key| self.wake_watchers(key));
    }

    pub(super) fn take_ticket(&self) -> Ticket {
        Ticket(self.last_ticket.fetch_add(1, SeqCst) + 1)
    }

    /// Later than every ticket so far, and not later than any to come.
    pub(super) fn next_ticket(&self) -> Ticket {
        Ticket(self.last_ticket.load(SeqCst) + 1)
    }

    /// Runs `act` under the lock that every change of this key's entry takes.
    pub(super) fn lock<T>(&self, key: &Key, act: impl FnOnce(&mut Flight) -> T) -> T {
        let index = self.shard_of(key);
        let mut shard = self.shards[index].lock();
        let mut absent = None;
        let known = shard.get_mut(key);
        let (was_known, flight) =
            (known.is_some(), known.unwrap_or_else(|| absent.insert(Flight::default())));
        let output = act(flight);
        let wakers = std::mem::take(&mut flight.wakers);
        if was_known != (flight.members > 0) {
            match absent {
                Some(new) => shard.insert(key.clone(), new),
                None => shard.remove(key),
            };
            self.is_in_use[index].store(!shard.is_empty(), Relaxed);
        }
        drop(shard);
        wakers.into_iter().for_each(Waker::wake);
        output
    }

    /// Runs `act` while no entry can change.
    pub(super) fn lock_all<T>(&self, act: impl FnOnce() -> T) -> T {
        let _locks = self.shards.each_ref().map(Mutex::lock);
        act()
    }

    fn shard_of(&self, key: &Key) -> usize {
        self.hasher.hash_one(key) as usize % SHARDS
    }
}

impl Member {
    /// Says whether the caller runs inside a load.
    pub(crate) fn nested(mut self, is_nested: bool) -> Self {
        self.identity.is_nested = is_nested;
        self
    }

    pub(crate) fn overdue_at(&self) -> Moment {
        self.identity.overdue_at()
    }

    /// Notes that this leader queues for the load limit.
    pub(crate) fn throttle(&self, address: Address, now: Moment) {
        self.lock(|flight| flight.throttle(self.identity, address, now));
    }

    /// Leads or queues. `address` is called only if the caller may have to wait.
    pub(crate) fn join(&mut self, now: Moment, address: impl FnOnce() -> Address) -> Role {
        self.role = self.lock(|flight| flight.join(self.identity, now, address));
        self.role
    }

    /// Leads beside any others.
    pub(crate) fn lead_concurrently(&mut self, now: Moment) -> Role {
        self.role = self.lock(|flight| flight.lead(self.identity, Role::ConcurrentLeader, now));
        self.role
    }

    /// Gives up the lead and joins again, so that the caller with the most time left gets it.
    pub(crate) fn rejoin(&mut self, now: Moment, address: impl FnOnce() -> Address) -> Role {
        self.role = self.lock(|flight| {
            flight.withdraw(self.identity.ticket);
            flight.join(self.identity, now, address)
        });
        self.role
    }

    /// Lets a leader claim and load, or else says until when it should wait for a signal.
    ///
    /// If it `will_claim`, it listens for the end of the lease from now on, so that a notice that
    /// overtakes the claim's reply is not missed.
    pub(crate) fn admit(
        &self,
        now: Moment,
        will_claim: bool,
        address: impl FnOnce() -> Address,
    ) -> Result<(), Moment> {
        self.lock(|flight| {
            let admitted = flight.admit(self.identity, self.role, now);
            if will_claim || admitted.is_err() {
                flight.add_watcher(self.identity.ticket, address());
            }
            admitted
        })
    }

    /// Lets a refresh start if no other load is running. If it `leads`, misses queue behind it.
    pub(crate) fn admit_refresh(&self, now: Moment, leads: bool) -> bool {
        self.lock(|flight| {
            let is_admitted = flight.admit_refresh(self.identity, now);
            if is_admitted && leads {
                flight.lead(self.identity, Role::Leader, now);
            }
            is_admitted
        })
    }

    /// Waits for `holder`'s lease until `until`. Returns `false` if it should load instead.
    pub(crate) fn watch(&self, holder: Token, until: Moment) -> bool {
        self.role == Role::Leader && self.lock(|flight| flight.watch(self.identity, holder, until))
    }

    /// Gives up any role, but keeps the caller's place in the order of arrival.
    pub(crate) fn withdraw(&self, now: Moment) {
        self.lock(|flight| {
            flight.withdraw(self.identity.ticket);
            flight.ensure_leader(|| now);
            flight.pass_throttled_leaders(now);
        });
    }

    pub(crate) fn begin_put(&self) {
        self.lock(|flight| flight.put = Some(self.identity.ticket));
    }

    pub(super) fn lock<T>(&self, act: impl FnOnce(&mut Flight) -> T) -> T {
        self.flights.lock(&self.key, act)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.lock(|flight| {
            flight.members -= 1;
            if flight.withdraw(self.identity.ticket) {
                flight.replace_leader(self.identity, self.exit, Moment::now());
            }
        });
    }
}
