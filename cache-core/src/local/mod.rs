//! The in-process tier: the only tier by default, and the near cache in front of a store.

mod flight;
mod inbox;
#[cfg(test)]
mod interleavings;
mod labels;
mod pauses;
mod store;
mod table;

pub(crate) use self::flight::{Exit, Joined, PutToken, Seat, Ticket, Turn};
pub(crate) use self::inbox::{Address, Inbox, Message, Source};
pub(crate) use self::labels::LabelBoard;
pub(crate) use self::pauses::Pause;
pub(crate) use self::store::{Basis, Keep, Mark, Store};
pub(crate) use self::table::Resident;

#[cfg(not(test))]
use parking_lot::Mutex;

// Unit tests run flights under a scheduler that explores their interleavings.
#[cfg(test)]
use self::interleavings::Mutex;
