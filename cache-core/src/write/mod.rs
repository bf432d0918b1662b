//! Changing entries: evictions, puts, and the transactions that defer them.

mod evict;
mod put;
mod transaction;

pub use self::evict::Eviction;
pub(crate) use self::evict::Target;
pub use self::put::Put;
pub(crate) use self::transaction::Transaction;
