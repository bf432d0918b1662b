//! What users call, and what the attributes expand to.
//!
//! This is the typed layer over the engine, and it holds no caching logic. Nothing here needs the
//! body to be `Send`, and no error that is not `Send` is held across an await.

mod access;
mod arguments;
mod background;
mod batch;
mod body;
mod builder;
mod call;
mod collection;
mod continuation;
mod feed;
mod form;
mod handle;
mod holding;
mod inventory;
mod key;
mod key_of;
#[cfg(feature = "tower")]
mod layer;
mod manager;
mod manual;
mod probe;
mod put;
mod query;
mod returns;
mod run;
mod site;
mod tracking;
mod typed;
mod typed_checks;

pub use self::access::CacheValue;
pub use self::builder::CacheManagerBuilder;
pub use self::feed::Coverage;
pub use self::handle::Cache;
pub use self::inventory::{CacheInfo, CallSite};
pub use self::key::CacheKey;
pub use self::key_of::KeyOf;
#[cfg(feature = "tower")]
pub use self::layer::{CacheLayer, CacheService};
pub use self::manager::{CacheManager, Health, Protection};
pub use self::tracking::{depends_on, untracked};
pub use self::typed::TypedCache;

/// What the attributes expand to.
pub(crate) mod expansion {
    pub use super::access::{copy, take};
    pub use super::arguments::{BatchArgument, again, borrowed, detached, eviction, manager};
    pub use super::background::KeyCheck;
    pub use super::batch::{Batch, elements};
    pub use super::call::{Call, any_error, no_error, no_result_options};
    pub use super::continuation::Continuation;
    pub use super::form::{Constructed, no_constructor};
    pub use super::key::{EncodedKey, KeyPart, KeyView};
    pub use super::probe::{Probe, WithConstructor, traits};
    pub use super::returns::error;
    pub use super::run::Run;
    pub use super::site::{Attribute, Site, checked_name};
    pub use super::typed_checks::Declared;
}
