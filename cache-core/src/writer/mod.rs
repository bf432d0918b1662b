//! The interface to a store that processes share.
//!
//! `cache-redis` implements it for Redis. A writer moves bytes and runs a few atomic steps;
//! flights, expiry, encoding and retries of evictions are the manager's job.
//!
#![doc = include_str!("guide.md")]

mod op;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

pub use bytes::Bytes;
use once_cell::sync::Lazy;
use tokio::runtime::{Builder, Handle};

pub use self::op::{Claim, Op, Owner, Record, Reply, Shape, Slot, Stamp, Term, Token};

/// The replies to one call of [`CacheWriter::execute`].
pub type Replies = Pin<Box<dyn Future<Output = Result<Vec<Reply>, WriterError>> + Send>>;

/// A store that processes share. The [module docs](self) have the model and an example.
pub trait CacheWriter: Send + Sync + 'static {
    /// Runs `ops`, and returns one reply for each, in the same order.
    ///
    /// - Each op is atomic. Those of one call may run in any order, and should share a round trip.
    /// - No op may run before this call. A store must not answer from a lagging replica.
    /// - The future must finish in bounded time. It may be dropped, or moved to another runtime.
    /// - After an error, any of the ops may or may not have run.
    fn execute(&self, ops: Vec<Op>) -> Replies;

    /// Starts passing notices to `listener`. The manager calls it once, before any op.
    ///
    /// Every key that the manager uses starts with `prefix` and a colon. Without notices,
    /// waiters poll, and other processes' near caches lag by up to `near_ttl`.
    fn start(&self, prefix: &str, listener: Listener) {
        let _ = (prefix, listener);
    }

    /// Whether the writer has given up on the store for now.
    ///
    /// Only then may a load that the store cannot confirm answer callers that came after it began.
    fn is_breaker_open(&self) -> bool {
        false
    }
}

/// Why a store did not run some ops. The text must hold no password and no value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WriterError {
    /// The store did not answer.
    #[error("the cache store is unreachable: {0}")]
    Unreachable(Arc<str>),
    /// The store answered with an error, for instance because it is full or read-only.
    #[error("the cache store refused a command: {0}")]
    Refused(Arc<str>),
}

/// Something that happened in the store, or to the link that reports such things.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice<'a> {
    /// A lease on this key ended by [`Op::Fill`] or [`Op::Release`], in any process.
    ///
    /// It is needed only if some claim was answered with [`Claim::Busy`].
    LeaseEnded(&'a [u8]),
    /// Another writer ran [`Op::Delete`] or [`Op::Put`] on this key.
    Invalidated(&'a [u8]),
    /// Notices arrive from now on. Earlier ones may have been lost.
    LinkUp,
    /// Notices no longer arrive.
    LinkDown,
}

/// Takes a writer's notices to its manager.
#[derive(Clone)]
pub struct Listener(Arc<dyn Fn(Notice<'_>) + Send + Sync>);

impl Listener {
    pub(crate) fn new(receive: impl Fn(Notice<'_>) + Send + Sync + 'static) -> Self {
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

/// The runtime for upkeep: lease renewal, notices, reconnection and replay.
///
/// It has one thread for the whole process, started on first use, so upkeep goes on when an
/// application's runtime is blocked or has ended. Tasks on it must not block.
pub fn background() -> &'static Handle {
    static BACKGROUND: Lazy<Handle> = Lazy::new(|| {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("the cache could not create its background runtime");
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("cache-upkeep".to_owned())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))
            .expect("the cache could not start its background thread");
        handle
    });
    &BACKGROUND
}
