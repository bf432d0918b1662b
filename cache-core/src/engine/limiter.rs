//! The load limit of one cache: how many of its bodies may run at once, and who is next.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::pressure::{Outcome, Pressure, Verdict};
use crate::clock::{Moment, Nanos};
use crate::config::MaxLoads;
use crate::runtime;

/// Protection ends when the limit has not been cut, and no call has queued, for this long.
const CALM: Nanos = Nanos::from_millis(5000);
/// A fixed limit counts as overload once its queue has not been empty for this long.
const BACKLOG: Nanos = Nanos::from_millis(1000);

#[derive(Debug)]
pub(crate) struct Limiter {
    cache: Arc<str>,
    state: Mutex<State>,
}

/// How a caller asks for a permit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// It does without, if there is no room.
    Optional,
    Queues,
    /// It goes over the limit, if there is no room.
    Overrides,
}

/// What a limiter is doing just now.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) limit: Option<u64>,
    pub(crate) queued: u64,
    pub(crate) is_overloaded: bool,
}

/// One call's right to run a body, or its place in the queue for that.
#[derive(Debug)]
pub(super) struct Permit {
    limiter: Arc<Limiter>,
    wait: Nanos,
    /// From when it first runs or queues.
    number: Option<u64>,
    is_granted: bool,
    /// How its body ended, after how long, and when.
    pub(super) ending: Option<(Outcome, Nanos, Moment)>,
}

/// Ends the protection when it is dropped, as it also is at the end of a test's runtime.
struct Protecting(Arc<Limiter>);

#[derive(Debug, Default)]
struct State {
    max_loads: Option<MaxLoads>,
    pressure: Pressure,
    /// From the load that has just ended.
    verdict: Option<Verdict>,
    last_slow: Option<Moment>,
    last_number: u64,
    /// From when each permit was granted, to when it stops counting because its load has hung.
    running: HashMap<u64, Range<Moment>>,
    /// No later than the first of those.
    next_lapse: Option<Moment>,
    /// Each with its `wait`. The newest goes first, as it has the most time left.
    queue: BTreeMap<u64, (Nanos, Option<Waker>)>,
    queued_since: Option<Moment>,
    /// While the source is overloaded, when that last showed.
    last_strain: Option<Moment>,
}

impl Limiter {
    pub(super) fn new(cache: Arc<str>) -> Arc<Self> {
        Arc::new(Self { cache, state: Mutex::default() })
    }

    pub(super) fn fix(self: &Arc<Self>, max_loads: Option<MaxLoads>) {
        self.change(Moment::now(), |state| state.max_loads = max_loads);
    }

    pub(crate) fn read(&self) -> Reading {
        let state = self.state.lock();
        Reading {
            limit: state.limit().map(|limit| limit as u64),
            queued: state.queue.len() as u64,
            is_overloaded: state.last_strain.is_some(),
        }
    }

    /// Whether the source is overloaded, or has been slow just now.
    pub(super) fn is_struggling(&self, now: Moment) -> bool {
        let state = self.state.lock();
        state.last_strain.is_some() || state.last_slow.is_some_and(|slow| now.since(slow) < BACKLOG)
    }

    /// Whether most loads fail or are cancelled, because the source is too slow.
    pub(super) fn is_losing_loads(&self) -> bool {
        self.state.lock().pressure.is_losing_loads
    }

    /// One that has yet to be asked for. Once granted, it counts for `wait` at most.
    pub(super) fn permit(self: &Arc<Self>, wait: Nanos) -> Permit {
        Permit { limiter: self.clone(), wait, number: None, is_granted: false, ending: None }
    }

    /// When a permit will next stop counting, so that there is room though no load has ended.
    pub(super) fn next_lapse(&self) -> Moment {
        self.state.lock().next_lapse.unwrap_or(Moment::NEVER)
    }

    /// Runs `act`, and then grants what there is room for.
    fn change<T>(self: &Arc<Self>, now: Moment, act: impl FnOnce(&mut State) -> T) -> T {
        let (mut state, mut wakers) = (self.state.lock(), Vec::new());
        let output = act(&mut state);
        while !state.queue.is_empty() && state.has_room(now) {
            let (number, (wait, waker)) = state.queue.pop_last().expect("it is not empty");
            state.start(number, now, wait);
            wakers.extend(waker);
        }
        let has_begun = state.note_strain(now);
        let limit = state.limit();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        if has_begun {
            let message = "the source is overloaded; limiting loads until it keeps up";
            tracing::warn!(cache = &*self.cache, limit, "{message}");
            runtime::spawn_timer(Protecting(self.clone()).until_calm());
        }
        output
    }
}

impl Protecting {
    async fn until_calm(self) {
        loop {
            let now = Moment::now();
            let Some(calm_at) = self.0.state.lock().calm_at(now).filter(|&at| now < at) else {
                return;
            };
            runtime::sleep_until(calm_at).await;
        }
    }
}

impl Drop for Protecting {
    fn drop(&mut self) {
        tracing::info!(cache = &*self.0.cache, "the source keeps up again; protection has ended");
        self.0.change(Moment::now(), |state| {
            (state.last_strain, state.queued_since) = (None, None);
            state.pressure.relax();
        });
    }
}

impl State {
    fn limit(&self) -> Option<usize> {
        match self.max_loads {
            Some(MaxLoads::Explicit(most) | MaxLoads::Default(most)) => Some(most as usize),
            None => self.pressure.limit,
        }
    }

    fn start(&mut self, number: u64, now: Moment, wait: Nanos) {
        let lapse = now + wait;
        self.running.insert(number, now..lapse);
        self.next_lapse = Some(self.next_lapse.map_or(lapse, |next| next.min(lapse)));
    }

    fn has_room(&mut self, now: Moment) -> bool {
        let Some(limit) = self.limit() else { return true };
        if self.next_lapse.is_some_and(|lapse| now >= lapse) {
            self.running.retain(|_, counted| now < counted.end);
            self.next_lapse = self.running.values().map(|counted| counted.end).min();
        }
        self.running.len() < limit
    }

    /// Returns whether an overload has begun.
    fn note_strain(&mut self, now: Moment) -> bool {
        self.queued_since = (!self.queue.is_empty()).then(|| self.queued_since.unwrap_or(now));
        let verdict = self.verdict.take().inspect(|_| self.last_slow = Some(now));
        let was_overloaded = self.last_strain.is_some();
        let has_backlog =
            self.queued_since.is_some_and(|since| was_overloaded || now.since(since) >= BACKLOG);
        let is_strained = has_backlog || verdict == Some(Verdict::Overloaded);
        if is_strained {
            self.last_strain = Some(now);
        }
        is_strained && !was_overloaded
    }

    /// When the overload is over, unless it shows again.
    fn calm_at(&mut self, now: Moment) -> Option<Moment> {
        self.note_strain(now);
        Some(self.last_strain? + CALM)
    }
}

impl Permit {
    pub(super) fn is_granted(&self) -> bool {
        self.is_granted
    }

    /// Returns whether it is granted.
    pub(super) fn ask(&mut self, urgency: Urgency, now: Moment) -> bool {
        let Self { limiter, wait, number, is_granted, .. } = self;
        let ask = |state: &mut State| {
            if number.is_some_and(|number| !state.queue.contains_key(&number)) {
                return true;
            }
            let is_granted = urgency == Urgency::Overrides || state.has_room(now);
            if is_granted || urgency == Urgency::Queues {
                state.last_number += 1;
                let number = *number.get_or_insert(state.last_number);
                if is_granted {
                    state.queue.remove(&number);
                    state.start(number, now, *wait);
                } else {
                    state.queue.entry(number).or_insert((*wait, None));
                }
            }
            is_granted
        };
        *is_granted = *is_granted || limiter.change(now, ask);
        *is_granted
    }

    /// Ready once a permit that is in the queue has been granted.
    pub(super) fn poll(&mut self, cx: &Context<'_>) -> Poll<()> {
        let Some(number) = self.number else { return Poll::Pending };
        match self.limiter.state.lock().queue.get_mut(&number) {
            Some((_, waker)) => *waker = Some(cx.waker().clone()),
            None => self.is_granted = true,
        }
        if self.is_granted { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        let now = self.ending.map_or_else(Moment::now, |(.., now)| now);
        self.limiter.change(now, |state| {
            if let Some(ending) = self.ending {
                state.verdict = state
                    .pressure
                    .note(ending, state.running.values().map(|counted| counted.start));
            }
            state.running.remove(&number);
            state.queue.remove(&number)
        });
    }
}
