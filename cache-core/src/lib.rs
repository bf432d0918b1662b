//! Caching attributes for async functions, with a lock per entry against stampedes.
//!
//! ```
//! use cache_core::{cache_evict, cacheable};
//!
//! #[cacheable(name = "greetings", key = "id", sync = true)]
//! async fn greeting(id: u64) -> Result<Option<String>, std::io::Error> {
//!     Ok(Some(format!("Hello, number {id}")))
//! }
//!
//! #[cache_evict(name = "greetings", key = "id")]
//! async fn forget(id: u64) {}
//!
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! greeting(7).await?; // runs the body
//! greeting(7).await?; // does not
//! forget(7).await;
//! # assert_eq!(cache_core::CacheManager::current().cache("greetings").stats().loads, 1);
//! # Ok(()) }
//! ```
//!
//! With no set-up, entries live in a bounded in-process cache. To share them between processes,
//! [install](CacheManager::install) a [`CacheManager`] with the writer from `cache-redis`.
//!
//! - Attributes: [`cacheable`], [`cacheable_batch`], [`cache_put`], [`cache_evict`].
//! - A cache whose keys and values the compiler checks: [`TypedCache`].
//! - The same without attributes: [`Cache`].
//! - Cached functions that call each other: [`depends_on`], [`untracked`].
//! - Settings: [`CacheConfig`], [`Settings`].
//! - Looking inside: [`CacheManager::caches`], [`Cache::explain`], [`CacheManager::mismatches`].
//! - Evictions from PostgreSQL's commits: the `cache-postgres` crate, which is built on [`feed`].
//! - Other stores: [`writer`].
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `bincode`, `json` | those [`Codec`]s |
//! | `metrics` | counters and histograms through the `metrics` crate |
//! | `tower` | `CacheLayer`, which scopes a manager to each request |
//! | `test-util` | in-process expiry that follows `tokio::time::pause` |

// Each of these imports only from those before it, in this order: `clock`, `runtime`, `stats`,
// `format`, `writer`, `error`, `config`, `memory`, `store`, `engine`, `api`.
mod api;
mod clock;
mod config;
mod engine;
mod error;
mod format;
mod memory;
mod runtime;
mod stats;
mod store;
pub mod writer;

pub use cache_macros::{cache_evict, cache_put, cacheable, cacheable_batch};
pub use cache_syntax::{Jitter, Refresh, Spread, SyntaxError};

pub use self::api::{
    Cache, CacheInfo, CacheKey, CacheManager, CacheManagerBuilder, CacheValue, CallSite, Health,
    KeyOf, Protection, TypedCache, depends_on, untracked,
};
#[cfg(feature = "tower")]
pub use self::api::{CacheLayer, CacheService};
pub use self::config::{CacheConfig, Settings};
pub use self::engine::Mismatch;
pub use self::error::Error;
pub use self::format::{
    Codec, EntryState, Explanation, Hashed, KeyError, LeaseInfo, RecordInfo, Tier, ValueError,
    VoidedBy,
};
pub use self::stats::{MissReasons, Stats};
pub use self::writer::CacheWriter;

/// For crates that evict from a source's own record of its changes, as `cache-postgres` does.
pub mod feed {
    pub use crate::api::Coverage;
    pub use crate::format::FeedTag;
}

/// The names of stored keys, for tools that look at a store from outside.
pub mod stored {
    pub use crate::format::{MalformedKey, Prefix, StoredKey, Target};
}

/// What the attributes expand to, and what this project's own tests need. It is not public API,
/// and changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use core::any::type_name;
    pub use core::ops::ControlFlow::{Break, Continue};
    pub use core::option::Option::{None, Some};
    pub use core::result::Result::{Err, Ok};
    pub use core::time::Duration;

    pub use crate::api::expansion::*;
    pub use crate::engine::{Eviction, Put, ResultOptions};
    #[cfg(fuzzing)]
    pub use crate::format::parse_envelope;
    pub use crate::format::{KeyBuffer, Labels, NO_LABELS, Sharing, Views};
    #[cfg(feature = "test-util")]
    pub use crate::runtime::simulate;
}

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
