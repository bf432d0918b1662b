//! When an entry ends, when its idle time restarts, and when it is refreshed early.

use crate::clock::{Moment, Nanos};

/// The durations that are fixed when an entry is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Lifetimes {
    /// How long it lives after it is written or its group is extended.
    pub(crate) lifetime: Nanos,
    /// The age that nothing extends it past. Outside a group, this is `lifetime`.
    pub(crate) max_age: Nanos,
    /// How long after expiry it may answer for a failing body.
    pub(crate) grace: Nanos,
    /// How long it lives unread, or zero.
    pub(crate) idle: Nanos,
    /// How long its load took: XFetch's Δ.
    pub(crate) load_time: Nanos,
}

impl Lifetimes {
    /// Ends every part of it within `time`.
    pub(crate) fn within(self, time: Nanos) -> Self {
        let (lifetime, max_age) = (self.lifetime.min(time), self.max_age.min(time));
        Self { lifetime, max_age, grace: self.grace.min(Nanos(time.0 - max_age.0)), ..self }
    }
}

/// A group's current period.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GroupTerm {
    pub(crate) deadline: Moment,
    pub(crate) lifetime: Nanos,
}

/// An entry's [`Lifetimes`] on this process's clock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Expiry {
    pub(crate) lifetimes: Lifetimes,
    born: Moment,
    expires: Moment,
    /// The end that its group sets.
    ceiling: Moment,
}

/// `-ln(u)` for the smallest `u` that a draw can give.
const LARGEST_DRAW: f64 = 37.0;

impl Expiry {
    pub(crate) fn begin(lifetimes: Lifetimes, now: Moment) -> Self {
        let mut expiry = Self::resume(lifetimes, now, Moment::NEVER);
        if lifetimes.idle > Nanos::ZERO {
            expiry.expires = expiry.expires.min(now + lifetimes.idle);
        }
        expiry
    }

    /// The life of an entry that the store keeps until `kept_until`.
    pub(crate) fn resume(lifetimes: Lifetimes, born: Moment, kept_until: Moment) -> Self {
        let expires = (kept_until - lifetimes.grace).min(born + lifetimes.max_age);
        Self { lifetimes, born, expires, ceiling: Moment::NEVER }
    }

    pub(crate) fn join_group(&mut self, group: GroupTerm) {
        // A group that a longer-lived member opened must not stretch this one's `ttl`.
        let renewed = self.born.max(group.deadline - group.lifetime);
        self.ceiling = self.ceiling.min(group.deadline).min(renewed + self.lifetimes.lifetime);
    }

    /// Ends it at this age, if it was written to live longer. Returns whether it was.
    pub(crate) fn limit_age(&mut self, age: Nanos) -> bool {
        let is_longer = self.lifetimes.lifetime > age;
        if is_longer {
            (self.lifetimes.lifetime, self.lifetimes.max_age) = (age, age);
            self.expires = self.expires.min(self.limit());
        }
        is_longer
    }

    /// Ends it at this age or its lifetime, whichever comes first, whatever its group does.
    pub(crate) fn end_by_age(&mut self, age: Nanos) {
        self.end_by(self.born + age.min(self.lifetimes.lifetime));
    }

    pub(crate) fn end_by(&mut self, end: Moment) {
        self.ceiling = self.ceiling.min(end);
    }

    pub(crate) fn born(&self) -> Moment {
        self.born
    }

    pub(crate) fn fresh_until(&self) -> Moment {
        self.expires.min(self.ceiling)
    }

    /// The end of the time in which it may answer for a failing body.
    pub(crate) fn usable_until(&self) -> Moment {
        self.kept_until().min(self.ceiling)
    }

    /// How long the store must keep it, given that its group may be extended.
    pub(crate) fn kept_until(&self) -> Moment {
        self.expires + self.lifetimes.grace
    }

    /// The latest that restarts of its idle time can keep it.
    pub(crate) fn kept_until_at_most(&self) -> Moment {
        self.limit() + self.lifetimes.grace
    }

    fn limit(&self) -> Moment {
        self.born + self.lifetimes.max_age
    }

    /// From when a hit should restart `idle`. Waiting for a quarter of it bounds the writes.
    pub(crate) fn touches_from(&self) -> Moment {
        if self.lifetimes.idle == Nanos::ZERO || self.expires >= self.limit() {
            return Moment::NEVER;
        }
        self.expires - self.lifetimes.idle.times(0.75)
    }

    pub(crate) fn touch(&mut self, now: Moment) {
        self.expires = (now + self.lifetimes.idle).min(self.limit());
    }

    /// From when a hit can win [`Expiry::draws_refresh`].
    ///
    /// Never in the first half of a life, or a load that is slow for its `ttl` would be repeated
    /// without pause.
    pub(crate) fn refreshes_from(&self, beta: f64) -> Moment {
        let earliest = self.limit() - self.lifetimes.load_time.times(beta * LARGEST_DRAW);
        earliest.max(self.born + Nanos(self.lifetimes.max_age.0 / 2))
    }

    /// XFetch (Vattani, Chierichetti and Lowenstein, 2015): `now − Δ·β·ln(u) ≥ expiry`.
    ///
    /// `draw` is random in [0, 1).
    pub(crate) fn draws_refresh(&self, now: Moment, beta: f64, draw: f64) -> bool {
        let u = 1.0 - draw;
        now + self.lifetimes.load_time.times(-beta * u.ln()) >= self.limit()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn expiry(ttl_millis: u64, load_millis: u64) -> Expiry {
        let [ttl, load_time] = [ttl_millis, load_millis].map(Nanos::from_millis);
        let lifetimes =
            Lifetimes { lifetime: ttl, max_age: ttl, load_time, ..Lifetimes::default() };
        Expiry::begin(lifetimes, Moment::now())
    }

    #[test]
    fn the_refresh_probability_follows_the_formula() {
        let expiry = expiry(60_000, 100);
        let mut rng = StdRng::seed_from_u64(7);
        for (left, beta) in [(10, 1.0), (100, 1.0), (300, 1.0), (300, 2.0), (100, 0.5)] {
            let now = expiry.fresh_until() - Nanos::from_millis(left);
            let wins =
                (0..50_000).filter(|_| expiry.draws_refresh(now, beta, rng.random())).count();
            let expected = (-(left as f64) / (100.0 * beta)).exp();
            assert!((wins as f64 / 50_000.0 - expected).abs() < 0.007, "{left} ms, β {beta}");
        }
    }

    #[test]
    fn a_slow_load_is_not_refreshed_in_the_first_half_of_its_life() {
        let expiry = expiry(1000, 900);
        assert_eq!(expiry.fresh_until().since(expiry.refreshes_from(1.0)), Nanos::from_millis(500));
    }
}
