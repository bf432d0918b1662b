use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;

use super::op::{Op, Reply};

/// What became of one [`Op`].
pub type OpResult = Result<Reply, WriterError>;

/// The results of one call of [`CacheWriter::execute`].
pub type Replies = Pin<Box<dyn Future<Output = Vec<OpResult>> + Send>>;

/// A store that processes share. The [module docs](super) have the model and an example.
pub trait CacheWriter: Send + Sync + 'static {
    /// Runs `ops`, and returns one result for each, in the same order.
    ///
    /// - Each op is atomic. Those of one call may run in any order, and should share a round trip.
    /// - No op may run before this call. A store must not answer from a lagging replica.
    /// - The future must finish in bounded time. The manager polls it to its end even if a caller
    ///   gives up, and may move it to another runtime for that.
    fn execute(&self, ops: Vec<Op>) -> Replies;

    /// Starts passing notices to `listener`. The manager calls it once, before any op.
    ///
    /// Every key that the manager uses starts with `prefix` and a colon. Those of stamps go on with
    /// `~`, and those of entries never do. Without notices, waiters poll,
    /// and other processes' near caches lag by up to `near_ttl`.
    fn start(&self, prefix: &str, listener: Listener) {
        let _ = (prefix, listener);
    }

    /// Waits until the listener has had every notice that the store had sent before this call.
    ///
    /// It gives `false` if it cannot make sure of that, and must finish in bounded time.
    fn flush_notices(&self) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        Box::pin(std::future::ready(false))
    }

    /// `false` while the writer has given up on the part of the store that holds `key`.
    ///
    /// Only then may a load that the store cannot confirm answer callers that came after it began.
    fn is_reachable(&self, key: &[u8]) -> bool {
        let _ = key;
        true
    }

    /// What an operator should fix just now, in any part of the store. It shows in the manager's health.
    fn problem(&self) -> Option<WriterError> {
        None
    }
}

/// Why an op has no reply. The text must hold no password and no value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriterError {
    /// The store is unreachable. The op has not run, and never will.
    #[error("the cache store is unreachable: {0}")]
    NotSent(Arc<str>),
    /// The op was sent and not answered. It may have run, or may run later.
    #[error("the cache store did not answer: {0}")]
    OutcomeUnknown(Arc<str>),
    /// The store answered with an error, for instance because it is full or read-only.
    #[error("the cache store refused a command: {0}")]
    Refused(Arc<str>),
    /// The writer does not know this op.
    #[error("the cache writer does not support this op")]
    Unsupported,
}

/// Something that happened in the store, or to the link that reports such things.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice<'a> {
    /// A lease on this key ended by [`Op::Fill`] or [`Op::Release`], in any process.
    ///
    /// It is needed only if some claim was answered with [`Busy`](super::Claim::Busy).
    LeaseEnded(&'a [u8]),
    /// Another writer ran [`Op::Delete`], [`Op::Put`] or [`Op::Replace`] on this key.
    Invalidated(&'a [u8]),
    /// This writer had confirmed the deletion of these keys, but a failover may have undone that.
    /// The manager evicts them again.
    MayBeLost(&'a [Bytes]),
    /// Notices arrive from now on. Earlier ones may have been lost.
    LinkUp,
    /// Notices no longer arrive.
    LinkDown,
}

/// Takes a writer's notices to its manager.
#[derive(Clone)]
pub struct Listener(Arc<dyn Fn(Notice<'_>) + Send + Sync>);

impl Listener {
    /// One that gives each notice to `receive`, which must not block. A manager makes its own.
    pub fn new(receive: impl Fn(Notice<'_>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(receive))
    }

    /// Delivers a notice. It does not block, and does nothing once the manager is dropped.
    pub fn notify(&self, notice: Notice<'_>) {
        (self.0)(notice);
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}
