//! Waiting for other callers, in this process and in others.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::runtime::Handle;

use super::read::Indices;
use super::{Load, State};
use crate::clock::Moment;
use crate::local::{Exit, Joined, Message, Source, Turn};
use crate::writer::background;

/// Under another executor than Tokio, it borrows the background runtime's timer.
fn sleep_until(moment: Moment) -> tokio::time::Sleep {
    let _timer = Handle::try_current().is_err().then(|| background().enter());
    tokio::time::sleep(moment.since(Moment::now()).into())
}

impl State {
    /// When a waiting key looks again by itself.
    fn next_look(&self) -> Option<Moment> {
        match self {
            Self::Queued(at) | Self::Watching(at) => Some(*at),
            _ => None,
        }
    }
}

impl Load {
    pub(super) async fn wait(&mut self) {
        let takes_stale = self.takes_stale();
        let waiter = self.waiter.as_ref().expect("a key waits only after it left an address");
        let soft_timeout = self.binding.policy.soft_timeout;
        let soft_deadline = (soft_timeout.filter(|_| takes_stale && !waiter.has_tried_stale))
            .map_or(Moment::NEVER, |timeout| waiter.since + timeout);
        let looks = || self.items.iter().filter_map(|item| item.state.next_look());
        let (mut waiting, next_look) = (looks().count(), looks().fold(soft_deadline, Moment::min));
        let (inbox, ticket) = (waiter.inbox.clone(), waiter.ticket);
        let mut alarm = pin!(sleep_until(next_look));
        // Answers alone do not end the wait, or a large batch would scan its keys for each of them.
        while let Some(messages) = poll_fn(|cx| match inbox.poll(cx) {
            Poll::Ready(messages) => Poll::Ready(Some(messages)),
            Poll::Pending => alarm.as_mut().poll(cx).map(|()| None),
        })
        .await
        {
            let mut has_work = false;
            for (index, message) in messages {
                let was_waiting = self.items[index].state.next_look().is_some();
                self.receive(index, message);
                match self.items[index].state {
                    State::Done(_) => waiting -= usize::from(was_waiting),
                    State::Queued(_) | State::Watching(_) => {}
                    _ => has_work = true,
                }
            }
            if has_work || waiting == 0 {
                return;
            }
        }

        let now = Moment::now();
        if now >= soft_deadline {
            self.waiter.iter_mut().for_each(|waiter| waiter.has_tried_stale = true);
            let waiting: Indices = self.indices(|state| state.next_look().is_some()).collect();
            waiting.iter().for_each(|&index| self.count_wait(index));
            return Box::pin(self.answer_with_what_is_left(&waiting)).await;
        }
        for index in 0..self.items.len() {
            let (binding, item) = (&*self.binding, &mut self.items[index]);
            match item.state {
                State::Watching(at) if now >= at => item.state = State::Reading,
                State::Queued(at) if now >= at => {
                    let joined =
                        binding.store.flights.take_over(&item.key, ticket, binding.policy.wait);
                    self.count_wait(index);
                    self.follow(index, joined);
                }
                _ => {}
            }
        }
    }

    fn receive(&mut self, index: usize, message: Message) {
        let item = &mut self.items[index];
        match (message, &item.state) {
            (Message::Recheck, State::Watching(_)) => item.state = State::Reading,
            (Message::Seated(seat, turn), State::Queued(_)) => {
                if turn == Turn::Urgent {
                    self.count_wait(index);
                }
                self.follow(index, Joined::Seated(seat, turn));
            }
            (Message::Served(entry, source), State::Queued(_)) => {
                // It is out of the queue, whether or not it can use this.
                item.state = State::Entering;
                if !self.suits(index, &entry) {
                    return;
                }
                match source {
                    Source::Stale if !self.takes_stale() => {}
                    Source::Stale => self.finish(index, entry.value, source),
                    Source::Load => {
                        self.count_wait(index);
                        self.finish(index, entry.value, source);
                    }
                    Source::Local | Source::Remote => self.hit(index, entry, source, Moment::now()),
                }
            }
            (Message::Seated(seat, _), _) => {
                self.binding.store.flights.leave(&item.key, seat, Exit::Abandoned);
            }
            (Message::Recheck | Message::Served(..), _) => {}
        }
    }

    /// Leaves every flight in which this caller is not loading. Those keys can enter again.
    pub(super) fn stop_waiting(&mut self) {
        for index in 0..self.items.len() {
            if !matches!(self.items[index].state, State::Loading(_) | State::Done(_)) {
                self.start_over(index);
            }
        }
        // A seat may have been sent just before.
        for (index, message) in self.waiter.as_ref().map(|w| w.inbox.drain()).unwrap_or_default() {
            self.receive(index, message);
        }
    }
}
