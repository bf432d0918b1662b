use std::time::Duration;

use cache_syntax::{Jitter, Refresh};
use serde::{Deserialize, Serialize};

use super::text;
use crate::clock::LONGEST;
use crate::format::Codec;

macro_rules! cache_config {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $parser:literal,)*) => {
        /// Settings for one cache, or the defaults for all.
        ///
        /// Each setting comes from the manager's entry for the cache if that sets it, else from
        /// the attribute, else from the manager's defaults. It serializes and deserializes in the attribute's
        /// syntax, such as `ttl = "1h 30m"`.
        ///
        /// ```
        /// # use std::time::Duration;
        /// # use cache_core::CacheConfig;
        /// let config = CacheConfig::default().ttl(Duration::from_secs(600)).near(true);
        /// ```
        #[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        #[must_use]
        #[non_exhaustive]
        pub struct CacheConfig {
            $($(#[$doc])*
            #[serde(deserialize_with = $parser, serialize_with = "text::write")]
            #[serde(skip_serializing_if = "Option::is_none")]
            pub $name: Option<$type>,)*
        }

        impl CacheConfig {
            /// Sets nothing. Unlike `default`, it can be used in a constant.
            pub const fn new() -> Self {
                Self { $($name: None,)* }
            }

            $($(#[$doc])*
            pub const fn $name(mut self, $name: $type) -> Self {
                self.$name = Some($name);
                self
            })*

            /// These settings, with the gaps filled from `fallback`.
            pub(crate) fn or(&self, fallback: &Self) -> Self {
                Self { $($name: self.$name.or(fallback.$name),)* }
            }
        }
    };
}

/// Gives the list of settings to a macro.
macro_rules! with_settings {
    ($macro:ident) => {
        $macro! {
            /// With `false`, every call runs its body. Evictions still reach the store. Default: `true`.
            enabled: bool = "text::flag",
            /// With `false`, callers never wait for each other's loads. Default: `true`.
            sync: bool = "text::flag",
            /// How long a value lives. Zero stores nothing. Default: 5 minutes.
            ttl: Duration = "text::duration",
            /// How long "not found" lives, at most `ttl`. Default: 30 seconds.
            none_ttl: Duration = "text::duration",
            /// The random change to each lifetime. Default: up to 10% shorter.
            jitter: Jitter = "text::parsed",
            /// Ends an entry that is not read for this long. It must be shorter than `ttl`. Default: off.
            idle: Duration = "text::duration",
            /// The age at which a member of a group ends, however often the group is extended.
            /// Default: 4 × `ttl`.
            group_max_age: Duration = "text::duration",
            /// How an entry is reloaded before it expires. Default: inline.
            refresh: Refresh = "text::parsed",
            /// Above 1, entries are refreshed earlier; below, later. Default: 1.
            beta: f64 = "text::parsed",
            /// For this long after expiry, a failing body is answered with the old value. Default: off.
            stale_if_error: Duration = "text::duration",
            /// The longest that a caller waits for another's load while `stale_if_error` offers a value.
            /// Default: off.
            soft_timeout: Duration = "text::duration",
            /// How long a dead loader keeps its lock. A live one renews it. Default: 5 seconds.
            lease: Duration = "text::duration",
            /// How long a load may run before one caller per process starts another.
            /// Default: 30 seconds.
            wait: Duration = "text::duration",
            /// The most bodies of the cache that run at once in a process. Default: no limit until
            /// the source is overloaded, and then one that adapts to it.
            max_loads: u32 = "text::parsed",
            /// How long a process keeps values while the store is away and the source is
            /// overloaded. Zero keeps none. Default: 30 seconds.
            outage_ttl: Duration = "text::duration",
            /// Repeats each eviction after this long, for bodies that read a replica. Default: off.
            replica_lag: Duration = "text::duration",
            /// The share of hits, from 0 to 1, that also run the body, to find entries that are
            /// wrong. Default: 0.
            verify: f64 = "text::share",
            /// Keeps copies of shared entries in the process. Default: `false`.
            near: bool = "text::flag",
            /// The longest that a near copy is served without asking the store. Default: 2 seconds.
            near_ttl: Duration = "text::duration",
            /// The most entries that the process holds per value type. Default: 100,000.
            max_entries: u64 = "text::parsed",
            /// Roughly the most bytes that the process holds per value type. Default: 128 MiB.
            max_bytes: u64 = "text::size",
            /// The largest value that goes to the store, after any compression. Redis serves nobody
            /// else while it takes one in. Default: 8 MiB.
            max_stored_bytes: u64 = "text::size",
            /// How values are encoded for the store. Default: MessagePack.
            codec: Codec = "text::parsed",
            /// Stores a value although serde changes it, as by leaving out a field. Default: `false`.
            lossy: bool = "text::flag",
            /// Compresses encoded values that are larger than this many bytes. Default: off.
            compress_above: u64 = "text::size",
        }
    };
}
pub(crate) use with_settings;

with_settings!(cache_config);

impl CacheConfig {
    /// These settings, with the built-in default for each gap that has one.
    pub(crate) fn or_built_in(&self) -> Self {
        let (secs, ttl) = (Duration::from_secs, self.ttl.unwrap_or(cache_syntax::DEFAULT_TTL));
        let built_in = Self::new()
            .enabled(true)
            .sync(true)
            .ttl(ttl)
            .none_ttl(secs(30))
            .jitter(Jitter::default())
            .group_max_age(ttl.saturating_mul(4).min(LONGEST.max(ttl)))
            .refresh(Refresh::default())
            .beta(1.0)
            .lease(secs(5))
            .wait(secs(30))
            .outage_ttl(secs(30))
            .verify(0.0)
            .near(false)
            .near_ttl(secs(2))
            .max_entries(100_000)
            .max_bytes(128 << 20)
            .max_stored_bytes(8 << 20)
            .codec(Codec::default())
            .lossy(false);
        self.or(&built_in)
    }

    /// Names the first setting that cannot work.
    pub(crate) fn check(&self) -> Result<(), String> {
        let ttl = self.ttl.unwrap_or(cache_syntax::DEFAULT_TTL);
        if let Some(idle) = self.idle {
            cache_syntax::check_idle(idle, ttl).map_err(|error| error.to_string())?;
        }
        self.jitter.map(Jitter::check).transpose().map_err(|error| error.to_string())?;
        let rules = [
            (
                self.lease.is_some_and(|lease| lease < Duration::from_millis(10)),
                "`lease` must be at least 10ms",
            ),
            (self.wait.is_some_and(|wait| wait.is_zero()), "`wait` must not be zero"),
            (
                self.verify.is_some_and(|share| !(0.0..=1.0).contains(&share)),
                "`verify` must be a share from 0 to 1",
            ),
            (self.max_loads == Some(0), "`max_loads` must be at least 1"),
            (
                self.beta.is_some_and(|beta| !beta.is_finite() || beta < 0.0),
                "`beta` must be a number that is not negative",
            ),
            (
                self.max_entries == Some(0) || self.max_bytes == Some(0),
                "`max_entries` and `max_bytes` must not be zero; use `enabled = false`",
            ),
            (
                self.group_max_age.is_some_and(|age| age < ttl),
                "`group_max_age` must be at least `ttl`",
            ),
        ];
        match rules.into_iter().find(|(is_broken, _)| *is_broken) {
            Some((_, rule)) => Err(rule.to_owned()),
            None => Ok(()),
        }
    }
}
