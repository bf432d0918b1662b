//! Monotonic time, in forms that are small to store and cheap to compare.

use std::ops::{Add, Sub};
use std::time::{Duration, Instant};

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

    pub(crate) fn now() -> Self {
        static ORIGIN: Lazy<Instant> = Lazy::new(Instant::now);
        // Tokio's is the standard clock, unless a test has paused it, maybe before the origin.
        let (origin, now) = (*ORIGIN, tokio::time::Instant::now().into_std());
        match now.checked_duration_since(origin) {
            Some(elapsed) => Self(Self::START) + elapsed.into(),
            None => Self(Self::START) - (origin - now).into(),
        }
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

/// A deadline on the kernel's coarse clock, which is cheaper to read. A hit that is ahead of it may
/// skip the exact one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RoughDeadline(coarsetime::Instant);

impl RoughDeadline {
    /// More than the coarse clock can lag.
    const MARGIN: Nanos = Nanos::from_millis(50);

    /// Passes at about `wish`, and for certain before `limit`.
    pub(crate) fn new(wish: Moment, limit: Moment) -> Self {
        let RoughNow(now) = RoughNow::read();
        let left = Duration::from(wish.min(limit - Self::MARGIN).since(Moment::now())).min(LONGEST);
        // A hit may have read the clock before this. The coarse clock cannot be paused.
        let has_passed = left.is_zero() || cfg!(feature = "test-util");
        Self(if has_passed { coarsetime::Instant::from_ticks(0) } else { now + left.into() })
    }

    #[inline]
    pub(crate) fn is_after(self, now: RoughNow) -> bool {
        now.0 < self.0
    }
}

/// A reading of the clock that a [`RoughDeadline`] is on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RoughNow(coarsetime::Instant);

impl RoughNow {
    #[inline]
    pub(crate) fn read() -> Self {
        Self(coarsetime::Instant::now_without_cache_update())
    }
}

#[cfg(all(test, not(feature = "test-util")))]
mod tests {
    use super::*;

    #[test]
    fn a_rough_deadline_has_passed_when_the_exact_one_has() {
        assert!(RoughDeadline::new(Moment::NEVER, Moment::NEVER).is_after(RoughNow::read()));
        assert!(!RoughDeadline::new(Moment::now(), Moment::NEVER).is_after(RoughNow::read()));
        let exact = Moment::now() + Nanos::from_millis(80);
        let rough = RoughDeadline::new(Moment::NEVER, exact);
        std::thread::sleep(exact.since(Moment::now()).into());
        assert!(!rough.is_after(RoughNow::read()));
    }
}
