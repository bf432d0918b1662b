//! Writes to Redis, and the check that a value comes back whole.

use cache_core::{CacheConfig, CacheManager, cache_put};
use cached::ConcurrentCachedAsync;
use redis::AsyncCommands;
use serde::{Serialize, de::DeserializeOwned};

use crate::harness::{Callers::Tasks, compare, leak, trial};
use crate::peers::{self, Order, TTL};

pub async fn run() {
    for bytes in [300, 700_000] {
        of(&format!("a {bytes}-byte string"), "x".repeat(bytes)).await;
    }
    for lines in [5, 12_000] {
        of(&format!("a record with a list of {lines}"), Order::new(1, lines)).await;
    }
}

async fn of<V>(title: &str, value: V)
where
    V: Clone + std::fmt::Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    #[cache_put(name = "puts", key = 2, manager = manager)]
    async fn update<V>(manager: &CacheManager, value: V) -> Option<V>
    where
        V: Clone
            + std::fmt::Debug
            + PartialEq
            + Serialize
            + DeserializeOwned
            + Send
            + Sync
            + 'static,
    {
        Some(value)
    }

    let (value, manager) = (leak(value), leak(peers::ours(CacheConfig::new()).await));
    let put = |manager: &CacheManager| {
        let cache = leak(manager.cache("puts"));
        trial(Tasks(1), move |_| async move { cache.put(&1, value.clone()).await.unwrap() })
    };
    let cached = leak(peers::cached::<V>(peers::url(), "puts", false).await);
    let bare = leak(peers::bare(peers::url()).await);
    let contenders = vec![
        ("ours, Cache::put", put(manager)),
        ("ours, without the value check", put(&peers::ours(CacheConfig::new().lossy(true)).await)),
        ("ours, #[cache_put]", trial(Tasks(1), move |_| update(manager, value.clone()))),
        (
            "cached",
            trial(Tasks(1), move |_| async move {
                cached.async_cache_set(1, value.clone()).await.unwrap()
            }),
        ),
        (
            "floor: SETEX with encoding",
            trial(Tasks(1), move |_| async move {
                let bytes = rmp_serde::to_vec_named(&value.clone()).unwrap();
                bare.clone().set_ex::<_, _, ()>(1, bytes, TTL.as_secs()).await.unwrap()
            }),
        ),
    ];
    compare(&format!("Redis put of {title}"), contenders).await;
}
