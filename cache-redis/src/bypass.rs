//! Lets the caller of a lone read use an idle lane's connection itself.
//!
//! There is nothing to gather it with, and going through the lane's task both ways costs two
//! switches of task, and often one of thread. Whatever goes wrong is still left to that task.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, slice};

use cache_core::writer::{Op, background};
use tokio::time::{Sleep, sleep};

use crate::gather::{Job, Outcome};
use crate::lane::Entrance;
use crate::session::Session;

/// A longer read gains next to nothing, and would be dear to [`follow`].
const MOST_OPS: usize = 256;

/// The right to bypass a lane. There is one, so that concurrent reads still gather.
///
/// Its holders share an alarm that is moved only when it rings, so most never touch the timer.
pub(crate) struct Permit(Pin<Box<Sleep>>);

struct Bypass {
    /// Given back on drop.
    permit: Option<Permit>,
    entrance: Arc<Entrance>,
    /// It has no ops once it is answered, or is the lane's.
    job: Job,
}

/// Gives the job back unless it is a lone read. A write never is, as its caller may stop halfway.
pub(crate) fn read(
    entrance: &Arc<Entrance>,
    job: Job,
) -> Result<impl Future<Output = Outcome> + use<>, Job> {
    let is_read = |op| matches!(op, &Op::Read(_) | &Op::ReadStamp(_));
    if job.ops.len() <= MOST_OPS
        && job.ops.iter().all(is_read)
        && let Some(session) = entrance.lane.idle_session()
        && let permit @ Some(_) = entrance.permit.lock().take()
    {
        Ok(Bypass { permit, entrance: entrance.clone(), job }.run(session))
    } else {
        Err(job)
    }
}

impl Permit {
    pub(crate) fn new() -> Self {
        // A caller's runtime may end first, and its timers then panic.
        let _runtime = background().enter();
        Self(Box::pin(sleep(Duration::ZERO)))
    }
}

impl Bypass {
    async fn run(mut self, mut session: Session) -> Outcome {
        let link = &self.entrance.lane.link;
        let overdue = async {
            let patience = link.options.timeout / 2;
            if let Some(Permit(alarm)) = &mut self.permit {
                ring_at(alarm.as_mut(), self.job.queued + patience).await;
            }
            follow(&self.entrance, &self.job, patience).await
        };
        let outcome = tokio::select! {
            biased;
            outcomes = session.exchange(link, slice::from_ref(&self.job)) => {
                outcomes.and_then(Result::ok).and_then(|mut outcomes| outcomes.pop())
            }
            // If the followers are answered first, the lane has moved to another connection.
            followed = overdue => followed.err().map(Err),
        };
        let ops = mem::take(&mut self.job.ops);
        if let Some(outcome) = outcome {
            return outcome;
        }
        let answered = self.entrance.submit(Job::new(ops), Duration::ZERO);
        // A queue that closed just now lets go of the job only when its last entrance is gone.
        drop(self);
        answered.await
    }
}

async fn ring_at(mut alarm: Pin<&mut Sleep>, due: Instant) {
    alarm.as_mut().await;
    while Instant::now() < due {
        alarm.as_mut().reset(due.into());
        alarm.as_mut().await;
    }
}

/// Puts a read under the lane's watchdog, by queueing an op behind each of its own.
///
/// These go to the same nodes and cannot return a record, so a large value on a slow link is not
/// sent twice.
fn follow(
    entrance: &Entrance,
    job: &Job,
    silence: Duration,
) -> impl Future<Output = Outcome> + use<> {
    let followers = job.ops.iter().map(|op| Op::ReadStamp(op.key().clone()));
    entrance.submit(Job::new(followers.collect()), silence)
}

impl Drop for Bypass {
    fn drop(&mut self) {
        // Or callers who give up early would never let the breaker open.
        if !self.job.ops.is_empty() {
            drop(follow(&self.entrance, &self.job, Duration::ZERO));
        }
        *self.entrance.permit.lock() = self.permit.take();
    }
}
