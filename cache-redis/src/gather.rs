//! Sends the ops of many concurrent callers as one pipeline.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cache_core::writer::{Op, Reply, WriterError};
use foldhash::HashMap;
use redis::{Pipeline, RedisResult, ServerErrorKind, Value};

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
}

/// Which op of which job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    job: usize,
    op: usize,
}

/// An op that is not sent, because it takes the reply to an equal one.
struct Echo {
    place: Place,
    source: Place,
}

/// What Redis said to some jobs.
struct Answers {
    /// For each job. An op that was refused has [`Reply::Missing`].
    replies: Vec<Vec<Reply>>,
    refusals: BTreeMap<Place, Refusal>,
}

pub(crate) type Outcome = Result<Vec<Reply>, WriterError>;
/// One for each job.
pub(crate) type Outcomes = Vec<Outcome>;

impl Job {
    pub(crate) fn new(ops: Vec<Op>) -> Self {
        Self { ops, queued: Instant::now() }
    }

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
    jobs: &[impl Borrow<Job>],
) -> RedisResult<Outcomes> {
    let (mut requests, echoes) = distinct_requests(link, jobs);
    requests.sort_by_key(|request| Team::of(request.op));
    let are_mates = |a: &Request<'_>, b: &Request<'_>| {
        Team::of(a.op).is_some_and(|team| Team::of(b.op) == Some(team))
    };
    let mut commands = Vec::with_capacity(requests.len());
    for team in requests.chunk_by(are_mates) {
        commands.extend(team.chunks(sharding.keys_per_script()));
    }
    let answered = send(link, connection, &commands).await?;

    let now = link.clock.millis_at(Instant::now());
    let mut answers = Answers::new(jobs);
    for (requests, answer) in commands.into_iter().zip(answered) {
        protocol::take_answer(requests, answer, now, |place, reply| answers.set(place, reply));
    }
    echoes.into_iter().for_each(|Echo { place, source }| answers.set(place, answers.get(source)));
    Ok(answers.into_outcomes(link))
}

fn distinct_requests<'a>(
    link: &Link,
    jobs: &'a [impl Borrow<Job>],
) -> (Vec<Request<'a>>, Vec<Echo>) {
    let mut requests = Vec::with_capacity(jobs.iter().map(|job| job.borrow().ops.len()).sum());
    let (mut shared, mut echoes) = (HashMap::default(), Vec::new());
    for (job, Job { ops, queued }) in jobs.iter().map(Borrow::borrow).enumerate() {
        let queued = link.clock.millis_at(*queued);
        for (index, op) in ops.iter().enumerate() {
            let place = Place { job, op: index };
            let is_worth_it =
                jobs.len() > 1 && (ops.len() <= SHORT_JOB_OPS || !matches!(op, Op::Read(_)));
            let source = if is_worth_it && is_shared(op) {
                *shared.entry(op).or_insert(place)
            } else {
                place
            };
            if source == place {
                requests.push(Request { op, queued, place });
            } else {
                echoes.push(Echo { place, source });
            }
        }
    }
    (requests, echoes)
}

/// One answer for each command.
async fn send(
    link: &Link,
    connection: &mut Connection,
    commands: &[&[Request<'_>]],
) -> RedisResult<Vec<Value>> {
    let pipeline = |commands: &[&[Request<'_>]], naming| {
        let mut pipeline = Pipeline::with_capacity(commands.len());
        for requests in commands {
            pipeline.add_command(protocol::command(requests, &link.channel, naming));
        }
        pipeline
    };
    let mut answers = connection.send(&pipeline(commands, Naming::ByHash)).await?;
    // An answer that is lacking then counts as an unexpected one.
    answers.resize(commands.len(), Value::Okay);
    let unloaded: Vec<_> =
        (0..answers.len()).filter(|&index| lacks_script(&answers[index])).collect();
    if !unloaded.is_empty() {
        let again = Vec::from_iter(unloaded.iter().map(|&index| commands[index]));
        let again = connection.send(&pipeline(&again, Naming::BySource)).await?;
        unloaded.into_iter().zip(again).for_each(|(index, answer)| answers[index] = answer);
    }
    Ok(answers)
}

fn lacks_script(answer: &Value) -> bool {
    matches!(answer, Value::ServerError(error) if error.kind() == Some(ServerErrorKind::NoScript))
}

impl Answers {
    fn new(jobs: &[impl Borrow<Job>]) -> Self {
        let blanks = |job: &Job| job.ops.iter().map(|_| Reply::Missing).collect();
        Self {
            replies: jobs.iter().map(Borrow::borrow).map(blanks).collect(),
            refusals: BTreeMap::new(),
        }
    }

    #[inline]
    fn set(&mut self, place: Place, reply: Result<Reply, Refusal>) {
        match reply {
            Ok(reply) => self.replies[place.job][place.op] = reply,
            Err(refusal) => _ = self.refusals.insert(place, refusal),
        }
    }

    fn get(&self, place: Place) -> Result<Reply, Refusal> {
        let refusal = self.refusals.get(&place).cloned();
        refusal.map_or_else(|| Ok(self.replies[place.job][place.op].clone()), Err)
    }

    fn into_outcomes(self, link: &Link) -> Outcomes {
        let mut outcomes: Outcomes = self.replies.into_iter().map(Ok).collect();
        for (place, refusal) in self.refusals {
            if outcomes[place.job].is_ok() {
                outcomes[place.job] = Err(link.refused(refusal));
            }
        }
        outcomes
    }
}
