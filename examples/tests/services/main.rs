//! Runs the services as a user would, over HTTP.

mod blog;
mod catalogue;
mod service;
