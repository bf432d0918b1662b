//! When an entry ends, slides, and is refreshed early.

use rand::{Rng, RngExt};

use crate::clock::{Moment, Nanos};

/// The durations that are fixed when an entry is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Terms {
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

/// A group's current period.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GroupTerm {
    pub(crate) deadline: Moment,
    pub(crate) lifetime: Nanos,
}

/// An entry's [`Terms`] on this process's clock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Life {
    pub(crate) terms: Terms,
    born: Moment,
    expires: Moment,
    /// The end that its group sets.
    ceiling: Moment,
}

/// `-ln(u)` for the smallest `u` that a draw can give.
const LARGEST_DRAW: f64 = 37.0;

impl Life {
    pub(crate) fn begin(terms: Terms, now: Moment) -> Self {
        let mut life = Self::resume(terms, now, Moment::NEVER);
        if terms.idle > Nanos::ZERO {
            life.expires = life.expires.min(now + terms.idle);
        }
        life
    }

    /// The life of an entry that the store keeps until `kept_until`.
    pub(crate) fn resume(terms: Terms, born: Moment, kept_until: Moment) -> Self {
        let expires = (kept_until - terms.grace).min(born + terms.max_age);
        Self { terms, born, expires, ceiling: Moment::NEVER }
    }

    pub(crate) fn join_group(&mut self, group: GroupTerm) {
        // A group that a longer-lived member opened must not stretch this one's `ttl`.
        let renewed = self.born.max(group.deadline - group.lifetime);
        self.ceiling = group.deadline.min(renewed + self.terms.lifetime);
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
        self.expires + self.terms.grace
    }

    /// The latest that any sliding can keep it.
    pub(crate) fn kept_until_at_most(&self) -> Moment {
        self.limit() + self.terms.grace
    }

    fn limit(&self) -> Moment {
        self.born + self.terms.max_age
    }

    /// From when a hit should restart `idle`. Waiting for a quarter of it bounds the writes.
    pub(crate) fn slides_from(&self) -> Moment {
        if self.terms.idle == Nanos::ZERO || self.expires >= self.limit() {
            return Moment::NEVER;
        }
        self.expires - self.terms.idle.times(0.75)
    }

    pub(crate) fn slide(&mut self, now: Moment) {
        self.expires = (now + self.terms.idle).min(self.limit());
    }

    /// From when a hit can win [`Life::draws_refresh`].
    ///
    /// Never in the first half of a life, or a load that is slow for its `ttl` would be repeated
    /// without pause.
    pub(crate) fn refreshes_from(&self, beta: f64) -> Moment {
        let earliest = self.limit() - self.terms.load_time.times(beta * LARGEST_DRAW);
        earliest.max(self.born + Nanos(self.terms.max_age.0 / 2))
    }

    /// XFetch (Vattani, Chierichetti and Lowenstein, 2015): `now − Δ·β·ln(u) ≥ expiry`.
    pub(crate) fn draws_refresh(&self, now: Moment, beta: f64, rng: &mut impl Rng) -> bool {
        let u = 1.0 - rng.random::<f64>();
        now + self.terms.load_time.times(-beta * u.ln()) >= self.limit()
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    fn life(ttl_millis: u64, load_millis: u64) -> Life {
        let [ttl, load_time] = [ttl_millis, load_millis].map(Nanos::from_millis);
        let terms = Terms { lifetime: ttl, max_age: ttl, load_time, ..Terms::default() };
        Life::begin(terms, Moment::now())
    }

    #[test]
    fn the_refresh_probability_follows_the_formula() {
        let life = life(60_000, 100);
        let mut rng = StdRng::seed_from_u64(7);
        for (left, beta) in [(10, 1.0), (100, 1.0), (300, 1.0), (300, 2.0), (100, 0.5)] {
            let now = life.fresh_until() - Nanos::from_millis(left);
            let wins = (0..50_000).filter(|_| life.draws_refresh(now, beta, &mut rng)).count();
            let expected = (-(left as f64) / (100.0 * beta)).exp();
            assert!((wins as f64 / 50_000.0 - expected).abs() < 0.007, "{left} ms, β {beta}");
        }
    }

    #[test]
    fn a_slow_load_is_not_refreshed_in_the_first_half_of_its_life() {
        let life = life(1000, 900);
        assert_eq!(life.fresh_until().since(life.refreshes_from(1.0)), Nanos::from_millis(500));
    }
}
