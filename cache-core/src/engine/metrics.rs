//! Reports to the `metrics` crate's recorder.
//!
//! Counters are copied from the statistics once a second. So a hit never touches the recorder,
//! and the recorder may be installed at any time.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use metrics::{Label, Unit, counter, gauge};

use super::namespace::{LOAD_TIME, Namespace, WAIT_TIME};
use crate::runtime::background;
use crate::stats::Stats;
use crate::store::Store;
use crate::writer::WriterError;

/// A name, a tier label, a description and a reading.
type Counter = (&'static str, Option<&'static str>, &'static str, fn(&Stats) -> u64);

#[rustfmt::skip]
const COUNTERS: [Counter; 21] = [
    ("cache_hits_total", Some("local"), "Calls answered from the cache.", |s| s.local_hits),
    ("cache_hits_total", Some("remote"), "Calls answered from the cache.", |s| s.remote_hits),
    ("cache_misses_total", None, "Calls that found no fresh value.", |s| s.misses),
    ("cache_loads_total", None, "Runs of a cached function's body, by key.", |s| s.loads),
    ("cache_failed_loads_total", None, "Loads that returned an error.", |s| s.failed_loads),
    ("cache_cancelled_loads_total", None, "Loads dropped before the body ended.", |s| s.cancelled_loads),
    ("cache_cancelled_calls_total", None, "Calls dropped before they had an answer.", |s| s.cancelled_calls),
    ("cache_lock_waits_total", None, "Calls that waited for another's load.", |s| s.waits),
    ("cache_throttled_calls_total", None, "Calls that queued for the load limit.", |s| s.throttled_calls),
    ("cache_outage_answers_total", None, "Hits on values kept while the store is away.", |s| s.outage_answers),
    ("cache_early_refreshes_total", None, "Loads begun before expiry.", |s| s.early_refreshes),
    ("cache_stale_answers_total", None, "Calls answered with an expired value.", |s| s.stale_answers),
    ("cache_rejected_fills_total", None, "Loads overtaken before they were stored.", |s| s.rejected_fills),
    ("cache_unreadable_total", None, "Stored entries that could not be decoded.", |s| s.unreadable),
    ("cache_uncacheable_total", None, "Keys and values that could not be cached.", |s| s.uncacheable),
    ("cache_errors_total", None, "Failed requests to the store.", |s| s.errors),
    ("cache_evictions_total", None, "Entries that this process evicted or put.", |s| s.evictions),
    ("cache_clears_total", None, "Times that this process cleared the cache.", |s| s.clears),
    ("cache_capacity_evictions_total", None, "In-process entries pushed out for room.", |s| s.capacity_evictions),
    ("cache_verifications_total", None, "Hits that also ran the body.", |s| s.verifications),
    ("cache_mismatches_total", None, "Entries that were found to be wrong.", |s| s.mismatches),
];

pub(super) fn every_second<M: Send + Sync + 'static>(manager: Weak<M>, publish: fn(&M)) {
    background().spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let Some(manager) = manager.upgrade() else { return };
            publish(&manager);
        }
    });
}

pub(super) fn publish(namespaces: &[Arc<Namespace>], store: Option<&Arc<Store>>, prefix: &str) {
    metrics::describe_histogram!(LOAD_TIME, Unit::Seconds, "How long bodies ran.");
    metrics::describe_histogram!(WAIT_TIME, Unit::Seconds, "How long calls waited for a load.");
    namespaces.iter().for_each(|namespace| publish_counters(namespace));
    let Some(store) = store else { return };
    let is_open = !store.writer.is_reachable(&store.keys.log)
        || matches!(store.writer.problem(), Some(WriterError::NotSent(_)));
    let (is_listening, pending) = (store.is_listening.load(SeqCst), store.pending_evictions());
    for (name, description, value) in [
        ("cache_breaker_open", "1 while calls skip an unreachable store.", is_open.into()),
        ("cache_notices_up", "1 while notices arrive from the store.", is_listening.into()),
        ("cache_pending_evictions", "Evictions that the store has yet to confirm.", pending as f64),
    ] {
        metrics::describe_gauge!(name, description);
        gauge!(name, "prefix" => prefix.to_owned()).set::<f64>(value);
    }
}

fn publish_counters(namespace: &Namespace) {
    // Increments, so that two managers with a cache of the same name add up.
    let mut published = namespace.published.lock();
    let stats = namespace.stats();
    for (name, tier, description, read) in COUNTERS {
        let mut labels = vec![Label::new("cache", namespace.name.clone())];
        labels.extend(tier.map(|tier| Label::new("tier", tier)));
        metrics::describe_counter!(name, description);
        counter!(name, labels).increment(read(&stats) - read(&published));
    }
    metrics::describe_counter!("cache_miss_reasons_total", "Misses, by what they found.");
    for ((reason, count), (_, before)) in
        stats.miss_reasons.named().into_iter().zip(published.miss_reasons.named())
    {
        counter!("cache_miss_reasons_total", "cache" => namespace.name.clone(), "reason" => reason)
            .increment(count - before);
    }
    *published = stats;
    for (name, description, value) in [
        (
            "cache_load_limit",
            "The most loads at once, or 0 without a limit.",
            stats.load_limit.unwrap_or(0),
        ),
        ("cache_queued_calls", "Calls that are queued for the load limit.", stats.queued_calls),
        (
            "cache_overloaded",
            "1 while the source is overloaded.",
            namespace.limiter.read().is_overloaded.into(),
        ),
    ] {
        metrics::describe_gauge!(name, description);
        gauge!(name, "cache" => namespace.name.clone()).set(value as f64);
    }
}
