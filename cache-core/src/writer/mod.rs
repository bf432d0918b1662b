//! The interface to a store that processes share.
//!
//! `cache-redis` implements it for Redis. A writer moves bytes and runs a few atomic steps;
//! flights, expiry, encoding, batching and retries of evictions are the manager's job.
//!
#![doc = include_str!("guide.md")]

pub mod conformance;
mod interface;
mod op;

pub use bytes::Bytes;

pub use self::interface::{CacheWriter, Listener, Notice, OpResult, Replies, WriterError};
pub use self::op::{
    Claim, Contents, LogPosition, Op, Owner, Record, Reply, Slot, Stamp, Term, Token,
};
pub use crate::format::Shape;
pub use crate::runtime::background;
