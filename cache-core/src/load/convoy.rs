//! Lets the single-key reads that one thread makes in a row travel as one request.
//!
//! They share its stamps and its bookkeeping, and equal keys are read and decoded once. That is
//! safe, because the request is sent after the last of them has joined.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashMapExt};
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::runtime::{self, Handle};

use crate::clock::Moment;
use crate::entry::Entry;
use crate::key::{Key, Label};
use crate::manager::Binding;
use crate::remote::{Evidence, Fetched};
use crate::writer::{Reply, WriterError};

/// Tokio polls about this many ready tasks before one that has yielded.
const USUAL_KEYS: usize = 64;
/// A convoy that is still growing waits no longer than this, or the store would idle.
const BOARDING_TIME: Duration = Duration::from_micros(100);

#[derive(Debug, Default)]
pub(crate) struct Convoys {
    /// The one that this thread's next read may join.
    latest: ThreadLocal<RefCell<Weak<Convoy>>>,
    /// Reads that travel by themselves, and convoys. While there is none, a read has nobody to
    /// wait for.
    under_way: AtomicUsize,
}

/// One caller's place in a convoy.
pub(super) struct Passage {
    convoy: Arc<Convoy>,
    place: usize,
    /// Where its waker is, once it has waited.
    waker: Option<usize>,
}

#[derive(Debug)]
struct Convoy {
    binding: Arc<Binding>,
    /// Only callers on the runtime that drives it may join, as another may be blocked or idle.
    runtime: runtime::Id,
    /// Taken when it leaves.
    boarding: Mutex<Option<Boarding>>,
    wakers: Mutex<Vec<Waker>>,
    arrived: OnceLock<Result<Arrival, WriterError>>,
}

#[derive(Debug, Default)]
struct Boarding {
    places: HashMap<Key, usize>,
    /// Each key, and whether several callers want it.
    keys: Vec<(Key, bool)>,
    labels: Vec<Label>,
}

#[derive(Debug)]
struct Arrival {
    answers: Vec<Answer>,
    evidence: Evidence,
    at: Moment,
}

#[derive(Debug)]
enum Answer {
    /// Its one caller decodes it, and then needs no clone.
    Own(Mutex<Reply>),
    Shared(Box<Fetched>),
}

pub(super) struct UnderWay<'a>(&'a AtomicUsize);

/// Wakes the callers when it is dropped, even if that is because the runtime ended.
struct Driver(Arc<Convoy>);

impl Convoys {
    pub(super) fn count_under_way(&self) -> UnderWay<'_> {
        self.under_way.fetch_add(1, Relaxed);
        UnderWay(&self.under_way)
    }
}

impl Passage {
    /// Joins a convoy, unless the read is better sent at once.
    pub(super) fn book(binding: &Arc<Binding>, key: &Key, labels: &[Label]) -> Option<Self> {
        let convoys = &binding.convoys;
        let runtime = (convoys.under_way.load(Relaxed) > 0).then(Handle::try_current)?.ok()?;
        let latest = convoys.latest.get_or_default();
        let boarding = latest.borrow().upgrade().filter(|convoy| convoy.runtime == runtime.id());
        boarding.and_then(|convoy| Self::board(convoy, key, labels)).or_else(|| {
            let convoy = Convoy::new(binding, runtime.id());
            latest.replace(Arc::downgrade(&convoy));
            let passage = Self::board(convoy.clone(), key, labels);
            runtime.spawn(Driver(convoy).drive());
            passage
        })
    }

    fn board(convoy: Arc<Convoy>, key: &Key, labels: &[Label]) -> Option<Self> {
        let place = convoy.boarding.lock().as_mut()?.add(key, labels);
        Some(Self { convoy, place, waker: None })
    }

    pub(super) fn binding(&self) -> &Arc<Binding> {
        &self.convoy.binding
    }

    #[inline]
    pub(super) fn poll(
        &mut self,
        cx: &Context<'_>,
        copy: Option<&Entry>,
    ) -> Poll<Result<(Fetched, Moment), WriterError>> {
        let convoy = &*self.convoy;
        let arrival =
            ready!(convoy.poll_arrival(cx, &mut self.waker)).as_ref().map_err(Clone::clone)?;
        let fetched = match &arrival.answers[self.place] {
            Answer::Own(reply) => {
                let reply = std::mem::replace(&mut *reply.lock(), Reply::Missing);
                convoy.binding.route().judge(&reply, &arrival.evidence, copy)
            }
            Answer::Shared(fetched) => Fetched::clone(fetched),
        };
        Poll::Ready(Ok((fetched, arrival.at)))
    }
}

impl Convoy {
    fn new(binding: &Arc<Binding>, runtime: runtime::Id) -> Arc<Self> {
        let boarding = Boarding {
            places: HashMap::with_capacity(USUAL_KEYS),
            keys: Vec::with_capacity(USUAL_KEYS),
            labels: Vec::new(),
        };
        Arc::new(Self {
            binding: binding.clone(),
            runtime,
            boarding: Mutex::new(Some(boarding)),
            wakers: Mutex::new(Vec::with_capacity(USUAL_KEYS)),
            arrived: OnceLock::new(),
        })
    }

    /// Lets the tasks that are ready run first, and join.
    async fn wait_for_passengers(&self) {
        let (began, mut passengers) = (Instant::now(), 1);
        loop {
            tokio::task::yield_now().await;
            let before = std::mem::replace(&mut passengers, self.wakers.lock().len());
            if passengers <= before || began.elapsed() > BOARDING_TIME {
                return;
            }
        }
    }

    fn poll_arrival(
        &self,
        cx: &Context<'_>,
        own_waker: &mut Option<usize>,
    ) -> Poll<&Result<Arrival, WriterError>> {
        if self.arrived.get().is_none() {
            let mut wakers = self.wakers.lock();
            match own_waker.and_then(|index| wakers.get_mut(index)) {
                Some(waker) => Waker::clone_from(waker, cx.waker()),
                None => {
                    *own_waker = Some(wakers.len());
                    wakers.push(cx.waker().clone());
                }
            }
        }
        self.arrived.get().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Boarding {
    fn add(&mut self, key: &Key, labels: &[Label]) -> usize {
        let place = *self.places.entry(key.clone()).or_insert(self.keys.len());
        match self.keys.get_mut(place) {
            Some((_, is_shared)) => *is_shared = true,
            None => self.keys.push((key.clone(), false)),
        }
        self.labels.extend_from_slice(labels);
        place
    }
}

impl Driver {
    async fn drive(self) {
        let Convoy { binding, boarding, arrived, .. } = &*self.0;
        let (route, _under_way) = (binding.route(), binding.convoys.count_under_way());
        self.0.wait_for_passengers().await;
        let Boarding { keys, labels, .. } = boarding.lock().take().unwrap_or_default();
        let reads = route.reads(keys.iter().map(|(key, _)| key));
        let arrival = route.request(reads, labels).await.map(|(replies, evidence)| {
            let answer = |(reply, (_, is_shared))| match is_shared {
                true => Answer::Shared(route.judge(&reply, &evidence, None).into()),
                false => Answer::Own(Mutex::new(reply)),
            };
            let answers = replies.into_iter().zip(keys).map(answer).collect();
            Arrival { answers, evidence, at: Moment::now() }
        });
        arrived.get_or_init(|| arrival);
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let convoy = &self.0;
        convoy.boarding.lock().take();
        convoy
            .arrived
            .get_or_init(|| Err(WriterError::Unreachable("the reading task ended".into())));
        let wakers = std::mem::take(&mut *convoy.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}
