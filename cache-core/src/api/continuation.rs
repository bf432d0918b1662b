use std::future::poll_fn;
use std::task::{self, Poll, ready};

use crate::engine::{Context, Driver, Next};
use crate::format::Value;
use crate::runtime::Boxed;

/// Has the driver while that talks to the store or waits.
pub(super) type Advancing = Option<Boxed<'static, (Box<Driver>, Next)>>;

/// The rest of a call that the in-process tier did not answer.
#[expect(missing_debug_implementations, reason = "only generated code has one")]
pub struct Continuation(Option<Box<Driver>>);

impl Continuation {
    /// A call that runs its body and leaves the cache alone.
    pub const UNCACHED: Self = Self(None);

    pub(super) fn of(driver: Box<Driver>) -> Self {
        Self(Some(driver))
    }

    /// Goes on until the caller has something to do.
    pub(super) async fn advance(&mut self) -> Next {
        let mut advancing = None;
        poll_fn(|cx| self.poll_advance(&mut advancing, cx)).await
    }

    pub(super) fn poll_advance(
        &mut self,
        advancing: &mut Advancing,
        cx: &mut task::Context<'_>,
    ) -> Poll<Next> {
        let future = match advancing {
            Some(future) => future,
            None => {
                let next = self.driver().map_or(Next::RunBody, Driver::next);
                let needs_io = !matches!(next, Next::RunBody | Next::Answer);
                let Some(driver) = self.0.take_if(|_| needs_io) else { return Poll::Ready(next) };
                advancing.insert(driver.advance())
            }
        };
        let (driver, next) = ready!(future.as_mut().poll(cx));
        (self.0, *advancing) = (Some(driver), None);
        Poll::Ready(next)
    }

    pub(super) fn begin_body(&mut self) -> Option<Context> {
        self.driver().map(Driver::begin_body)
    }

    /// `None` if the call is uncached.
    pub(super) fn driver(&mut self) -> Option<&mut Driver> {
        self.0.as_deref_mut()
    }

    pub(super) fn take_answer(&mut self) -> Option<Value> {
        self.driver()?.take_answers().next()?
    }
}
