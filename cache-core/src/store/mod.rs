//! The manager's side of the shared store: what it asks of its writer, and in which order.

mod batcher;
mod client;
mod examine;
mod hints;
mod leases;
mod pending;
mod read;
mod stamps;
mod streak;
mod write;

pub(crate) use self::client::Store;
pub(crate) use self::leases::{Leases, RENEWED_WAITS, Renewer};
pub(crate) use self::read::{ReadResults, Records, Stored};
pub(crate) use self::stamps::Stamps;
pub(crate) use self::write::{Fence, Write, WriteKind, Written};
