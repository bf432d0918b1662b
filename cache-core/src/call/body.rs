//! Runs a body and settles its result. Only [`run`] is compiled anew for each function.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::{Holding, Kept, Returns};
use crate::load::{Boxed, Load, Outcome};

/// What is left to do once a body has ended. It holds no `R`, which need not be `Send`.
pub(super) enum Rest<'a, R, H> {
    Nothing,
    Fill(Boxed<'a, ()>),
    /// The body failed, and an older value may answer instead.
    Recover(Kept<R, H>, Boxed<'a, bool>),
}

/// Runs the body for the keys that `load` is waiting to load, if there is one.
pub(super) async fn run<F: Future>(load: Option<&mut Load>, body: impl FnOnce() -> F) -> F::Output {
    let held = load.map(Load::begin_body);
    let mut body = pin!(body());
    poll_fn(|cx| {
        let mut polled = Poll::Pending;
        let poll = &mut || polled = body.as_mut().poll(cx);
        match &held {
            Some(held) => held.during(poll),
            None => poll(),
        }
        polled
    })
    .await
}

/// Gives `result` back if the caller must return it at once.
#[inline(never)]
pub(super) fn settle<R, V, H, O: IntoIterator<Item = Outcome>>(
    result: R,
    load: &mut Load,
    (returns, holding): (Returns<R, V>, Holding<R, H>),
    outcomes: impl FnOnce(Option<V>) -> Result<O, R>,
) -> Result<Rest<'_, R, H>, R> {
    match (returns.split)(result).and_then(outcomes) {
        Ok(outcomes) => Ok(load.fill(outcomes).map_or(Rest::Nothing, Rest::Fill)),
        Err(failed) if !load.fail() => Err(failed),
        Err(failed) => match holding.keep(failed) {
            Ok(kept) => Ok(Rest::Recover(kept, load.recover())),
            Err(_) if load.recover_now() => Ok(Rest::Nothing),
            Err(failed) => Err(failed),
        },
    }
}

impl<R, H> Rest<'_, R, H> {
    /// Returns the body's own result if that is what the caller must get.
    pub(super) async fn finish(self) -> Option<R> {
        match self {
            Self::Nothing => None,
            Self::Fill(fill) => {
                fill.await;
                None
            }
            Self::Recover(failed, recover) => (!recover.await).then(|| failed.release()),
        }
    }
}
