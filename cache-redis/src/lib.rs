//! The Redis store for `cache-core`.
//!
//! ```no_run
//! use cache_core::CacheManager;
//! use cache_redis::RedisCacheWriter;
//!
//! let manager = CacheManager::builder()
//!     .writer(RedisCacheWriter::open("redis://127.0.0.1")?)
//!     .build()?;
//! manager.install()?;
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```
//!
//! It works with Redis 6.2 and later, and with Valkey. [`Server`] describes the other topologies.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `deadpool` (default) | `RedisCacheWriter::from_pool` |
//! | `cluster` | `Server::cluster` |
//! | `sentinel` | `Server::sentinel` |
//! | `tls` | `rediss://` URLs and `Server::tls`, through rustls |

mod breaker;
mod clock;
#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod credentials;
mod dialer;
mod echoes;
mod error;
mod identity;
mod link;
mod monitor;
mod node;
mod notices;
mod options;
#[cfg(feature = "deadpool")]
mod pool;
mod protocol;
mod recent;
mod router;
mod scan;
mod scripts;
#[cfg(feature = "sentinel")]
mod sentinel;
mod server;
mod session;
mod stream;
#[cfg(feature = "tls")]
mod tls;
mod url;
mod watchdog;
mod writer;

#[cfg(feature = "tls")]
pub use redis::{ClientTlsConfig, TlsCertificates};

pub use self::credentials::Credentials;
#[cfg(feature = "deadpool")]
pub use self::pool::Pool;
pub use self::scan::Scan;
pub use self::server::Server;
pub use self::url::OpenError;
pub use self::writer::RedisCacheWriter;
