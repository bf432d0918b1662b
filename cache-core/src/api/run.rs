//! A call for one key, from where the in-process tier had no answer to its result.
//!
//! This future is written by hand so that its steps are compiled once for each result type. Those of
//! an `async fn` would be compiled again for each body.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;

use super::body;
use super::call::Call;
use super::continuation::{Advancing, Continuation};
use super::holding::Kept;
use crate::engine::{Context, Next, ResultOptions};

pin_project! {
    /// The body comes first, so that it is dropped before its load is handed on.
    #[must_use]
    pub struct Run<F, C, O, S, R, H> {
        #[pin]
        body: F,
        steps: Steps<C, O, S, R, H>,
    }
}

struct Steps<C, O, S, R, H> {
    call: C,
    stage: Stage<R, H>,
    rest: Continuation,
    advancing: Advancing,
    /// The options that read the result, and `stale_when`.
    closures: Option<(O, S)>,
}

enum Stage<R, H> {
    BeforeBody,
    Body(Option<Context>),
    /// With the body's error, if it failed.
    AfterBody(Option<Kept<R, H>>),
}

impl<F, C, O, S, R, V, H> Run<F, C, O, S, R, H>
where
    F: Future<Output = R>,
    C: Fn() -> Call<R, V, H>,
    O: FnOnce(&V) -> ResultOptions,
    S: FnOnce(&R) -> bool,
{
    /// `call` is a closure so that it takes no room in the future.
    #[inline]
    pub fn new(call: C, rest: Continuation, body: F, options: O, stale_when: S) -> Self {
        let (stage, closures) = (Stage::BeforeBody, Some((options, stale_when)));
        Self { body, steps: Steps { call, rest, advancing: None, stage, closures } }
    }
}

impl<F, C, O, S, R, V, H> Future for Run<F, C, O, S, R, H>
where
    F: Future<Output = R>,
    C: Fn() -> Call<R, V, H>,
    O: FnOnce(&V) -> ResultOptions,
    S: FnOnce(&R) -> bool,
{
    type Output = R;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<R> {
        let this = self.project();
        this.steps.poll(this.body, cx)
    }
}

impl<C, O, S, R, V, H> Steps<C, O, S, R, H>
where
    C: Fn() -> Call<R, V, H>,
    O: FnOnce(&V) -> ResultOptions,
    S: FnOnce(&R) -> bool,
{
    #[inline(never)]
    fn poll(
        &mut self,
        mut body: Pin<&mut dyn Future<Output = R>>,
        cx: &mut task::Context<'_>,
    ) -> Poll<R> {
        loop {
            self.stage = match &mut self.stage {
                Stage::BeforeBody => {
                    match ready!(self.rest.poll_advance(&mut self.advancing, cx)) {
                        Next::Answer => break,
                        _ => Stage::Body(self.rest.begin_body()),
                    }
                }
                Stage::Body(context) => {
                    let result = ready!(body::poll(context.as_ref(), body.as_mut(), cx));
                    match self.report(result) {
                        Ok(failure) => Stage::AfterBody(failure),
                        Err(result) => return Poll::Ready(result),
                    }
                }
                Stage::AfterBody(failure) => {
                    let next = ready!(self.rest.poll_advance(&mut self.advancing, cx));
                    match failure.take().filter(|_| next == Next::Fail) {
                        Some(failure) => return Poll::Ready(failure.release()),
                        None => break,
                    }
                }
            };
        }
        Poll::Ready((self.call)().answer(self.rest.take_answer()))
    }

    fn report(&mut self, result: R) -> Result<Option<Kept<R, H>>, R> {
        let Call { returns, access, holding } = (self.call)();
        let (options, stale_when) = self.closures.take().expect("a body ends once");
        let loaded = |value| Ok([body::loaded(value, access, options)]);
        body::report(result, &mut self.rest, (returns, holding), stale_when, loaded)
    }
}
