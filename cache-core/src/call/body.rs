use std::future::poll_fn;
use std::pin::pin;

use super::{Holding, Returns};
use crate::load::{Load, Outcome};

/// Runs the body for the keys that `load` is waiting to load, and settles them.
///
/// Returns the body's own result if that is what the caller must get.
pub(super) async fn run<R, V, H, F, O>(
    load: &mut Load,
    (returns, holding): (Returns<R, V>, Holding<R, H>),
    body: impl FnOnce() -> F,
    outcomes: impl FnOnce(Option<V>) -> Result<O, R>,
) -> Option<R>
where
    F: Future<Output = R>,
    O: IntoIterator<Item = Outcome>,
{
    // The block ends the life of every `R` before the awaits below.
    let next = {
        let held = load.begin_body();
        let mut body = pin!(body());
        let result = poll_fn(|cx| held.during(|| body.as_mut().poll(cx))).await;
        match (returns.split)(result).and_then(outcomes) {
            Ok(outcomes) => Ok(load.fill(outcomes)?),
            Err(failed) if !load.fail() => return Some(failed),
            Err(failed) => match holding.keep(failed) {
                Ok(kept) => Err((kept, load.recover())),
                Err(failed) => return (!load.recover_now()).then_some(failed),
            },
        }
    };
    match next {
        Ok(fill) => {
            fill.await;
            None
        }
        Err((failed, recover)) => (!recover.await).then(|| failed.release()),
    }
}
