//! How the driver waits: for another caller's load, or for a permit to run its own.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::caller::Caller;
use super::driver::Driver;
use super::state::{Event, Next, State};
use crate::clock::Moment;
use crate::memory::Signal;
use crate::runtime;

impl Driver {
    /// Waits for signals and timers, until some key has work to do or all have answers.
    pub(super) async fn wait(&mut self) {
        let Caller { policy, now, .. } = &self.caller;
        let since = *self.waiting_since.get_or_insert(*now);
        let soft_deadline = (policy.soft_timeout)
            .filter(|_| self.caller.takes_stale() && !self.has_tried_soft_timeout)
            .map_or(Moment::NEVER, |timeout| since + timeout);
        let wakes = || self.machines.iter().filter_map(|machine| machine.state.wakes_at());
        let (mut waiting, first) = (wakes().count(), wakes().fold(soft_deadline, Moment::min));
        let inbox = self.caller.inbox.clone().expect("a key waits only after it left an address");
        let mut timer = pin!(runtime::sleep_until(first));
        while let Some(signals) = poll_fn(|cx| match inbox.poll(cx) {
            Poll::Ready(signals) => Poll::Ready(Some(signals)),
            Poll::Pending
                if self.caller.permit.as_mut().is_some_and(|permit| permit.poll(cx).is_ready()) =>
            {
                Poll::Ready(None)
            }
            Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
        })
        .await
        {
            self.caller.now = Moment::now();
            for (index, signal) in signals {
                let machine = &mut self.machines[index];
                let waited_until = machine.state.wakes_at();
                machine.handle(Event::Signal(signal), &mut self.caller);
                // An answer alone does not end the wait, or a large batch would scan all its keys
                // for each.
                waiting = match machine.state {
                    _ if waited_until.is_none() => waiting,
                    State::Done(_) => waiting.saturating_sub(1),
                    _ => 0,
                };
            }
            if waiting == 0 {
                return;
            }
        }
        let now = Moment::now();
        if now >= soft_deadline {
            self.has_tried_soft_timeout = true;
            return self.recheck(Next::Wait).await;
        }
        let is_due = |state: &State| state.wakes_at().is_some_and(|at| now >= at);
        self.tell(Next::Wait, |state| {
            if is_due(state) { Event::Signal(Signal::Wake) } else { Event::Proceed }
        });
    }

    /// Passes a permit on to the keys that queue for it, or gives it up if no key needs it.
    ///
    /// Returns whether any key has moved on.
    pub(super) fn settle_permit(&mut self) -> bool {
        let Some(permit) = &self.caller.permit else { return false };
        let mut states = self.machines.iter().map(|machine| &machine.state);
        if permit.is_granted() && states.clone().any(|state| matches!(state, State::Throttled(..)))
        {
            self.tell(Next::Wait, |_| Event::Permitted);
            return true;
        }
        if !states.any(State::needs_permit) {
            self.caller.permit = None;
        }
        false
    }
}
