//! An early refresh in a spawned task.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use cache_syntax::Refresh;
use tokio::runtime::Handle;
use tracing::Instrument;

use super::call::Call;
use super::continuation::Continuation;
use super::key::EncodedKey;
use super::manager::CacheManager;
use super::run::Run;
use crate::engine::{Binding, Context, Next, ResultOptions};
use crate::format::{Fingerprint, Key, Labels};

/// Checks that a call's key comes out the same in the spawned task, which lacks its task-locals.
///
/// Dropped unconfirmed, it has the function refresh inline from then on.
#[expect(missing_debug_implementations, reason = "only generated code has one")]
pub struct KeyCheck(Option<Box<Expected>>);

struct Expected {
    binding: Arc<Binding>,
    key: (Key, Fingerprint, Labels),
    is_in_doubt: bool,
}

impl<R, V, H> Call<R, V, H> {
    /// Like [`Run`], but an early refresh goes on in a spawned task.
    ///
    /// `own` copies the arguments, and is called only if the body may have to run.
    pub async fn run_detachable<B, O, S, F>(
        self,
        mut rest: Continuation,
        own: impl FnOnce() -> (B, O, S),
    ) -> R
    where
        B: FnOnce(KeyCheck) -> F + Send + 'static,
        O: FnOnce(&V) -> ResultOptions + Send + 'static,
        S: FnOnce(&R) -> bool + Send + 'static,
        F: Future<Output = R> + Send + 'static,
        R: 'static,
        V: 'static,
        H: Send + 'static,
    {
        allow_detaching(&mut rest, true);
        let next = rest.advance().await;
        if next == Next::Answer {
            return self.answer(rest.take_answer());
        }
        allow_detaching(&mut rest, false);
        let mut detached = rest.driver().filter(|_| next == Next::Detach);
        let current = detached.as_mut().and_then(|driver| driver.detach());
        let expected = detached.and_then(|driver| {
            let (binding, key) = (driver.binding().clone(), driver.first_key()?);
            Some(Box::new(Expected { binding, key, is_in_doubt: false }))
        });
        let binding = expected.as_ref().map(|expected| expected.binding.clone());
        let (check, (body, options, stale_when)) = (KeyCheck(expected), own());
        let remainder = Run::new(move || self, rest, body(check), options, stale_when);
        let Some(binding) = binding else { return remainder.await };
        let refresh = async move {
            let mut remainder = pin!(remainder);
            poll_fn(|cx| match remainder.as_mut().poll(cx) {
                Poll::Pending if !binding.is_bound_to_task.load(SeqCst) => Poll::Pending,
                _ => Poll::Ready(()),
            })
            .await;
        };
        let manager = Context::with_manager(None, |manager, _| manager.clone());
        tokio::spawn(Context::scope(manager, None, refresh).in_current_span());
        self.answer(current)
    }
}

/// Under another executor than Tokio there is nowhere to spawn, so a refresh stays inline.
fn allow_detaching(rest: &mut Continuation, is_wanted: bool) {
    if let Some(driver) = rest.driver() {
        let Binding { policy, is_bound_to_task, .. } = &**driver.binding();
        let is_set = policy.get().refresh == Refresh::Background && !is_bound_to_task.load(SeqCst);
        driver.may_detach = is_wanted && is_set && Handle::try_current().is_ok();
    }
}

impl KeyCheck {
    /// Whether this is a spawned task, so that the key must be evaluated again. That may panic.
    pub fn begin(&mut self) -> bool {
        self.0.as_mut().map(|expected| expected.is_in_doubt = true).is_some()
    }

    /// Takes what the manager, the key and the labels are here.
    pub fn compare(
        &mut self,
        manager: Option<&CacheManager>,
        key: &EncodedKey<'_>,
        labels: &Labels,
    ) {
        let Some(expected) = &mut self.0 else { return };
        let (text, fingerprint, declared) = &expected.key;
        expected.is_in_doubt = manager
            .is_some_and(|manager| !manager.0.has_bound(&expected.binding))
            || (key.text, &key.fingerprint, labels) != (Ok(text.borrowed()), fingerprint, declared);
    }

    /// Never ends if they differ, so the body does not run and the task is dropped.
    pub async fn end(self) {
        if self.0.is_some_and(|expected| expected.is_in_doubt) {
            pending::<()>().await;
        }
    }
}

impl Drop for Expected {
    fn drop(&mut self) {
        if self.is_in_doubt {
            self.binding.is_bound_to_task.store(true, SeqCst);
            self.binding.namespace.warn_once(
                "a key, tag or manager depends on the caller's task, so its function refreshes inline; \
                 pass it as an argument to refresh in the background",
            );
        }
    }
}
