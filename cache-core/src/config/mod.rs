//! Settings: what users write, and what the engine makes of it.

mod cache_config;
mod layers;
mod live;
mod policy;
mod settings;
mod text;

pub use self::cache_config::CacheConfig;
pub(crate) use self::cache_config::with_settings;
pub(crate) use self::layers::{Layer, Layers};
pub(crate) use self::live::LivePolicy;
pub(crate) use self::policy::{MaxLoads, Policy, SiteFacts, ValueFacts};
pub use self::settings::Settings;
