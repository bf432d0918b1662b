//! Lets the single-key reads that one thread makes in a row travel as one request.
//!
//! They share its stamps and its bookkeeping, and equal keys are read and decoded once. That is
//! safe, because the request is sent after the last of them has joined.

use std::future::poll_fn;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::runtime::{self, Handle};

use super::fetch::Evidence;
use super::{Fetched, Route, Wanted};
use crate::key::{Key, Label};
use crate::writer::{Reply, WriterError};

#[derive(Debug, Default)]
pub(crate) struct Convoys {
    /// The one that this thread's next read may join.
    latest: ThreadLocal<Mutex<Weak<Convoy>>>,
    /// Lone reads and convoys. While there is none, a read has nobody to wait for.
    under_way: AtomicUsize,
}

#[derive(Debug)]
struct Convoy {
    /// Only callers on the runtime that drives it may join, as another may be blocked or idle.
    runtime: runtime::Id,
    /// Taken when it leaves.
    boarding: Mutex<Option<Boarding>>,
    wakers: Mutex<Vec<Waker>>,
    arrived: OnceLock<Arrived>,
}

type Arrived = Result<(Vec<Mutex<Answer>>, Evidence), WriterError>;

#[derive(Debug, Default)]
struct Boarding {
    places: HashMap<Key, usize>,
    /// Each key, and whether several callers want it.
    keys: Vec<(Key, bool)>,
    labels: Vec<Label>,
}

#[derive(Debug)]
enum Answer {
    /// Its one caller decodes it, and then needs no clone.
    Own(Reply),
    Shared(Box<Fetched>),
}

struct UnderWay<'a>(&'a AtomicUsize);

/// Wakes the callers when it is dropped, even if that is because the runtime ended.
struct Driver(Arc<Convoy>);

impl Route {
    /// Like [`Route::fetch`] for one key.
    pub(crate) async fn fetch_one(
        self: &Arc<Self>,
        wanted: Wanted<'_>,
    ) -> Result<Fetched, WriterError> {
        let is_busy = self.convoys.under_way.load(Relaxed) > 0;
        let runtime = is_busy.then(Handle::try_current).and_then(Result::ok);
        let Some((convoy, place)) = runtime.map(|runtime| self.join(wanted, &runtime)) else {
            let _under_way = UnderWay::new(&self.convoys.under_way);
            return Ok(Box::pin(self.fetch(&[wanted])).await?.swap_remove(0));
        };
        let (answers, evidence) = convoy.arrival().await.as_ref().map_err(Clone::clone)?;
        let reply = match &mut *answers[place].lock() {
            Answer::Own(reply) => std::mem::replace(reply, Reply::Missing),
            Answer::Shared(fetched) => return Ok(Fetched::clone(fetched)),
        };
        Ok(self.judge(&reply, evidence, wanted.copy))
    }

    fn join(self: &Arc<Self>, wanted: Wanted<'_>, runtime: &Handle) -> (Arc<Convoy>, usize) {
        let mut latest = self.convoys.latest.get_or_default().lock();
        if let Some(convoy) = latest.upgrade().filter(|convoy| convoy.runtime == runtime.id())
            && let Some(place) = convoy.board(wanted)
        {
            return (convoy, place);
        }
        let mut boarding = Boarding::default();
        let place = boarding.add(wanted);
        let convoy = Arc::new(Convoy {
            runtime: runtime.id(),
            boarding: Mutex::new(Some(boarding)),
            wakers: Mutex::default(),
            arrived: OnceLock::new(),
        });
        runtime.spawn(self.clone().drive(Driver(convoy.clone())));
        *latest = Arc::downgrade(&convoy);
        (convoy, place)
    }

    async fn drive(self: Arc<Self>, driver: Driver) {
        let _under_way = UnderWay::new(&self.convoys.under_way);
        // The tasks that are ready run first, and join.
        tokio::task::yield_now().await;
        let Boarding { keys, labels, .. } = driver.0.boarding.lock().take().unwrap_or_default();
        let reads = self.reads(keys.iter().map(|(key, _)| key));
        let arrived = self.request(reads, labels).await.map(|(replies, evidence)| {
            let answer = |(reply, (_, is_shared))| match is_shared {
                true => Answer::Shared(self.judge(&reply, &evidence, None).into()),
                false => Answer::Own(reply),
            };
            (replies.into_iter().zip(keys).map(answer).map(Mutex::new).collect(), evidence)
        });
        driver.0.arrived.get_or_init(|| arrived);
    }
}

impl Convoy {
    fn board(&self, wanted: Wanted<'_>) -> Option<usize> {
        self.boarding.lock().as_mut().map(|boarding| boarding.add(wanted))
    }

    fn arrival(&self) -> impl Future<Output = &Arrived> {
        let mut own_waker = None;
        poll_fn(move |cx| {
            if self.arrived.get().is_none() {
                let mut wakers = self.wakers.lock();
                match own_waker.and_then(|index| wakers.get_mut(index)) {
                    Some(waker) => Waker::clone_from(waker, cx.waker()),
                    None => {
                        own_waker = Some(wakers.len());
                        wakers.push(cx.waker().clone());
                    }
                }
            }
            self.arrived.get().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

impl Boarding {
    fn add(&mut self, wanted: Wanted<'_>) -> usize {
        let place = *self.places.entry(wanted.key.clone()).or_insert(self.keys.len());
        match self.keys.get_mut(place) {
            Some((_, is_shared)) => *is_shared = true,
            None => self.keys.push((wanted.key.clone(), false)),
        }
        self.labels.extend_from_slice(wanted.labels);
        place
    }
}

impl<'a> UnderWay<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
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
