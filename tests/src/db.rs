use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::until;

/// A source whose rows are version numbers. It counts its reads, and holds them when told to.
///
/// Every row starts at version 1, except [`Db::ABSENT`].
#[derive(Debug, Clone, Default)]
pub struct Db(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    writes: HashMap<u64, u64>,
    reads: Vec<Vec<u64>>,
    holds: HashMap<u64, VecDeque<watch::Receiver<()>>>,
    delay: Duration,
    is_failing: bool,
    running: usize,
    most_running: usize,
}

/// A failed read, with its number among all reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DbError(pub usize);

/// Holds one read after it has seen its rows, until this is dropped.
#[derive(Debug)]
pub struct Hold {
    db: Db,
    id: u64,
    place: watch::Sender<()>,
}

struct Running<'a>(&'a Db);

impl Db {
    /// The id that has no row.
    pub const ABSENT: u64 = 404;

    /// Reads one row.
    pub async fn read(&self, id: u64) -> Result<Option<u64>, DbError> {
        Ok(self.read_many(&[id]).await?.remove(&id))
    }

    /// Reads several rows in one query.
    pub async fn read_many(&self, ids: &[u64]) -> Result<HashMap<u64, u64>, DbError> {
        let (rows, number, hold, delay) = {
            let state = &mut *self.0.lock();
            state.reads.push(ids.to_vec());
            state.running += 1;
            state.most_running = state.most_running.max(state.running);
            let present = ids.iter().filter(|&&id| id != Self::ABSENT);
            let rows = present.map(|id| (*id, 1 + state.writes.get(id).unwrap_or(&0))).collect();
            let hold = ids.iter().find_map(|id| state.holds.get_mut(id)?.pop_front());
            (rows, state.reads.len(), hold, state.delay)
        };
        let _running = Running(self);
        if let Some(mut hold) = hold {
            let _ = hold.changed().await;
        }
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if self.0.lock().is_failing { Err(DbError(number)) } else { Ok(rows) }
    }

    /// Commits the next version of a row, and returns it.
    pub fn write(&self, id: u64) -> u64 {
        let state = &mut *self.0.lock();
        let writes = state.writes.entry(id).or_default();
        *writes += 1;
        1 + *writes
    }

    /// Holds the next read of `id` that is not held yet.
    pub fn hold(&self, id: u64) -> Hold {
        let (place, held) = watch::channel(());
        self.0.lock().holds.entry(id).or_default().push_back(held);
        Hold { db: self.clone(), id, place }
    }

    /// Makes every read take this long.
    pub fn set_delay(&self, delay: Duration) {
        self.0.lock().delay = delay;
    }

    /// Makes reads fail when they end, or succeed again.
    pub fn set_failing(&self, is_failing: bool) {
        self.0.lock().is_failing = is_failing;
    }

    /// The number of reads begun.
    pub fn loads(&self) -> usize {
        self.0.lock().reads.len()
    }

    /// The ids of each read.
    pub fn reads(&self) -> Vec<Vec<u64>> {
        self.0.lock().reads.clone()
    }

    /// The most reads that ran at once.
    pub fn most_running(&self) -> usize {
        self.0.lock().most_running
    }
}

impl Hold {
    /// Waits until a read is being held.
    pub async fn reached(&self) {
        let ours = self.place.subscribe();
        let is_queued =
            || self.db.0.lock().holds[&self.id].iter().any(|held| held.same_channel(&ours));
        until(async || !is_queued()).await;
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.0.lock().running -= 1;
    }
}

impl std::fmt::Display for DbError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "read {} failed", self.0)
    }
}

impl std::error::Error for DbError {}
