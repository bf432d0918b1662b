//! Runs the flight logic under `shuttle`, which picks the schedule and can replay a failure.

use std::assert_matches;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::atomic::AtomicU64;
use shuttle::{Runner, thread};

use super::*;
use crate::clock::Moment;
use crate::config::{CacheConfig, Policy, ValueFacts};
use crate::format::{Basis, Entry, Expiry, Key, Label, LabelKind, typed};

const KEY: Key = Key::Number(1);

/// One entry in front of a versioned source.
struct World {
    policy: Policy,
    labels: Arc<LabelRegistry>,
    memory: Arc<Memory>,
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
        let policy = Policy::new(&CacheConfig::new(), &CacheConfig::new(), Default::default());
        let labels = Arc::<LabelRegistry>::default();
        let memory = Memory::new(&policy, labels.clone(), Default::default());
        let [source, floor, loads] = [0; 3].map(AtomicU64::new);
        Arc::new(Self { policy, labels, memory, source, floor, loads })
    }

    fn entry(&self, version: u64) -> (Entry, Keep) {
        let load_time = Default::default();
        let facts = ValueFacts { is_found: true, is_grouped: false, ttl_from: None, load_time };
        let expiry = Expiry::begin(self.policy.lifetimes(facts).unwrap(), Moment::now());
        let entry = Entry::new(
            version,
            Some(Arc::new(version)),
            expiry,
            Basis { labels: vec![tag()], ..Basis::default() },
            Default::default(),
        );
        (entry, self.memory.plan(8, Moment::NEVER).unwrap())
    }

    fn call(&self, caller: Caller) {
        let floor = self.floor.load(SeqCst);
        if let Some(entry) = self.get(caller) {
            let version = *typed::<u64>(&entry.value.unwrap());
            assert!(version >= floor, "got version {version} after {floor} was written");
        }
    }

    fn enter(&self) -> Member {
        self.memory.flights.enter(&KEY, self.policy.wait, Moment::now())
    }

    fn get(&self, caller: Caller) -> Option<Entry> {
        let (inbox, mut member) = (Arc::<Inbox>::default(), self.enter());
        let address = || Address { inbox: inbox.clone(), index: 0 };
        let mut role = member.join(Moment::now(), address);
        loop {
            let is_queued = matches!(role, Role::Queued(_));
            if !is_queued && let found @ Some(_) = self.memory.find(&KEY, Moment::now()) {
                return found;
            } else if !is_queued && member.admit(Moment::now(), false, address).is_ok() {
                break;
            } else if caller == Caller::GivesUp {
                return None;
            }
            // A lost wake-up ends here, and shuttle reports a deadlock.
            for (_, signal) in shuttle::future::block_on(poll_fn(|cx| inbox.poll(cx))) {
                if let Signal::Served(entry, _) = signal {
                    return Some(entry);
                }
            }
            role = match is_queued {
                true => member.join(Moment::now(), address),
                false => member.rejoin(Moment::now(), address),
            };
        }
        if caller != Caller::Succeeds {
            member.exit = if caller == Caller::Fails { Exit::Failed } else { Exit::Cancelled };
            return None;
        }
        let known = (Validity::UntilEvicted, self.memory.snapshot(Moment::now()));
        self.loads.fetch_add(1, SeqCst);
        let (entry, keep) = self.entry(self.source.load(SeqCst));
        self.memory.share(&member, (&entry, Source::Load), known, Some(keep), &self.policy);
        Some(entry)
    }

    fn write(&self, invalidate: impl FnOnce(u64)) {
        let version = self.source.fetch_add(1, SeqCst) + 1;
        invalidate(version);
        self.floor.fetch_max(version, SeqCst);
    }

    fn put(&self) {
        let member = self.enter();
        member.begin_put();
        let begun = (&member, self.memory.snapshot(Moment::now()));
        self.write(|version| {
            let (entry, keep) = self.entry(version);
            self.memory.end_put(begun, &entry, keep, &self.policy);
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
        &[READ_TWICE, READ_TWICE, FAIL, |world| world.write(|_| world.memory.evict(&KEY))],
        READ,
    );
    explore(&[READ_TWICE, READ_TWICE, |world| world.write(|_| world.memory.clear())], READ);
    explore(&[READ_TWICE, READ_TWICE, |world| world.write(|_| world.labels.evict(&tag()))], READ);
}

#[test]
fn overlapping_puts_never_leave_the_older_value() {
    explore(&[World::put, World::put, READ_TWICE], READ);
}

#[test]
fn callers_that_were_admitted_and_then_queue_do_not_count_as_loads() {
    Runner::new(RandomScheduler::new_from_seed(1, 1), Default::default()).run(|| {
        let world = World::new();
        let (inbox, now) = (Arc::<Inbox>::default(), Moment::now());
        let address = || Address { inbox: inbox.clone(), index: 0 };
        let [mut first, mut second, mut third] = [(); 3].map(|()| world.enter());
        for overtaken in [&mut first, &mut second] {
            assert_eq!(overtaken.join(now, address), Role::Leader);
            overtaken.admit(now, true, address).unwrap();
            world.memory.evict(&KEY);
        }
        assert_eq!(third.join(now, address), Role::Leader);
        // Their claims found a record, which was gone again when they read it.
        for overtaken in [&mut first, &mut second] {
            assert_matches!(overtaken.join(now, address), Role::Queued(_));
        }
        assert_eq!(third.admit(now, true, address), Ok(()));
    });
}
