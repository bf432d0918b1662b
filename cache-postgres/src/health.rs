//! How a feed is doing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::slot::Status;

/// A feed that is further behind than this counts as unwell.
const MOST_LAG: Duration = Duration::from_secs(10);
const MOST_SAMPLES: usize = 1000;

/// The state of a feed, as this process saw it within the last second.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeedHealth {
    /// What is keeping the feed from evicting, if this process knows.
    pub error: Option<Error>,
    /// The name of the replication slot.
    pub slot: Option<String>,
    /// Whether this process is the one that follows the slot.
    pub is_leader: bool,
    /// How long the oldest change that may not have been evicted has been waiting.
    pub lag: Duration,
    /// The bytes of the log that have yet to be followed.
    pub lag_bytes: u64,
    /// The bytes of the log that PostgreSQL keeps on disk for the slot.
    pub retained_bytes: u64,
}

/// Where the log ended at earlier times that the slot has not yet reached.
#[derive(Debug, Default)]
pub(crate) struct Lag(VecDeque<(Instant, i64)>);

impl FeedHealth {
    /// Whether there is no error, and the lag is under 10 seconds.
    pub fn is_ok(&self) -> bool {
        self.error.is_none() && self.lag < MOST_LAG
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn publish(&self, feed: &str) {
        for (name, description, value) in [
            ("cache_feed_ok", "1 while the feed has no error and little lag.", self.is_ok().into()),
            ("cache_feed_leader", "1 in the process that follows the slot.", self.is_leader.into()),
            (
                "cache_feed_lag_seconds",
                "The age of the oldest change not yet evicted.",
                self.lag.as_secs_f64(),
            ),
            ("cache_feed_lag_bytes", "The log that has yet to be followed.", self.lag_bytes as f64),
            (
                "cache_feed_retained_bytes",
                "The log that PostgreSQL keeps for the slot.",
                self.retained_bytes as f64,
            ),
        ] {
            metrics::describe_gauge!(name, description);
            metrics::gauge!(name, "feed" => feed.to_owned()).set::<f64>(value);
        }
    }
}

impl Lag {
    /// Without a `status`, nothing says that the log has not grown.
    pub(crate) fn note(&mut self, status: Option<Status>, health: &mut FeedHealth) {
        let now = Instant::now();
        if self.0.len() < MOST_SAMPLES {
            self.0.push_back((now, status.map_or(0, |status| status.log_end)));
        }
        if let Some(Status { confirmed, retained_from, log_end, .. }) = status {
            self.0.retain(|&(_, end)| end > confirmed);
            health.lag_bytes = u64::try_from(log_end - confirmed).unwrap_or(0);
            health.retained_bytes = u64::try_from(log_end - retained_from).unwrap_or(0);
        }
        health.lag = self.0.front().map_or(Duration::ZERO, |&(at, _)| now - at);
    }
}
