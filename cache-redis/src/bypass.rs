//! Lets the caller of a lone read use an idle lane's connection itself.
//!
//! There is nothing to gather it with, and going through the lane's task both ways costs two
//! switches of task, and often one of thread. Whatever goes wrong is still left to that task.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{mem, slice};

use cache_core::writer::{Op, background};
use tokio::time::sleep;

use crate::gather::{Job, Outcome, SHORT_JOB_OPS};
use crate::lane::Entrance;
use crate::session::Session;

/// A lane has one at a time, so that concurrent reads still gather.
struct Bypass {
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
    if job.ops.len() <= SHORT_JOB_OPS
        && job.ops.iter().all(is_read)
        && let Some(session) = entrance.lane.idle_session()
        && !entrance.is_bypassed.swap(true, Relaxed)
    {
        Ok(Bypass { entrance: entrance.clone(), job }.run(session))
    } else {
        Err(job)
    }
}

impl Bypass {
    async fn run(mut self, mut session: Session) -> Outcome {
        let link = &self.entrance.lane.link;
        let overdue = async {
            let patience = link.options.timeout / 2;
            let alarm = {
                // The caller's runtime may end first, and its timers then panic.
                let _runtime = background().enter();
                sleep(patience)
            };
            alarm.await;
            self.follow(patience).await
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

    /// Puts the read under the lane's watchdog, by queueing an op behind each of its own.
    ///
    /// These go to the same nodes and cannot return a record, so a large value on a slow link is
    /// not sent twice.
    fn follow(&self, silence: Duration) -> impl Future<Output = Outcome> + use<> {
        let followers = self.job.ops.iter().map(|op| Op::ReadStamp(op.key().clone()));
        self.entrance.submit(Job::new(followers.collect()), silence)
    }
}

impl Drop for Bypass {
    fn drop(&mut self) {
        // Or callers who give up early would never let the breaker open.
        if !self.job.ops.is_empty() {
            drop(self.follow(Duration::ZERO));
        }
        self.entrance.is_bypassed.store(false, Relaxed);
    }
}
