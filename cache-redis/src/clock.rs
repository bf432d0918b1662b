use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const UNSET: i64 = 0;

/// The server's time, as this process's monotonic clock plus an offset. The wall clock here, which
/// may be wrong or jump, plays no part.
#[derive(Debug)]
pub(crate) struct ServerClock {
    origin: Instant,
    offset_micros: AtomicI64,
}

impl ServerClock {
    pub(crate) fn new() -> Self {
        Self { origin: Instant::now(), offset_micros: AtomicI64::new(UNSET) }
    }

    /// Learns that the server's clock showed `micros` at some point between `sent` and now.
    pub(crate) fn observe(&self, sent: Instant, micros: i64) {
        let (least, most) = (micros - self.local(Instant::now()), micros - self.local(sent));
        // A slow reply says little, so an offset moves only as far as it must.
        let offset = match self.offset_micros.load(Relaxed) {
            UNSET => least.midpoint(most),
            known => known.clamp(least, most),
        };
        self.offset_micros.store(offset, Relaxed);
    }

    /// The server's Unix time in milliseconds.
    pub(crate) fn millis_at(&self, instant: Instant) -> u64 {
        (self.local(instant) + self.offset_micros.load(Relaxed)).unsigned_abs() / 1000
    }

    fn local(&self, instant: Instant) -> i64 {
        instant.duration_since(self.origin).as_micros() as i64
    }
}
