//! The typed layer between an annotated function and the untyped load path.
//!
//! The attributes expand to calls on this module and hold no caching logic. Nothing here needs the
//! body to be `Send`, and no error that is not `Send` is held across an await.

mod access;
mod arguments;
mod batch;
mod body;
mod holding;
mod miss;
pub mod probe;
mod put;
mod query;
mod returns;
mod single;
mod site;

pub(crate) use self::access::Kind;
pub use self::access::{Access, CacheValue, Form, LocalValue};
pub use self::arguments::{CacheKey, KeyPart, again, detached, lend, manager};
pub use self::batch::{Batch, BatchMap, elements};
pub use self::holding::{Holding, Kept};
pub use self::miss::Miss;
pub use self::probe::Probe;
pub(crate) use self::query::Query;
pub use self::returns::Returns;
pub use self::single::{Call, no_verdict};
pub use self::site::Site;
