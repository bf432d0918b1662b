//! Takes a call from its key to its answer, and carries out puts and evictions.
//!
//! Nothing here knows a value's type or runs a body, so it is compiled once.

mod binding;
mod body;
mod caller;
mod claiming;
mod configuration;
mod context;
mod dependencies;
mod driver;
mod eviction;
mod explain;
mod limiter;
mod loaded;
mod loading;
mod machine;
mod manager;
#[cfg(feature = "metrics")]
mod metrics;
mod namespace;
mod nested;
mod outage;
mod overload;
mod pressure;
mod put;
mod reader;
mod repeats;
mod state;
mod verifier;
mod verifying;
mod visited;
mod waiting;

pub(crate) use self::binding::{Binding, Declaration, Lookup};
pub(crate) use self::context::{Context, Global, Reads, Surroundings};
pub(crate) use self::driver::Driver;
pub use self::eviction::Eviction;
pub use self::loaded::ResultOptions;
pub(crate) use self::loaded::{Loaded, Trim};
pub(crate) use self::manager::{Manager, NamedCache};
pub(crate) use self::namespace::Namespace;
pub use self::put::Put;
pub(crate) use self::reader::{Request, Want};
pub(crate) use self::state::Next;
pub use self::verifier::Mismatch;
