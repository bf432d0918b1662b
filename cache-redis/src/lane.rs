//! A connection of one runtime, and the task that drives it.
//!
//! A connection dies with its runtime and stalls when that is blocked, so each runtime has its own.

use std::borrow::Borrow;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use cache_core::writer::background;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use crate::burst;
use crate::connection::Connection;
use crate::faults::Outage;
use crate::gather::{self, Job, Outcome, Outcomes};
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

pub(crate) struct Lane {
    pub(crate) link: Arc<Link>,
    session: Mutex<Option<Session>>,
    /// Whether its task has pipelines in flight.
    is_busy: AtomicBool,
    /// When the read that is [bypassing](crate::bypass) its task was sent.
    pub(crate) bypassed: parking_lot::Mutex<Option<Instant>>,
}

/// The way to a lane's task, which ends when the last of these is dropped.
pub(crate) struct Entrance {
    pub(crate) lane: Arc<Lane>,
    queue: mpsc::UnboundedSender<Order>,
}

struct Order {
    job: Job,
    replies: oneshot::Sender<Outcome>,
}

#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) connection: Connection,
    pub(crate) sharding: Sharding,
    pub(crate) generation: u64,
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

impl Entrance {
    pub(crate) fn open(link: Arc<Link>, runtime: &Handle) -> Self {
        let (session, is_busy, bypassed) = Default::default();
        let lane = Arc::new(Lane { link, session, is_busy, bypassed });
        let (queue, orders) = mpsc::unbounded_channel();
        runtime.spawn(drive(lane.clone(), orders));
        Self { lane, queue }
    }

    /// Whether the runtime has ended.
    pub(crate) fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }

    /// Queues the job at once.
    pub(crate) fn submit(&self, job: Job) -> impl Future<Output = Outcome> + use<> {
        let (replies, answered) = oneshot::channel();
        // A job that cannot be queued is dropped, which its caller sees.
        let _ = self.queue.send(Order { job, replies });
        async { answered.await.map_err(|_| Outage::no_answer())? }
    }
}

impl Borrow<Job> for Order {
    fn borrow(&self) -> &Job {
        &self.job
    }
}

async fn drive(lane: Arc<Lane>, mut queue: mpsc::UnboundedReceiver<Order>) {
    let half_timeout = lane.link.options.timeout / 2;
    let mut pipelines = FuturesUnordered::new();
    let mut watchdog = Watchdog {
        last_progress: Instant::now(),
        probe: None,
        probes: 0,
        allowance: Duration::ZERO,
    };
    // It is moved only when it rings, so a busy lane does not touch the timer.
    let mut alarm = pin!(sleep_until(watchdog.last_progress));
    let (mut jobs, mut is_open) = (Vec::<Order>::new(), true);
    while is_open || !jobs.is_empty() || !pipelines.is_empty() {
        let ops: usize = jobs.iter().map(|order| order.job.ops.len()).sum();
        if ops >= WORTHWHILE_OPS || ops > 0 && pipelines.len() < EAGER_PIPELINES {
            if pipelines.is_empty() {
                watchdog.start(*lane.bypassed.lock());
            }
            let allowance = jobs.iter().map(|order| order.job.allowance()).sum();
            watchdog.allowance += allowance;
            pipelines.push(lane.serve(std::mem::take(&mut jobs), allowance));
        }
        lane.is_busy.store(!pipelines.is_empty(), Relaxed);
        tokio::select! {
            biased;
            Some(allowance) = next_quietly(&mut pipelines) => {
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

/// `next`, but the task does not wake itself.
///
/// `FuturesUnordered` does that whenever it has polled all that it holds, and Tokio then rouses
/// another worker. The first poll here takes that wake, and the second leaves the task's waker.
fn next_quietly<F: Future>(
    futures: &mut FuturesUnordered<F>,
) -> impl Future<Output = Option<F::Output>> {
    poll_fn(|cx| match futures.poll_next_unpin(&mut Context::from_waker(Waker::noop())) {
        Poll::Pending => futures.poll_next_unpin(cx),
        ready => ready,
    })
}

impl Watchdog {
    /// The server's silence counts from a read that has bypassed the lane, if there is one.
    fn start(&mut self, bypassed: Option<Instant>) {
        let last_progress = self.last_progress;
        self.restart();
        if let Some(sent) = bypassed {
            self.last_progress = sent.max(last_progress);
        }
    }

    fn restart(&mut self) {
        (self.last_progress, self.probe, self.probes) = (Instant::now(), None, 0);
    }
}

impl Lane {
    /// The session, if there is one and the task has nothing in flight.
    pub(crate) fn idle_session(&self) -> Option<Session> {
        if self.is_busy.load(Relaxed) { None } else { self.session.try_lock().ok()?.clone() }
    }

    /// Answers the jobs, and gives `allowance` back.
    async fn serve(&self, jobs: Vec<Order>, allowance: Duration) -> Duration {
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

    async fn exchange(&self, jobs: &[Order]) -> Result<Outcomes, Outage> {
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
