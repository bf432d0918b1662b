//! Lets the single-key reads that one thread makes in a row travel as one request.
//!
//! They share its stamps and its bookkeeping, and equal keys are read and decoded once. That is
//! safe, because the request is sent after the last of them has joined.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::runtime::{self, Handle};

use super::{Fetched, Route, Wanted};
use crate::clock::Moment;
use crate::key::{Key, Label};
use crate::writer::WriterError;

#[derive(Debug, Default)]
pub(crate) struct Convoys {
    /// The one that this thread's next read may join.
    latest: ThreadLocal<Mutex<Option<Arc<Convoy>>>>,
    /// Lone reads and convoys. While there is none, a read has nobody to wait for.
    under_way: AtomicUsize,
}

#[derive(Debug)]
struct Convoy {
    /// Only callers on the runtime that drives it may join, as another may be blocked or idle.
    runtime: runtime::Id,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    has_left: bool,
    /// The place of each key among `riders`.
    places: HashMap<Key, usize>,
    /// For each key, the callers that have yet to take its answer.
    riders: Vec<usize>,
    labels: Vec<Label>,
    wakers: Vec<Waker>,
    answers: Option<Result<Vec<Fetched>, WriterError>>,
}

struct UnderWay<'a>(&'a AtomicUsize);

/// Answers the riders when it is dropped, even if that is because the runtime ended.
struct Arrival(Arc<Convoy>, Result<Vec<Fetched>, WriterError>);

impl Route {
    /// Like [`Route::fetch`] for one key.
    pub(crate) async fn fetch_one(
        self: &Arc<Self>,
        wanted: Wanted<'_>,
    ) -> Result<Fetched, WriterError> {
        let is_busy = self.convoys.under_way.load(Relaxed) > 0;
        let runtime = (is_busy && wanted.copy.is_none()).then(Handle::try_current);
        let Some(Ok(runtime)) = runtime else {
            let _under_way = UnderWay::new(&self.convoys.under_way);
            return Ok(Box::pin(self.fetch(&[wanted], Moment::now())).await?.swap_remove(0));
        };
        let (convoy, place) = self.join(wanted, &runtime);
        drop(runtime);
        let mut own_waker = None;
        poll_fn(|cx| {
            let State { answers, riders, wakers, .. } = &mut *convoy.state.lock();
            match answers {
                Some(Ok(answers)) => {
                    riders[place] -= 1;
                    // The last takes the value itself, which then needs no clone.
                    Poll::Ready(Ok(match riders[place] {
                        0 => std::mem::replace(&mut answers[place], Fetched::Missing),
                        _ => answers[place].clone(),
                    }))
                }
                Some(Err(error)) => Poll::Ready(Err(error.clone())),
                None => {
                    match own_waker {
                        Some(index) => Waker::clone_from(&mut wakers[index], cx.waker()),
                        None => {
                            own_waker = Some(wakers.len());
                            wakers.push(cx.waker().clone());
                        }
                    }
                    Poll::Pending
                }
            }
        })
        .await
    }

    fn join(self: &Arc<Self>, wanted: Wanted<'_>, runtime: &Handle) -> (Arc<Convoy>, usize) {
        let mut latest = self.convoys.latest.get_or_default().lock();
        if let Some(convoy) = latest.as_ref().filter(|convoy| convoy.runtime == runtime.id())
            && let Some(place) = convoy.state.lock().board(wanted)
        {
            return (convoy.clone(), place);
        }
        let mut state = State::default();
        let place = state.board(wanted).expect("a new convoy has not left");
        let convoy = Arc::new(Convoy { runtime: runtime.id(), state: Mutex::new(state) });
        let ended = WriterError::Unreachable("the task that was reading has ended".into());
        runtime.spawn(self.clone().drive(Arrival(convoy.clone(), Err(ended))));
        (latest.insert(convoy).clone(), place)
    }

    async fn drive(self: Arc<Self>, mut arrival: Arrival) {
        let _under_way = UnderWay::new(&self.convoys.under_way);
        // The tasks that are ready run first, and join.
        tokio::task::yield_now().await;
        let (places, labels) = {
            let state = &mut *arrival.0.state.lock();
            state.has_left = true;
            (std::mem::take(&mut state.places), std::mem::take(&mut state.labels))
        };
        let unset = Wanted { key: &Key::Number(0), labels: &[], copy: None };
        let mut wanted = vec![unset; places.len()];
        places.iter().for_each(|(key, &place)| wanted[place].key = key);
        // Labels only say which stamps to read along with the entries.
        wanted[0].labels = &labels;
        arrival.1 = self.fetch(&wanted, Moment::now()).await;
    }
}

impl State {
    fn board(&mut self, wanted: Wanted<'_>) -> Option<usize> {
        if self.has_left {
            return None;
        }
        let place = *self.places.entry(wanted.key.clone()).or_insert(self.riders.len());
        match self.riders.get_mut(place) {
            Some(riders) => *riders += 1,
            None => self.riders.push(1),
        }
        self.labels.extend_from_slice(wanted.labels);
        Some(place)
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

impl Drop for Arrival {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.has_left = true;
        state.answers = Some(std::mem::replace(&mut self.1, Ok(Vec::new())));
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }
}
