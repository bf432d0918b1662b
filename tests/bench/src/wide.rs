//! Sizes, scale and Cluster: nothing should grow faster than its work.

use cache_core::{Cache, CacheConfig, CacheManager};
use cache_redis::{RedisCacheWriter, Server};
use cache_tests::{Cluster, Redis};
use cached::ConcurrentCachedAsync;
use futures_util::{StreamExt, stream};
use redis::AsyncCommands;

use crate::harness::Callers::{Tasks, Threads};
use crate::harness::{compare, leak, trial};
use crate::peers::{self, Product, moka};

async fn text(cache: &Cache, id: u64, bytes: usize) -> String {
    cache.get_or_load(&id, || async { Ok::<_, ()>("x".repeat(bytes)) }).await.unwrap()
}

pub async fn value_sizes() {
    for bytes in [100, 10_000, 1_000_000] {
        let name = bytes.to_string();
        let (local, moka) = (leak(CacheManager::in_process().cache(&name)), leak(moka(16)));
        let contenders = vec![
            ("ours", trial(Threads(1), move |n| text(local, n & 7, bytes))),
            (
                "ours, as Arc",
                trial(Threads(1), move |n| async move {
                    local.get_shared::<String>(&(n & 7)).await.unwrap().unwrap()
                }),
            ),
            (
                "moka",
                trial(Threads(1), move |n| moka.get_with(n & 7, async move { "x".repeat(bytes) })),
            ),
        ];
        compare(&format!("In-process hit, {bytes}-byte string"), contenders).await;

        let remote = leak(peers::ours(CacheConfig::default()).await.cache(&name));
        let cached = leak(peers::cached::<String>(peers::url(), &name, false).await);
        cached.async_cache_set(0, "x".repeat(bytes)).await.unwrap();
        let contenders = vec![
            ("ours", trial(Tasks(1), move |_| text(remote, 0, bytes))),
            (
                "cached",
                trial(Tasks(1), move |_| async move {
                    cached.async_cache_get(&0).await.unwrap().unwrap()
                }),
            ),
        ];
        compare(&format!("Redis hit, {bytes}-byte string"), contenders).await;
    }
}

pub async fn scale(redis: &Redis) {
    let roomy = CacheConfig::default().max_entries(2_000_000).max_bytes(4 << 30);
    let used = || redis.run::<redis::InfoDict>("INFO memory").get::<u64>("used_memory").unwrap();
    for (entries, is_shared) in
        [(100_000, false), (1_000_000, false), (100_000, true), (1_000_000, true)]
    {
        redis.run::<()>("FLUSHALL");
        let in_process = CacheManager::builder().defaults(roomy.clone()).build().unwrap();
        let manager =
            if is_shared { peers::ours(CacheConfig::default()).await } else { in_process };
        let (cache, empty) = (manager.cache("scale").tags(["all"]), used());
        let fill = async |id| {
            drop(cache.get_or_load(&id, || async { Ok::<_, ()>(Product::new(id)) }).await)
        };
        stream::iter(0..entries).for_each_concurrent(256, fill).await;
        if is_shared {
            println!(
                "\nRedis holds {} bytes per 200-byte entry with one tag",
                (used() - empty) / entries
            );
        }
        let callers = if is_shared { Tasks(1) } else { Threads(1) };
        let spread = move |n: u64| n.wrapping_mul(7919) % entries;
        // The first eviction of the tag and the first clear each void every entry.
        macro_rules! timed {
            ($handle:ident, $n:pat => $call:expr) => {{
                let $handle = $handle.clone();
                trial(callers, move |$n| {
                    let $handle = $handle.clone();
                    async move { $call.await.unwrap() }
                })
            }};
        }
        let place =
            format!("{entries} entries {}", if is_shared { "in Redis" } else { "in the process" });
        let contenders = vec![
            ("get", timed!(cache, n => cache.get::<Product>(&spread(n)))),
            ("put", timed!(cache, n => cache.put(&spread(n), Product::new(n)))),
        ];
        compare(&place, contenders).await;
        let contenders = vec![
            ("evict_tag", timed!(manager, _ => manager.evict_tag("all"))),
            ("clear", timed!(cache, _ => cache.clear())),
            ("evict", timed!(cache, n => cache.evict(&spread(n)))),
        ];
        compare(&place, contenders).await;
    }
}

pub async fn cluster() {
    let cluster = Cluster::start();
    let writer = RedisCacheWriter::new(Server::cluster(cluster.urls()).unwrap());
    let manager = CacheManager::builder().writer(writer).build().unwrap();
    cache_tests::connected(&manager).await;
    let cache = leak(manager.cache("cluster"));
    let client = redis::cluster::ClusterClient::new(cluster.urls()).unwrap();
    let bare = leak(client.get_async_connection().await.unwrap());
    for id in 0..512 {
        let () = bare.clone().set(id, "x".repeat(200)).await.unwrap();
    }
    for callers in [1, 512] {
        let contenders = vec![
            ("ours", trial(Tasks(callers), move |n| text(cache, n & 511, 200))),
            (
                "floor: GET",
                trial(Tasks(callers), move |n| async move {
                    bare.clone().get::<_, String>(n & 511).await.unwrap()
                }),
            ),
        ];
        compare(&format!("Hit on a cluster of 3 primaries, {callers} caller(s)"), contenders).await;
    }
}
