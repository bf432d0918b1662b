//! A monotonic clock that is cheap enough to read on every hit.

use std::ops::{Add, Sub};
use std::time::Duration;

use once_cell::sync::Lazy;

/// The longest time that anything lasts here. Longer settings are cut to it.
pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A length of time in half the space of a `Duration`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nanos(pub(crate) u64);

impl Nanos {
    pub(crate) const ZERO: Self = Self(0);

    pub(crate) const fn from_millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(duration.min(LONGEST).as_nanos() as u64)
    }
}

impl From<Nanos> for Duration {
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0)
    }
}

/// A point on this process's clock. Arithmetic on it saturates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// Far from zero, because a stored entry can be older than this process.
    const START: u64 = 2 * LONGEST.as_nanos() as u64;

    #[cfg(not(feature = "test-util"))]
    #[inline]
    pub(crate) fn now() -> Self {
        static CLOCK: Lazy<(quanta::Clock, u64)> = Lazy::new(|| {
            let clock = quanta::Clock::new();
            let origin = clock.raw();
            (clock, origin)
        });
        let (clock, origin) = &*CLOCK;
        Self(Self::START + clock.delta_as_nanos(*origin, clock.raw()))
    }

    #[cfg(feature = "test-util")]
    pub(crate) fn now() -> Self {
        static ORIGIN: Lazy<std::time::Instant> = Lazy::new(std::time::Instant::now);
        let (origin, now) = (*ORIGIN, tokio::time::Instant::now().into_std());
        // A runtime can be paused before the origin is taken.
        Self(Self::START) + now.duration_since(origin).into() - origin.duration_since(now).into()
    }

    pub(crate) fn since(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Nanos> for Moment {
    type Output = Self;

    fn add(self, nanos: Nanos) -> Self {
        Self(self.0.saturating_add(nanos.0))
    }
}

impl Sub<Nanos> for Moment {
    type Output = Self;

    fn sub(self, nanos: Nanos) -> Self {
        Self(self.0.saturating_sub(nanos.0))
    }
}

/// A [`Moment`] that threads share.
#[derive(Debug)]
pub(crate) struct AtomicMoment(std::sync::atomic::AtomicU64);

impl AtomicMoment {
    pub(crate) fn new(moment: Moment) -> Self {
        Self(moment.0.into())
    }

    pub(crate) fn get(&self) -> Moment {
        Moment(self.0.load(std::sync::atomic::Ordering::Acquire))
    }

    pub(crate) fn set(&self, moment: Moment) {
        self.0.store(moment.0, std::sync::atomic::Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_keeps_up_with_real_time() {
        let start = Moment::now();
        std::thread::sleep(Duration::from_millis(20));
        assert!(Moment::now().since(start) >= Nanos::from_millis(19));
    }
}
