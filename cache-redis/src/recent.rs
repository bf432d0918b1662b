//! The evictions that a server has confirmed last. Its replicas may not have them yet.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cache_core::writer::Op;

/// How far a replica may be behind. It counts back from the server's last sign of life and not from
/// now, because a failover can come long after the crash.
const WINDOW: Duration = Duration::from_secs(10);
const MOST_KEYS: usize = 100_000;

#[derive(Debug, Default)]
pub(crate) struct Recent(VecDeque<(Instant, Bytes)>);

impl Recent {
    /// The keys to delete again if `op` is lost.
    pub(crate) fn evicted_by(op: &Op) -> &[Bytes] {
        match op {
            Op::Delete(_) | Op::Put { .. } | Op::Replace { .. } => std::slice::from_ref(op.key()),
            Op::AppendLog { stamps, .. } => stamps,
            _ => &[],
        }
    }

    pub(crate) fn add<'a>(&mut self, keys: impl Iterator<Item = &'a Bytes>) {
        let now = Instant::now();
        self.0.extend(keys.map(|key| (now, key.clone())));
        self.expire(now);
    }

    /// The server was still there at `alive`.
    pub(crate) fn expire(&mut self, alive: Instant) {
        let too_old = self.0.partition_point(|&(at, _)| alive > at + WINDOW);
        self.0.drain(..too_old.max(self.0.len().saturating_sub(MOST_KEYS)));
    }

    pub(crate) fn take(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.0).into_iter().map(|(_, key)| key).collect()
    }
}
