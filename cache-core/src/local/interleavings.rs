//! Runs the flight logic under `shuttle`, which picks the schedule and can replay a failure.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::atomic::AtomicU64;
use shuttle::{Runner, thread};

use super::*;
use crate::CacheConfig;
use crate::clock::Moment;
use crate::config::{Loaded, Policy};
use crate::entry::Entry;
use crate::expiry::Life;
use crate::key::{Key, Label, LabelKind};
use crate::value::typed;

#[derive(Debug, Default)]
pub(super) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(super) fn lock(&self) -> shuttle::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

const KEY: Key = Key::Number(1);

/// One entry in front of a versioned source.
struct World {
    policy: Policy,
    board: Arc<LabelBoard>,
    store: Store,
    source: AtomicU64,
    /// No call that starts now may get an older version.
    floor: AtomicU64,
    loads: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Succeeds,
    Fails,
    GivesUp,
}

fn tag() -> Label {
    Label::new(LabelKind::Tag, &"tag")
}

impl World {
    fn new() -> Arc<Self> {
        let policy = Policy::new(&CacheConfig::default(), &CacheConfig::default());
        let board = Arc::<LabelBoard>::default();
        let store = Store::new(&policy, board.clone());
        let [source, floor, loads] = [0; 3].map(AtomicU64::new);
        Arc::new(Self { policy, board, store, source, floor, loads })
    }

    fn entry(&self, version: u64) -> (Entry, Keep) {
        let load_time = Default::default();
        let loaded = Loaded { is_found: true, is_grouped: false, ttl_from: None, load_time };
        let life = Life::begin(self.policy.terms(loaded).unwrap(), Moment::now());
        let entry = Entry::new(version, Some(Arc::new(version)), life, [tag()]);
        (entry, self.store.keep(8, Moment::NEVER).unwrap())
    }

    fn call(&self, caller: Caller) {
        let floor = self.floor.load(SeqCst);
        if let Some(entry) = self.get(caller) {
            let version = *typed::<u64>(&entry.value.unwrap());
            assert!(version >= floor, "got version {version} after {floor} was written");
        }
    }

    fn get(&self, caller: Caller) -> Option<Entry> {
        let flights = &self.store.flights;
        let (inbox, ticket) = (Arc::<Inbox>::default(), flights.take_ticket());
        let waiter = || (ticket, Address { inbox: inbox.clone(), index: 0 });
        let seat = match flights.join(&KEY, self.policy.wait, waiter) {
            Joined::Seated(seat, _) => seat,
            Joined::Queued(_) => {
                let mut messages = if caller == Caller::GivesUp {
                    flights.withdraw(&KEY, ticket);
                    inbox.drain()
                } else {
                    // A lost wake-up ends here, and shuttle reports a deadlock.
                    shuttle::future::block_on(poll_fn(|cx| inbox.poll(cx)))
                };
                match messages.pop()?.1 {
                    Message::Served(entry, _) => return Some(entry),
                    Message::Seated(seat, _) => seat,
                    Message::Recheck => unreachable!("nobody watches"),
                }
            }
        };
        let found = self.store.find(&KEY, Moment::now());
        if found.is_some() || caller != Caller::Succeeds {
            let has_failed = found.is_none() && caller == Caller::Fails;
            flights.leave(&KEY, seat, if has_failed { Exit::Barren } else { Exit::Abandoned });
            return found;
        }
        let basis = Basis::NotEvictedSince(self.store.mark());
        self.loads.fetch_add(1, SeqCst);
        let (entry, keep) = self.entry(self.source.load(SeqCst));
        self.store.resolve(&KEY, seat, (&entry, Source::Load), basis, Some(keep), &self.policy);
        Some(entry)
    }

    fn write(&self, invalidate: impl FnOnce(u64)) {
        let version = self.source.fetch_add(1, SeqCst) + 1;
        invalidate(version);
        self.floor.fetch_max(version, SeqCst);
    }

    fn put(&self) {
        let begun = (self.store.flights.begin_put(&KEY), self.store.mark());
        self.write(|version| {
            let (entry, keep) = self.entry(version);
            self.store.end_put(&KEY, begun, &entry, keep, &self.policy);
        });
    }
}

fn explore(actors: &'static [fn(&World)], check: fn(&World)) {
    let run = move || {
        let world = World::new();
        let threads: Vec<_> = (actors.iter())
            .map(|actor| {
                let world = world.clone();
                thread::spawn(move || actor(&world))
            })
            .collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        check(&world);
    };
    Runner::new(RandomScheduler::new_from_seed(1, 1500), Default::default()).run(run);
    Runner::new(PctScheduler::new_from_seed(1, 4, 1500), Default::default()).run(run);
}

const READ: fn(&World) = |world| world.call(Caller::Succeeds);
const READ_TWICE: fn(&World) = |world| (0..2).for_each(|_| READ(world));
const FAIL: fn(&World) = |world| world.call(Caller::Fails);
const GIVE_UP: fn(&World) = |world| world.call(Caller::GivesUp);

#[test]
fn callers_share_one_load_though_some_give_up() {
    explore(&[READ, GIVE_UP, READ, GIVE_UP, READ], |world| {
        assert_eq!(world.loads.load(SeqCst), 1);
    });
}

#[test]
fn failures_strand_nobody() {
    explore(&[FAIL, READ, FAIL, GIVE_UP, READ], |world| {
        assert!((1..=2).contains(&world.loads.load(SeqCst)));
    });
}

#[test]
fn no_invalidation_is_undone() {
    explore(
        &[READ_TWICE, READ_TWICE, FAIL, |world| world.write(|_| world.store.evict(&KEY))],
        READ,
    );
    explore(&[READ_TWICE, READ_TWICE, |world| world.write(|_| world.store.clear())], READ);
    explore(&[READ_TWICE, READ_TWICE, |world| world.write(|_| world.board.evict(&tag()))], READ);
}

#[test]
fn overlapping_puts_never_leave_the_older_value() {
    explore(&[World::put, World::put, READ_TWICE], READ);
}
