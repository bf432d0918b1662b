//! Evicts `cache-core`'s entries from PostgreSQL's commits, whoever makes them.
//!
//! A function says which rows it reads, and a [`ChangeFeed`] follows logical replication.
//!
//! ```no_run
//! use cache_core::{CacheManager, cacheable};
//! use cache_postgres::{ChangeFeed, rows};
//!
//! #[cacheable(name = "titles", key = author, tags = [rows("post", "author_id", author)])]
//! async fn titles(db: &sqlx::PgPool, author: i64) -> sqlx::Result<Vec<String>> {
//!     let query = sqlx::query_scalar("SELECT title FROM post WHERE author_id = $1");
//!     query.bind(author).fetch_all(db).await
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), cache_postgres::Error> {
//! let feed = ChangeFeed::new("postgres://app@localhost/blog")
//!     .watch("post", ["id", "author_id"])
//!     .start(&CacheManager::current())
//!     .await?;
//! feed.caught_up().await?; // every commit before this call has been evicted
//! # Ok(()) }
//! ```
//!
//! It needs PostgreSQL 14 or later, with `wal_level = logical`.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `sslmode=require` and stricter, through rustls |
//! | `metrics` | gauges through the `metrics` crate |

mod catalog;
mod catch_up;
mod changes;
mod connection;
mod error;
mod feed;
mod health;
mod leader;
mod message;
mod registry;
mod setup;
mod shared;
mod slot;
mod snapshot;
mod supervisor;
mod tag;
mod watch;

pub use self::error::Error;
pub use self::feed::{ChangeFeed, RunningFeed};
pub use self::health::FeedHealth;
pub use self::tag::{rows, table};
