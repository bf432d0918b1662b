//! Tags, groups and dependencies within the process. Evicting one is O(1), and one that no entry has is gone.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::clock::{AtomicMoment, Moment, Nanos};
use crate::format::{GroupTerm, Label, LabelKind};

/// A labelled load that more evictions than this overtake is not kept.
const REMEMBERED_EVICTIONS: usize = 65_536;

#[derive(Debug, Default)]
pub(crate) struct LabelRegistry {
    registered: Mutex<Registered>,
    /// The number of evictions so far. It changes only under the lock.
    evictions: AtomicU64,
    /// How many feeds cover each topic.
    covered: RwLock<HashMap<String, usize>>,
}

#[derive(Debug, Default)]
struct Registered {
    states: HashMap<Label, Weak<LabelState>>,
    /// Hashes of the latest evicted labels, because a load learns some of its own only at its end.
    recent: VecDeque<u64>,
}

/// What the entries with one label share.
#[derive(Debug)]
pub(super) struct LabelState {
    pub(super) label: Label,
    registry: Arc<LabelRegistry>,
    is_evicted: AtomicBool,
    /// A group's deadline and lifetime.
    term: Option<(AtomicMoment, Nanos)>,
}

impl LabelRegistry {
    pub(super) fn evictions(&self) -> u64 {
        self.evictions.load(SeqCst)
    }

    /// The states for `labels`, unless one was evicted after the count stood at `since`.
    pub(super) fn attach(
        self: &Arc<Self>,
        labels: &[Label],
        since: u64,
        group_lifetime: impl Fn() -> Nanos,
    ) -> Option<Box<[Arc<LabelState>]>> {
        if labels.is_empty() {
            return Some(Box::default());
        }
        // Dropping a state takes the lock, so these outlive the guard.
        let (mut states, mut ended) = (Vec::new(), Vec::new());
        let mut registered = self.registered.lock();
        let missed = (self.evictions() - since) as usize;
        let hasher = registered.states.hasher();
        let hashes: foldhash::HashSet<_> = labels.iter().map(|l| hasher.hash_one(l)).collect();
        let first_missed = registered.recent.len().checked_sub(missed)?;
        if registered.recent.range(first_missed..).any(|evicted| hashes.contains(evicted)) {
            return None;
        }
        let now = Moment::now();
        for label in labels {
            match registered.states.get(label).and_then(Weak::upgrade) {
                Some(state) if !state.has_ended(now) => states.push(state),
                expired => {
                    ended.extend(expired.inspect(|state| state.is_evicted.store(true, SeqCst)));
                    let lifetime = (label.kind == LabelKind::Group).then(&group_lifetime);
                    let state = Arc::new(LabelState {
                        label: label.clone(),
                        registry: self.clone(),
                        is_evicted: AtomicBool::new(false),
                        term: lifetime
                            .map(|lifetime| (AtomicMoment::new(now + lifetime), lifetime)),
                    });
                    registered.states.insert(label.clone(), Arc::downgrade(&state));
                    states.push(state);
                }
            }
        }
        Some(states.into())
    }

    pub(crate) fn evict(&self, label: &Label) {
        let mut registered = self.registered.lock();
        let hash = registered.states.hasher().hash_one(label);
        if registered.recent.len() == REMEMBERED_EVICTIONS {
            registered.recent.pop_front();
        }
        registered.recent.push_back(hash);
        let state = registered.states.remove(label).and_then(|state| state.upgrade());
        if let Some(state) = &state {
            state.is_evicted.store(true, SeqCst);
        }
        // Last, so that a load whose snapshot has this eviction cannot read an entry that it voids.
        self.evictions.fetch_add(1, SeqCst);
        drop(registered);
    }

    pub(crate) fn cover(&self, topic: &str) {
        *self.covered.write().entry(topic.to_owned()).or_default() += 1;
    }

    /// When the last feed goes, so do the process's entries of its topic.
    pub(crate) fn uncover(&self, topic: &str) {
        let mut covered = self.covered.write();
        if covered.get_mut(topic).is_some_and(|feeds| std::mem::replace(feeds, *feeds - 1) == 1) {
            covered.remove(topic);
            drop(covered);
            self.evict(&Label::new(LabelKind::Tag, &topic));
        }
    }

    pub(crate) fn first_uncovered<'a>(&self, labels: &'a [Label]) -> Option<&'a str> {
        labels
            .iter()
            .filter_map(Label::topic)
            .find(|&topic| !self.covered.read().contains_key(topic))
    }

    /// Restarts a group's lifetime. Returns whether the group was alive.
    pub(crate) fn extend(&self, group: &Label) -> bool {
        let state = self.registered.lock().states.get(group).and_then(Weak::upgrade);
        let now = Moment::now();
        let term =
            state.as_ref().filter(|state| !state.has_ended(now)).and_then(|c| c.term.as_ref());
        term.inspect(|(deadline, lifetime)| deadline.set(now + *lifetime)).is_some()
    }
}

impl LabelState {
    #[inline]
    pub(super) fn is_evicted(&self) -> bool {
        self.is_evicted.load(SeqCst)
    }

    pub(super) fn group_term(&self) -> Option<GroupTerm> {
        let (deadline, lifetime) = self.term.as_ref()?;
        Some(GroupTerm { deadline: deadline.get(), lifetime: *lifetime })
    }

    fn has_ended(&self, now: Moment) -> bool {
        self.group_term().is_some_and(|term| now >= term.deadline)
    }
}

impl Drop for LabelState {
    fn drop(&mut self) {
        let states = &mut self.registry.registered.lock().states;
        if states.get(&self.label).is_some_and(|listed| listed.strong_count() == 0) {
            states.remove(&self.label);
        }
    }
}
