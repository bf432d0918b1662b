//! Sends the ops of many concurrent callers as one pipeline.

use std::time::{Duration, Instant};

use cache_core::writer::{Op, Reply, WriterError};
use foldhash::HashMap;
use redis::{Pipeline, RedisResult, ServerErrorKind, Value};
use tokio::sync::oneshot;

use crate::connection::Connection;
use crate::faults::Refusal;
use crate::link::Link;
use crate::protocol::{self, Request, Team};
use crate::scripts::Naming;
use crate::sharding::Sharding;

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
    /// One for each request.
    replies: Vec<Result<Reply, Refusal>>,
    /// Where each op of each job has its reply.
    places: Vec<usize>,
}

impl Job {
    /// The time that sheer size may cost a healthy server: 10 MB or 10,000 ops a second.
    pub(crate) fn allowance(&self) -> Duration {
        let bytes = self.ops.iter().map(protocol::payload_bytes);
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
    sharding: Sharding,
    jobs: &[Job],
) -> RedisResult<Answers> {
    let (mut requests, places) = distinct_requests(link, jobs);
    requests.sort_by_key(|request| Team::of(request.op));
    let are_mates = |a: &Request<'_>, b: &Request<'_>| {
        Team::of(a.op).is_some_and(|team| Team::of(b.op) == Some(team))
    };
    let mut commands = Vec::with_capacity(requests.len());
    for team in requests.chunk_by(are_mates) {
        commands.extend(team.chunks(sharding.keys_per_script()));
    }

    let pipeline = |commands: &[&[Request<'_>]], naming| {
        let mut pipeline = Pipeline::with_capacity(commands.len());
        for requests in commands {
            pipeline.add_command(protocol::command(requests, &link.channel, naming));
        }
        pipeline
    };
    let mut answers = connection.send(&pipeline(&commands, Naming::ByHash)).await?;
    let unloaded: Vec<_> =
        (0..answers.len()).filter(|&index| lacks_script(&answers[index])).collect();
    if !unloaded.is_empty() {
        let again = Vec::from_iter(unloaded.iter().map(|&index| commands[index]));
        let again = connection.send(&pipeline(&again, Naming::BySource)).await?;
        unloaded.into_iter().zip(again).for_each(|(index, answer)| answers[index] = answer);
    }

    let now = link.clock.millis_at(Instant::now());
    let mut replies = vec![Err(Refusal::Unexpected); requests.len()];
    for (requests, answer) in commands.into_iter().zip(answers) {
        protocol::take_answer(requests, answer, now, &mut replies);
    }
    Ok(Answers { replies, places })
}

/// The requests for `jobs`, and the place of each op's request.
fn distinct_requests<'a>(link: &Link, jobs: &'a [Job]) -> (Vec<Request<'a>>, Vec<usize>) {
    let total = jobs.iter().map(|job| job.ops.len()).sum();
    let (mut requests, mut places) = (Vec::with_capacity(total), Vec::with_capacity(total));
    let mut shared = HashMap::default();
    for job in jobs {
        let queued = link.clock.millis_at(job.queued);
        for op in &job.ops {
            let next = requests.len();
            let is_worth_it =
                jobs.len() > 1 && (job.ops.len() <= SHORT_JOB_OPS || !matches!(op, Op::Read(_)));
            let place =
                if is_worth_it && is_shared(op) { *shared.entry(op).or_insert(next) } else { next };
            if place == next {
                requests.push(Request { op, queued, place });
            }
            places.push(place);
        }
    }
    (requests, places)
}

fn lacks_script(answer: &Value) -> bool {
    matches!(answer, Value::ServerError(error) if error.kind() == Some(ServerErrorKind::NoScript))
}

impl Answers {
    pub(crate) fn deliver(mut self, link: &Link, jobs: Vec<Job>) {
        let mut users = vec![0u32; self.replies.len()];
        self.places.iter().for_each(|&place| users[place] += 1);
        let mut rest = &self.places[..];
        for job in jobs {
            let places = rest.split_off(..job.ops.len()).expect("each op has a place");
            let mut replies = Vec::with_capacity(places.len());
            let taken = places.iter().try_for_each(|&place| {
                users[place] -= 1;
                let reply = &mut self.replies[place];
                let reply = if users[place] > 0 {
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
