use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::{Mutex, Seat, Turn};
use crate::entry::Entry;

/// What a flight tells a caller about one of its keys.
#[derive(Debug)]
pub(crate) enum Message {
    /// Another caller got the entry.
    Served(Entry, Source),
    /// It is this caller's turn to get it.
    Seated(Seat, Turn),
    /// The lease that it watches may have ended.
    Recheck,
}

/// Where an entry came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Local,
    Remote,
    Load,
    /// Expired, and standing in for a failing load.
    Stale,
}

/// One caller's messages, each with the index of the key that it is about.
#[derive(Debug, Default)]
pub(crate) struct Inbox(Mutex<Mail>);

#[derive(Debug, Default)]
struct Mail {
    messages: Vec<(usize, Message)>,
    waker: Option<Waker>,
}

impl Inbox {
    pub(crate) fn poll(&self, cx: &Context<'_>) -> Poll<Vec<(usize, Message)>> {
        let mut mail = self.0.lock();
        if mail.messages.is_empty() {
            mail.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(std::mem::take(&mut mail.messages))
    }

    pub(crate) fn drain(&self) -> Vec<(usize, Message)> {
        std::mem::take(&mut self.0.lock().messages)
    }
}

/// Where to send messages about one key of one caller.
#[derive(Debug)]
pub(crate) struct Address {
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) index: usize,
}

impl Address {
    /// Returns the waker, so that the sender can let go of its own lock before it wakes anyone.
    pub(super) fn send(self, message: Message) -> Option<Waker> {
        let mut mail = self.inbox.0.lock();
        mail.messages.push((self.index, message));
        mail.waker.take()
    }
}
