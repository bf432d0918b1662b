//! The feed on real PostgreSQL and Redis. Every write here is plain SQL.

mod blog;
mod faults;
mod following;
mod setup;
mod values;
