//! Wakes many tasks at the price of one.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use parking_lot::Mutex;

struct Burst<F>(Mutex<Option<F>>);

/// Runs `wake_many` when this thread would next wake a task that has yielded.
///
/// A running task that wakes others rouses an idle worker for each of them. That worker may run the
/// one task and sleep again before the next comes, which costs more than the task itself. Tasks
/// that have yielded are woken between polls, where Tokio rouses a worker once for them all.
pub(crate) fn between_polls(wake_many: impl FnOnce() + Send + 'static) {
    let waker = Waker::from(Arc::new(Burst(Mutex::new(Some(wake_many)))));
    let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
}

impl<F: FnOnce()> Wake for Burst<F> {
    fn wake(self: Arc<Self>) {
        let wake_many = self.0.lock().take();
        wake_many.into_iter().for_each(|wake_many| wake_many());
    }
}
