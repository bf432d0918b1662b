//! The database that the catalogue service and the lab share.

mod database;
pub mod service;

pub use self::database::{Database, Product};
