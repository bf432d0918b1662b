//! Sends the ops of many concurrent callers as one pipeline.

use std::time::{Duration, Instant};

use cache_core::writer::{Op, Reply, WriterError};
use foldhash::HashMap;
use redis::{Pipeline, RedisResult, ServerErrorKind, Value};
use tokio::sync::oneshot;

use crate::connection::Connection;
use crate::faults::Refusal;
use crate::link::Link;
use crate::protocol;
use crate::scripts::Naming;

/// Reads are compared across jobs only up to this length. A longer job has merged its own.
const SHORT_JOB_OPS: usize = 8;

/// One call of `execute`.
pub(crate) struct Job {
    pub(crate) ops: Vec<Op>,
    pub(crate) queued: Instant,
    pub(crate) replies: oneshot::Sender<Result<Vec<Reply>, WriterError>>,
}

/// What Redis said to some jobs.
pub(crate) struct Answers {
    /// One for each command.
    replies: Vec<Result<Reply, Refusal>>,
    /// The command of each op of each job.
    commands: Vec<usize>,
}

impl Job {
    /// The time that sheer size may cost a healthy server: 10 MB or 10,000 ops a second.
    pub(crate) fn allowance(&self) -> Duration {
        let bytes = self.ops.iter().map(|op| match op {
            Op::Fill { bytes, .. } | Op::Put { bytes, .. } => bytes.len(),
            _ => 0,
        });
        Duration::from_nanos(100 * bytes.sum::<usize>() as u64 + 100_000 * self.ops.len() as u64)
    }
}

/// Callers share equal ops of these kinds. That is safe, because it is sent after each of them asked.
fn is_shared(op: &Op) -> bool {
    matches!(op, Op::Read(_) | Op::ReadStamp(_) | Op::HoldStamp { .. })
}

pub(crate) async fn exchange(
    link: &Link,
    connection: &mut Connection,
    jobs: &[Job],
) -> RedisResult<Answers> {
    let total = jobs.iter().map(|job| job.ops.len()).sum();
    let (mut distinct, mut commands) = (Vec::with_capacity(total), Vec::with_capacity(total));
    let mut shared = HashMap::default();
    for job in jobs {
        let queued = link.clock.millis_at(job.queued);
        for op in &job.ops {
            let next = distinct.len();
            let is_worth_it =
                jobs.len() > 1 && (job.ops.len() <= SHORT_JOB_OPS || !matches!(op, Op::Read(_)));
            let command =
                if is_worth_it && is_shared(op) { *shared.entry(op).or_insert(next) } else { next };
            if command == next {
                distinct.push((op, queued));
            }
            commands.push(command);
        }
    }

    let pipeline = |ops: &mut dyn ExactSizeIterator<Item = &(&Op, u64)>, naming| {
        let mut pipeline = Pipeline::with_capacity(ops.len());
        for (op, queued) in ops {
            pipeline.add_command(protocol::command(op, *queued, &link.channel, naming));
        }
        pipeline
    };
    let first = pipeline(&mut distinct.iter(), Naming::ByHash);
    let mut answers = connection.send(&first).await?;
    let unloaded: Vec<_> =
        (0..answers.len()).filter(|&index| lacks_script(&answers[index])).collect();
    if !unloaded.is_empty() {
        let again = pipeline(&mut unloaded.iter().map(|&index| &distinct[index]), Naming::BySource);
        for (index, answer) in unloaded.into_iter().zip(connection.send(&again).await?) {
            answers[index] = answer;
        }
    }

    let now = link.clock.millis_at(Instant::now());
    answers.resize(distinct.len(), Value::Okay);
    let replies =
        distinct.iter().zip(answers).map(|((op, _), answer)| protocol::reply(op, answer, now));
    Ok(Answers { replies: replies.collect(), commands })
}

fn lacks_script(answer: &Value) -> bool {
    matches!(answer, Value::ServerError(error) if error.kind() == Some(ServerErrorKind::NoScript))
}

impl Answers {
    pub(crate) fn deliver(mut self, link: &Link, jobs: Vec<Job>) {
        let mut users = vec![0u32; self.replies.len()];
        self.commands.iter().for_each(|&command| users[command] += 1);
        let mut rest = &self.commands[..];
        for job in jobs {
            let commands = rest.split_off(..job.ops.len()).expect("each op has a command");
            let mut replies = Vec::with_capacity(commands.len());
            let taken = commands.iter().try_for_each(|&command| {
                users[command] -= 1;
                let reply = &mut self.replies[command];
                let reply = if users[command] > 0 {
                    reply.clone()
                } else {
                    std::mem::replace(reply, Ok(Reply::Missing))
                };
                reply.map(|reply| replies.push(reply))
            });
            let _ =
                job.replies.send(taken.map(|()| replies).map_err(|refusal| link.refused(refusal)));
        }
    }
}
