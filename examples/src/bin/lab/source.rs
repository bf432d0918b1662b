use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) const LOAD_TIME: Duration = Duration::from_millis(100);

/// A simulated database that never slows down, which flatters the weaker defences.
#[derive(Debug, Default)]
pub(crate) struct Source {
    loads: Mutex<Vec<Instant>>,
}

impl Source {
    pub(crate) async fn load(&self, key: u64) -> u64 {
        self.loads.lock().push(Instant::now());
        tokio::time::sleep(LOAD_TIME).await;
        key
    }

    /// When each load since the last call began, in order.
    pub(crate) fn take_loads(&self) -> Vec<Instant> {
        let mut loads = std::mem::take(&mut *self.loads.lock());
        loads.sort_unstable();
        loads
    }
}
