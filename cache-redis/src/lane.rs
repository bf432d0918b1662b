//! A connection of one runtime, and the task that drives it.
//!
//! A connection dies with its runtime and stalls when that is blocked, so each runtime has its own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cache_core::writer::background;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use crate::burst;
use crate::connection::Connection;
use crate::faults::Outage;
use crate::gather::{self, Job, Outcomes};
use crate::link::Link;
use crate::sharding::Sharding;

/// While this many pipelines are unanswered, further jobs gather for the next.
const EAGER_PIPELINES: usize = 2;
/// This many ops are worth a pipeline at once, which keeps both sides of the connection busy.
const WORTHWHILE_OPS: usize = 40;
const MOST_JOBS: usize = 256;
/// Fewer callers than this are woken at once.
const BURST_JOBS: usize = 4;
/// A connection that is silent through this many probes of a healthy server is given up.
const MOST_PROBES: u32 = 16;

struct Lane {
    link: Arc<Link>,
    session: Mutex<Option<Session>>,
}

#[derive(Clone)]
struct Session {
    connection: Connection,
    sharding: Sharding,
    generation: u64,
    opened: Instant,
}

/// Tells a server that has stopped from a queue that is merely long.
///
/// After half the timeout without an answer it asks the server on another connection, and gives
/// that the other half.
struct Watchdog {
    last_progress: Instant,
    probe: Option<JoinHandle<Result<(), Outage>>>,
    probes: u32,
    /// For the size of what is in flight.
    allowance: Duration,
}

pub(crate) async fn drive(link: Arc<Link>, mut queue: mpsc::UnboundedReceiver<Job>) {
    let half_timeout = link.options.timeout / 2;
    let lane = Lane { link, session: Mutex::new(None) };
    let mut pipelines = FuturesUnordered::new();
    let mut watchdog = Watchdog {
        last_progress: Instant::now(),
        probe: None,
        probes: 0,
        allowance: Duration::ZERO,
    };
    // It is moved only when it rings, so a busy lane does not touch the timer.
    let mut alarm = pin!(sleep_until(watchdog.last_progress));
    let (mut jobs, mut is_open) = (Vec::<Job>::new(), true);
    while is_open || !jobs.is_empty() || !pipelines.is_empty() {
        let ops: usize = jobs.iter().map(|job| job.ops.len()).sum();
        if ops >= WORTHWHILE_OPS || ops > 0 && pipelines.len() < EAGER_PIPELINES {
            if pipelines.is_empty() {
                watchdog.restart();
            }
            let allowance = jobs.iter().map(Job::allowance).sum();
            watchdog.allowance += allowance;
            pipelines.push(lane.serve(std::mem::take(&mut jobs), allowance));
        }
        tokio::select! {
            biased;
            Some(allowance) = pipelines.next() => {
                watchdog.allowance -= allowance;
                watchdog.restart();
            }
            received = queue.recv_many(&mut jobs, MOST_JOBS), if is_open => is_open = received > 0,
            Some(verdict) = OptionFuture::from(watchdog.probe.as_mut()) => {
                watchdog.probe = None;
                match verdict.unwrap_or_else(|_| Err(Outage::no_answer())) {
                    Ok(()) if watchdog.probes < MOST_PROBES => {
                        watchdog.last_progress = Instant::now();
                        continue;
                    }
                    Ok(()) => tracing::warn!("a Redis connection went silent; opening another"),
                    Err(outage) => lane.link.open_breaker(&outage),
                }
                // Their callers get an error.
                pipelines.clear();
                watchdog.allowance = Duration::ZERO;
                *lane.session.lock().await = None;
            }
            () = &mut alarm, if !pipelines.is_empty() && watchdog.probe.is_none() => {
                let due = watchdog.last_progress + half_timeout + watchdog.allowance;
                if Instant::now() < due {
                    alarm.as_mut().reset(due.min(Instant::now() + half_timeout));
                } else {
                    let link = lane.link.clone();
                    let probe = async move { link.probe(half_timeout, None).await.map(drop) };
                    watchdog.probe = Some(background().spawn(probe));
                    watchdog.probes += 1;
                }
            }
        }
    }
}

impl Watchdog {
    fn restart(&mut self) {
        (self.last_progress, self.probe, self.probes) = (Instant::now(), None, 0);
    }
}

impl Lane {
    /// Answers the jobs, and gives `allowance` back.
    async fn serve(&self, jobs: Vec<Job>, allowance: Duration) -> Duration {
        let outcomes = self.exchange(&jobs).await;
        let outcomes = outcomes.unwrap_or_else(|outage| vec![Err(outage.into()); jobs.len()]);
        let is_burst = jobs.len() >= BURST_JOBS;
        let deliver = move || {
            jobs.into_iter().zip(outcomes).for_each(|(job, outcome)| _ = job.replies.send(outcome));
        };
        if is_burst {
            burst::between_polls(deliver);
        } else {
            deliver();
        }
        allowance
    }

    async fn exchange(&self, jobs: &[Job]) -> Result<Outcomes, Outage> {
        let attempts = async {
            let mut generation = self.link.generation.subscribe();
            let mut broken = None;
            // Every op is safe to send twice.
            loop {
                let mut session = self.session(broken).await?;
                let outdated = generation.wait_for(|current| *current != session.generation);
                let answers = tokio::select! {
                    biased;
                    // What a deposed primary confirms is lost.
                    _ = outdated => continue,
                    answers = gather::exchange(&self.link, &mut session.connection, session.sharding, jobs) => answers,
                };
                match answers {
                    // Servers and firewalls close idle connections.
                    Err(_) if broken.is_none() => broken = Some(session.opened),
                    answers => return Ok(answers?),
                }
            }
        };
        self.link.admit()?;
        attempts.await.inspect_err(|outage| self.link.open_breaker(outage))
    }

    /// The current session, or a new one if that is outdated or is the one opened at `broken`.
    async fn session(&self, broken: Option<Instant>) -> Result<Session, Outage> {
        let mut current = self.session.lock().await;
        let generation = *self.link.generation.borrow();
        current
            .take_if(|session| session.generation != generation || Some(session.opened) == broken);
        if let Some(session) = &*current {
            return Ok(session.clone());
        }
        let (connection, sharding) = Box::pin(self.link.connect()).await?;
        Ok(current
            .insert(Session { connection, sharding, generation, opened: Instant::now() })
            .clone())
    }
}
