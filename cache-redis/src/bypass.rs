//! Lets the caller of a lone read use an idle lane's connection itself.
//!
//! There is nothing to gather it with, and going through the lane's task both ways costs two
//! switches of task, and often one of thread. Whatever goes wrong is still left to that task.

use std::slice;
use std::sync::Arc;

use cache_core::writer::{Op, WriterError, background};
use tokio::time::{Instant, sleep};

use crate::gather::{self, Job, Outcome, SHORT_JOB_OPS};
use crate::lane::{Entrance, Session};

/// A lane has one at a time, so that concurrent reads still gather.
pub(crate) struct Bypass {
    entrance: Arc<Entrance>,
    session: Session,
}

impl Bypass {
    /// Only reads get one, because its caller may drop it halfway.
    pub(crate) fn take(entrance: &Arc<Entrance>, ops: &[Op]) -> Option<Self> {
        let is_read = |op| matches!(op, &Op::Read(_) | &Op::ReadStamp(_));
        if ops.len() > SHORT_JOB_OPS || !ops.iter().all(is_read) {
            return None;
        }
        let mut bypassed = entrance.lane.bypassed.try_lock().filter(|sent| sent.is_none())?;
        let session = entrance.lane.idle_session()?;
        *bypassed = Some(Instant::now());
        Some(Self { entrance: entrance.clone(), session })
    }

    pub(crate) async fn read(mut self, job: Job) -> Outcome {
        let link = &self.entrance.lane.link;
        let Session { connection, sharding, generation, .. } = &mut self.session;
        let is_current = || *link.generation.borrow() == *generation;
        if is_current() {
            tokio::select! {
                biased;
                outcomes = gather::exchange(link, connection, *sharding, slice::from_ref(&job)) => {
                    // What a deposed primary says may be stale.
                    if let Ok(mut outcomes) = outcomes && is_current() {
                        return outcomes.swap_remove(0);
                    }
                }
                verdict = escalate(&self.entrance, &job) => verdict?,
            }
        }
        self.entrance.submit(job).await
    }
}

/// When the read is overdue, has the lane's watchdog find out why.
///
/// It follows each op with one that goes to the same node and cannot return a record, so a large
/// value on a slow link is not sent twice. If those are answered first, the lane has moved to
/// another connection.
async fn escalate(entrance: &Entrance, job: &Job) -> Result<(), WriterError> {
    let overdue = {
        // The caller's runtime may end first, and its timers then panic.
        let _runtime = background().enter();
        sleep(entrance.lane.link.options.timeout / 2)
    };
    overdue.await;
    let followers = job.ops.iter().map(|op| Op::ReadStamp(op.key().clone()));
    entrance.submit(Job::new(followers.collect())).await.map(drop)
}

impl Drop for Bypass {
    fn drop(&mut self) {
        *self.entrance.lane.bypassed.lock() = None;
    }
}
