//! Hits on entries that were computed from others. No peer tracks that.

use std::collections::HashMap;

use cache_core::{CacheConfig, CacheManager, cacheable, cacheable_batch};

use crate::harness::Callers::Tasks;
use crate::harness::{compare, leak, trial};
use crate::peers;

#[cacheable_batch(name = "parts", keys = ids, manager = manager)]
async fn parts(manager: &CacheManager, ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id)).collect()
}

#[cacheable(name = "pages", key = count, manager = manager)]
async fn page(manager: &CacheManager, count: u64) -> usize {
    parts(manager, &Vec::from_iter(0..count)).await.len()
}

pub async fn hits() {
    let tiers = [
        ("In-process", CacheManager::in_process()),
        ("Near", peers::ours(CacheConfig::default().near(true)).await),
        ("Redis", peers::ours(CacheConfig::default()).await),
    ];
    for (tier, manager) in tiers {
        let manager = leak(manager);
        let counts = [("none", 0), ("1", 1), ("20", 20), ("1,000", 1000)];
        let contenders =
            counts.map(|(name, count)| (name, trial(Tasks(1), move |_| page(manager, count))));
        compare(&format!("{tier} hit, by its number of dependencies"), contenders.into()).await;
    }
}
