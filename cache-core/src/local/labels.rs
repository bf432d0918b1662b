//! Tags and groups within the process. Evicting one is O(1), and one that no entry has is gone.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::clock::{AtomicMoment, Moment, Nanos};
use crate::expiry::GroupTerm;
use crate::key::{Label, LabelKind};

/// A labelled load that more evictions than this overtake is not kept.
const REMEMBERED_EVICTIONS: usize = 65_536;

#[derive(Debug, Default)]
pub(crate) struct LabelBoard {
    state: Mutex<State>,
    /// The number of evictions so far. It changes only under the lock.
    evictions: AtomicU64,
}

#[derive(Debug, Default)]
struct State {
    cells: HashMap<Label, Weak<Cell>>,
    /// Hashes of the latest evicted labels, because a load learns some of its own only at its end.
    recent: VecDeque<u64>,
}

/// What the entries with one label share.
#[derive(Debug)]
pub(super) struct Cell {
    label: Label,
    board: Arc<LabelBoard>,
    is_evicted: AtomicBool,
    /// A group's deadline and lifetime.
    term: Option<(AtomicMoment, Nanos)>,
}

impl LabelBoard {
    pub(super) fn evictions(&self) -> u64 {
        self.evictions.load(SeqCst)
    }

    /// The cells for `labels`, unless one was evicted after the count stood at `since`.
    pub(super) fn attach(
        self: &Arc<Self>,
        labels: &[Label],
        since: u64,
        group_lifetime: impl Fn() -> Nanos,
    ) -> Option<Box<[Arc<Cell>]>> {
        if labels.is_empty() {
            return Some(Box::default());
        }
        // Dropping a cell takes the lock, so these outlive the guard.
        let (mut cells, mut ended) = (Vec::new(), Vec::new());
        let mut state = self.state.lock();
        let missed = (self.evictions() - since) as usize;
        let hasher = state.cells.hasher();
        let hashes: foldhash::HashSet<_> = labels.iter().map(|l| hasher.hash_one(l)).collect();
        let first_missed = state.recent.len().checked_sub(missed)?;
        if state.recent.range(first_missed..).any(|evicted| hashes.contains(evicted)) {
            return None;
        }
        let now = Moment::now();
        for label in labels {
            match state.cells.get(label).and_then(Weak::upgrade) {
                Some(cell) if !cell.has_ended(now) => cells.push(cell),
                expired => {
                    ended.extend(expired.inspect(|cell| cell.is_evicted.store(true, SeqCst)));
                    let lifetime = (label.kind == LabelKind::Group).then(&group_lifetime);
                    let cell = Arc::new(Cell {
                        label: label.clone(),
                        board: self.clone(),
                        is_evicted: AtomicBool::new(false),
                        term: lifetime
                            .map(|lifetime| (AtomicMoment::new(now + lifetime), lifetime)),
                    });
                    state.cells.insert(label.clone(), Arc::downgrade(&cell));
                    cells.push(cell);
                }
            }
        }
        Some(cells.into())
    }

    pub(crate) fn evict(&self, label: &Label) {
        let mut state = self.state.lock();
        let hash = state.cells.hasher().hash_one(label);
        if state.recent.len() == REMEMBERED_EVICTIONS {
            state.recent.pop_front();
        }
        state.recent.push_back(hash);
        self.evictions.fetch_add(1, SeqCst);
        let cell = state.cells.remove(label).and_then(|cell| cell.upgrade());
        if let Some(cell) = &cell {
            cell.is_evicted.store(true, SeqCst);
        }
        drop(state);
    }

    /// Restarts a group's lifetime. Returns whether the group was alive.
    pub(crate) fn extend(&self, group: &Label) -> bool {
        let cell = self.state.lock().cells.get(group).and_then(Weak::upgrade);
        let now = Moment::now();
        let term = cell.as_ref().filter(|cell| !cell.has_ended(now)).and_then(|c| c.term.as_ref());
        term.inspect(|(deadline, lifetime)| deadline.set(now + *lifetime)).is_some()
    }
}

impl Cell {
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

impl Drop for Cell {
    fn drop(&mut self) {
        let cells = &mut self.board.state.lock().cells;
        if cells.get(&self.label).is_some_and(|listed| listed.strong_count() == 0) {
            cells.remove(&self.label);
        }
    }
}
