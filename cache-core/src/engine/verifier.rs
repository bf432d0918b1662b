//! Keeps the differences that `verify` finds in order, and records those that stay unexplained.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

/// A wrong entry that is passed over for this is found again by a later hit.
const MOST_SUSPICIONS: usize = 1000;

/// A function whose cached answers `verify` has found to be wrong.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The name of the cache.
    pub cache: String,
    /// The path of the function. `None` for a handle.
    pub function: Option<String>,
    /// How many of its entries were wrong.
    pub entries: u64,
    /// How old the latest of them was.
    pub age: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Verifier {
    suspicions: watch::Sender<Suspicions>,
    found: Mutex<BTreeMap<(String, Option<String>), Mismatch>>,
}

#[derive(Debug, Default)]
struct Suspicions {
    /// The numbers of those that are still to be judged.
    open: BTreeSet<u64>,
    last_number: u64,
}

/// A difference that is still to be judged, until this is dropped.
pub(super) struct Suspicion {
    verifier: Arc<Verifier>,
    number: u64,
}

impl Verifier {
    /// `None` if there are too many.
    pub(super) fn suspect(self: &Arc<Self>) -> Option<Suspicion> {
        let mut number = None;
        self.suspicions.send_if_modified(|Suspicions { open, last_number }| {
            *last_number += 1;
            number = (open.len() < MOST_SUSPICIONS).then_some(*last_number);
            open.extend(number);
            // Waiters care only for those that end.
            false
        });
        Some(Suspicion { verifier: self.clone(), number: number? })
    }

    pub(super) fn record(&self, cache: &str, function: Option<&str>, age: Duration) {
        let (cache, function) = (cache.to_owned(), function.map(str::to_owned));
        let mut found = self.found.lock();
        let new = Mismatch { cache: cache.clone(), function: function.clone(), entries: 0, age };
        let known = found.entry((cache, function)).or_insert(new);
        (known.entries, known.age) = (known.entries + 1, age);
    }

    /// Waits until every difference so far has been judged.
    pub(crate) async fn mismatches(&self) -> Vec<Mismatch> {
        let last = self.suspicions.borrow().last_number;
        self.judged_before(last + 1).await;
        self.found.lock().values().cloned().collect()
    }

    async fn judged_before(&self, number: u64) {
        let are_judged = |all: &Suspicions| all.open.first().is_none_or(|&first| first >= number);
        drop(self.suspicions.subscribe().wait_for(are_judged).await);
    }
}

impl Suspicion {
    /// An inner call's difference comes first, and its repair then explains the outer one's.
    pub(super) async fn turn(&self) {
        self.verifier.judged_before(self.number).await;
    }
}

impl Drop for Suspicion {
    fn drop(&mut self) {
        self.verifier.suspicions.send_modify(|all| _ = all.open.remove(&self.number));
    }
}
