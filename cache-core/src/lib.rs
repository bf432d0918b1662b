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
//! - The same without attributes: [`Cache`].
//! - Settings: [`CacheConfig`], [`Settings`].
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

mod call;
mod clock;
mod config;
mod entry;
mod error;
mod expiry;
mod handle;
mod key;
#[cfg(feature = "tower")]
mod layer;
mod load;
mod local;
mod manager;
#[cfg(feature = "metrics")]
mod metrics;
mod remote;
mod stats;
mod value;
mod write;
pub mod writer;

pub use cache_macros::{cache_evict, cache_put, cacheable, cacheable_batch};
pub use cache_syntax::{Jitter, Refresh, Spread, SyntaxError};

pub use self::call::{CacheKey, CacheValue};
pub use self::config::{CacheConfig, Settings};
pub use self::error::{Error, KeyError, ValueError};
pub use self::handle::Cache;
#[cfg(feature = "tower")]
pub use self::layer::{CacheLayer, CacheService};
pub use self::manager::{CacheManager, CacheManagerBuilder, Health};
pub use self::stats::Stats;
pub use self::value::Codec;
#[cfg(fuzzing)]
pub use self::value::parse_envelope;
pub use self::writer::CacheWriter;

/// What the attributes expand to. It is not public API, and changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use core::ops::ControlFlow::{Break, Continue};
    pub use core::option::Option::{None, Some};
    pub use core::result::Result::{Err, Ok};
    pub use core::time::Duration;

    pub use crate::call::*;
    pub use crate::key::{Labels, NO_LABELS};
    pub use crate::load::Verdict;
    pub use crate::write::{Eviction, Put};
}

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
