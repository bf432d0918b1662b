use std::time::Duration;

use cache_syntax::{Jitter, Refresh};

use super::cache_config::CacheConfig;
use crate::clock::{LONGEST, Moment, Nanos};
use crate::format::{Codec, Lifetimes};
use crate::runtime::random;

/// The settings of one call site, with every gap filled.
#[derive(Debug, Clone)]
pub(crate) struct Policy {
    /// What the rest is made from.
    pub(crate) settings: CacheConfig,
    pub(crate) enabled: bool,
    pub(crate) sync: bool,
    ttl: Nanos,
    /// The `ttl` that the attribute or the cache's own settings give. It caps `ttl_from`.
    explicit_ttl: Option<Nanos>,
    none_ttl: Nanos,
    /// The oldest "not found" and the oldest value that its explicit settings allow a reader.
    age_limits: [Nanos; 2],
    /// The same for the entries that it stored itself.
    own_age_limits: [Nanos; 2],
    jitter: Jitter,
    idle: Nanos,
    group_max_age: Nanos,
    pub(crate) refresh: Refresh,
    pub(crate) beta: f64,
    pub(crate) stale_if_error: Nanos,
    pub(crate) soft_timeout: Option<Nanos>,
    pub(crate) lease: Nanos,
    pub(crate) wait: Nanos,
    pub(crate) outage_ttl: Nanos,
    pub(crate) verify: f64,
    /// Whether the in-process tier holds entries, alone or as a near cache.
    pub(crate) uses_memory: bool,
    pub(crate) near_ttl: Nanos,
    pub(crate) max_loads: Option<MaxLoads>,
    pub(crate) max_entries: u64,
    pub(crate) max_bytes: u64,
    pub(crate) max_stored_bytes: u64,
    pub(crate) codec: Codec,
    pub(crate) lossy: bool,
    pub(crate) compress_above: Option<u64>,
}

/// A `max_loads`. Where call sites differ, the least of these applies to them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MaxLoads {
    Explicit(u32),
    Default(u32),
}

/// What a call site is, whatever its settings.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SiteFacts {
    /// Whether its entries go to a store.
    pub(crate) is_shared: bool,
    /// Whether it knows its own entries, and they take their lifetimes from its settings alone.
    pub(crate) sets_own_lifetimes: bool,
}

/// What a loaded value contributes to its own lifetime.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ValueFacts {
    pub(crate) is_found: bool,
    pub(crate) is_grouped: bool,
    pub(crate) ttl_from: Option<Duration>,
    pub(crate) load_time: Nanos,
}

impl Policy {
    pub(crate) fn new(explicit: &CacheConfig, defaults: &CacheConfig, site: SiteFacts) -> Self {
        let config = explicit.or(defaults).or_built_in();
        let time = |set: Option<Duration>| Nanos::from(set.unwrap_or_default());
        let mut policy = Self {
            age_limits: [Nanos(u64::MAX); 2],
            own_age_limits: [Nanos(u64::MAX); 2],
            lossy: config.lossy.unwrap_or_default(),
            enabled: config.enabled.unwrap_or_default(),
            sync: config.sync.unwrap_or_default(),
            ttl: time(config.ttl),
            explicit_ttl: explicit.ttl.map(Nanos::from),
            none_ttl: time(config.none_ttl),
            jitter: config.jitter.unwrap_or_default(),
            idle: time(config.idle),
            group_max_age: time(config.group_max_age),
            refresh: config.refresh.unwrap_or_default(),
            beta: config.beta.unwrap_or_default(),
            // A record's lifetime and this together must stay within the longest time.
            stale_if_error: time(config.stale_if_error).min((LONGEST / 2).into()),
            soft_timeout: config.soft_timeout.map(Nanos::from),
            lease: time(config.lease),
            wait: time(config.wait),
            outage_ttl: time(config.outage_ttl),
            verify: config.verify.unwrap_or_default(),
            uses_memory: !site.is_shared || config.near.unwrap_or_default(),
            near_ttl: time(config.near_ttl),
            max_loads: (explicit.max_loads.map(MaxLoads::Explicit))
                .or(defaults.max_loads.map(MaxLoads::Default)),
            max_entries: config.max_entries.unwrap_or_default(),
            max_bytes: config.max_bytes.unwrap_or_default(),
            max_stored_bytes: config.max_stored_bytes.unwrap_or_default(),
            codec: config.codec.unwrap_or_default(),
            compress_above: config.compress_above,
            settings: config,
        };
        let [none, value] = [explicit.none_ttl, explicit.ttl]
            .map(|ttl| ttl.map_or(Nanos(u64::MAX), |ttl| policy.longest(ttl.into())));
        policy.age_limits = [none.min(value), value];
        policy.own_age_limits = match site.sets_own_lifetimes {
            // The defaults count too, as they may have been lowered since.
            true => [false, true].map(|is_found| policy.longest_lifetime(is_found)),
            false => policy.age_limits,
        };
        policy
    }

    /// For one call that gives its own `ttl`. An explicit one still caps it, as readers go by that.
    pub(crate) fn with_ttl(&self, ttl: Duration) -> Self {
        Self {
            ttl: self.explicit_ttl.map_or(ttl.into(), |cap| cap.min(ttl.into())),
            ..self.clone()
        }
    }

    /// The oldest entry that a reader takes, though it was stored to live longer.
    pub(crate) fn age_limit(&self, is_found: bool, is_own: bool) -> Nanos {
        (if is_own { self.own_age_limits } else { self.age_limits })[usize::from(is_found)]
    }

    /// The longest that an entry would live if it were loaded now, without `ttl_from`.
    pub(crate) fn longest_lifetime(&self, is_found: bool) -> Nanos {
        self.longest(if is_found { self.ttl } else { self.none_ttl.min(self.ttl) })
    }

    /// Draws the lifetime of a value, or `None` if it must not be stored.
    pub(crate) fn lifetimes(&self, value: ValueFacts) -> Option<Lifetimes> {
        let mut grace = self.stale_if_error;
        let (lifetime, max_age) = match value.ttl_from.map(Nanos::from) {
            Some(own) => {
                // The value says when it stops being true, so nothing may extend it.
                grace = Nanos::ZERO;
                let ttl = self.explicit_ttl.map_or(own, |cap| cap.min(own));
                let lifetime = self.jittered(ttl, random()).min(own);
                (lifetime, lifetime)
            }
            None if !value.is_found => {
                let ttl = self.none_ttl.min(self.ttl);
                let lifetime = self.jittered(ttl, random()).min(self.longest(self.ttl));
                (lifetime, lifetime)
            }
            // The group's deadline is jittered instead.
            None if value.is_grouped => {
                let lifetime = self.longest(self.ttl);
                (lifetime, self.group_max_age.max(lifetime))
            }
            None => {
                let lifetime = self.jittered(self.ttl, random());
                (lifetime, lifetime)
            }
        };
        let lifetimes =
            Lifetimes { lifetime, max_age, grace, idle: self.idle, load_time: value.load_time };
        (lifetime > Nanos::ZERO).then_some(lifetimes)
    }

    /// Draws the lifetime of a new group.
    pub(crate) fn group_lifetime(&self) -> Nanos {
        self.jittered(self.ttl, random()).max(Nanos::from_millis(1))
    }

    /// From when a hit reads a near copy again, early enough that no other has to wait for it.
    pub(crate) fn revalidates_from(&self, trusted_until: Moment) -> Moment {
        trusted_until - self.near_ttl.times(0.25)
    }

    fn longest(&self, ttl: Nanos) -> Nanos {
        if ttl == Nanos::ZERO { ttl } else { (*self.jitter.bounds(ttl.into()).end()).into() }
    }

    /// `draw` is random in [0, 1).
    fn jittered(&self, ttl: Nanos, draw: f64) -> Nanos {
        let Nanos(shortest) = Nanos::from(*self.jitter.bounds(ttl.into()).start());
        Nanos(shortest + Nanos(self.longest(ttl).0 - shortest).times(draw).0)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_jitter_form_spreads_evenly_within_its_bounds() {
        for (form, shortest, longest) in [("-10%", 90, 100), ("+-10%", 90, 110), ("+3m", 100, 280)]
        {
            let config = CacheConfig::default().jitter(form.parse().unwrap());
            let policy = Policy::new(&config, &config, SiteFacts::default());
            let [shortest, longest] = [shortest, longest].map(|secs: u64| secs * 1_000_000_000);
            let mut rng = StdRng::seed_from_u64(1);
            let mut tenths = [0; 10];
            for _ in 0..20_000 {
                let Nanos(drawn) = policy.jittered(Nanos::from_millis(100_000), rng.random());
                assert!((shortest..=longest).contains(&drawn), "{form}: {drawn}");
                tenths[((drawn - shortest) * 10 / (longest - shortest + 1)) as usize] += 1;
            }
            assert!(tenths.iter().all(|n| (1850..2150).contains(n)), "{form}: {tenths:?}");
        }
    }
}
