//! Runs a body and reports its result.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use super::access::Access;
use super::continuation::Continuation;
use super::holding::{Holding, Kept};
use super::returns::Returns;
use crate::engine::{Context, Loaded, ResultOptions};

/// Runs the body, in the context of its load or put if it has one.
pub(super) async fn run<F: Future>(
    context: Option<Context>,
    body: impl FnOnce() -> F,
) -> F::Output {
    let mut body = pin!(deferred(body));
    poll_fn(|cx| poll(context.as_ref(), body.as_mut(), cx)).await
}

/// Calls `body` when it is first polled, as a closure may make cached calls before it returns its future.
pub(super) async fn deferred<F: Future>(body: impl FnOnce() -> F) -> F::Output {
    body().await
}

#[inline(never)]
pub(super) fn poll<R>(
    context: Option<&Context>,
    mut body: Pin<&mut dyn Future<Output = R>>,
    cx: &mut task::Context<'_>,
) -> Poll<R> {
    let Some(context) = context else { return body.poll(cx) };
    let mut polled = Poll::Pending;
    context.enter(&mut || polled = body.as_mut().poll(cx));
    polled
}

/// Tells the driver how the body ended.
///
/// An `Err` is what the caller must return at once. A [`Kept`] is the body's error, which the
/// caller must return unless the driver finds an older value.
#[inline(never)]
pub(super) fn report<R, V, H, L: IntoIterator<Item = Loaded>>(
    result: R,
    rest: &mut Continuation,
    (returns, holding): (Returns<R, V>, Holding<R, H>),
    stale_when: impl FnOnce(&R) -> bool,
    for_each_key: impl FnOnce(Option<V>) -> Result<L, R>,
) -> Result<Option<Kept<R, H>>, R> {
    let Some(driver) = rest.driver() else { return Err(result) };
    let failed = match (returns.split)(result).and_then(for_each_key) {
        Ok(loaded) => {
            driver.loaded(loaded);
            return Ok(None);
        }
        Err(failed) => failed,
    };
    let is_refusal = !stale_when(&failed);
    let has_more_to_do = if is_refusal { driver.load_refused() } else { driver.load_failed() };
    if !has_more_to_do {
        return Err(failed);
    }
    match holding.keep(failed) {
        Ok(kept) => Ok(Some(kept)),
        Err(_) if !is_refusal && driver.recover_now() => Ok(None),
        Err(failed) => Err(failed),
    }
}

pub(super) fn loaded<V>(
    value: Option<V>,
    Access { share, views, trim, .. }: Access<V>,
    options: impl FnOnce(&V) -> ResultOptions,
) -> Loaded {
    let options = value.as_ref().map(options).unwrap_or_default();
    Loaded { value: value.map(share), views, trim, options, has_further_rows: false }
}
