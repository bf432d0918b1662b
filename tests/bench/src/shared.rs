//! With Redis.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cache_core::{CacheConfig, CacheManager, cacheable, cacheable_batch};
use cached::macros::concurrent_cached;
use cachekit::{CacheKit, CachekitError};
use futures_util::future::{join_all, try_join_all};
use redis::AsyncCommands;

use crate::harness::Callers::{Tasks, Threads};
use crate::harness::{Trial, compare, fresh, leak, trial};
use crate::peers::{self, Order, Product, amalgam_get};

#[cacheable(name = "products")]
async fn ours(id: u64) -> Product {
    Product::new(id)
}

#[concurrent_cached(
    map_error = "|_| ()",
    ty = "cached::AsyncRedisCache<u64, Product>",
    create = r#"{ peers::cached(peers::url(), "plain", false).await }"#
)]
async fn cached_redis(id: u64) -> Result<Product, ()> {
    Ok(Product::new(id))
}

#[cachekit::cachekit(client = cache, ttl = 300, interop = "product", namespace = "bench")]
async fn kit(cache: &CacheKit, id: u64) -> Result<Product, CachekitError> {
    Ok(Product::new(id))
}

async fn bare_connection() -> &'static redis::aio::MultiplexedConnection {
    let mut connection = peers::bare(peers::url()).await;
    for id in 0..512 {
        let () =
            connection.set(id, rmp_serde::to_vec_named(&Product::new(id)).unwrap()).await.unwrap();
    }
    leak(connection)
}

pub async fn near_hits() {
    #[cacheable(name = "near", near = true)]
    async fn near(id: u64) -> Product {
        Product::new(id)
    }
    #[cacheable(name = "near-shared", near = true)]
    async fn near_shared(id: u64) -> Arc<Product> {
        Arc::new(Product::new(id))
    }
    #[cacheable(name = "local", local = true)]
    async fn local(id: u64) -> Product {
        Product::new(id)
    }
    #[concurrent_cached(
        map_error = "|_| ()",
        ty = "cached::AsyncRedisCache<u64, Product>",
        create = r#"{ peers::cached(peers::url(), "tracked", true).await }"#
    )]
    async fn client_side(id: u64) -> Result<Product, ()> {
        Ok(Product::new(id))
    }

    peers::install().await;
    let (amalgam, cachekit) = (leak(peers::amalgam("near").await), leak(peers::cachekit().await));
    let keys = leak(Vec::from_iter((0..512).map(|id| id.to_string())));
    let contenders = vec![
        ("ours", trial(Threads(1), |n| near(n & 511))),
        ("ours, returning Arc", trial(Threads(1), |n| near_shared(n & 511))),
        ("ours, in-process hit", trial(Threads(1), |n| local(n & 511))),
        (
            "amalgam",
            trial(Threads(1), move |n| {
                amalgam_get(
                    amalgam,
                    &keys[n as usize & 511],
                    move || async move { Product::new(n) },
                )
            }),
        ),
        (
            "cachekit",
            trial(Threads(1), move |n| async move { kit(cachekit, n & 511).await.unwrap() }),
        ),
        (
            "cached, client-side caching",
            trial(Threads(1), |n| async move { client_side(n & 511).await.unwrap() }),
        ),
    ];
    compare("Near hit, 200-byte struct", contenders).await;
}

pub async fn redis_hits() {
    peers::install().await;
    let (bare, manual) = (bare_connection().await, leak(CacheManager::current().cache("products")));
    for (callers, mask, keys) in [(1, 511, "512 keys"), (512, 511, "512 keys"), (512, 0, "one key")]
    {
        let contenders = vec![
            ("ours", trial(Tasks(callers), move |n| ours(n & mask))),
            (
                "ours, manual API",
                trial(Tasks(callers), move |n| async move {
                    manual.get_or_load(&(n & mask), || async { Ok::<_, ()>(Product::new(n)) }).await
                }),
            ),
            (
                "cached",
                trial(
                    Tasks(callers),
                    move |n| async move { cached_redis(n & mask).await.unwrap() },
                ),
            ),
            (
                "floor: GET without decoding",
                trial(Tasks(callers), move |n| async move {
                    bare.clone().get::<_, Vec<u8>>(n & mask).await.unwrap()
                }),
            ),
        ];
        compare(&format!("Redis hit, {callers} caller(s), {keys}"), contenders).await;
    }
    assert_eq!(manual.stats().errors, 0);
    list_hits().await;
}

async fn list_hits() {
    #[cacheable(name = "orders")]
    async fn order(id: u64) -> Order {
        Order::new(id, 10)
    }
    #[concurrent_cached(
        map_error = "|_| ()",
        ty = "cached::AsyncRedisCache<u64, Order>",
        create = r#"{ peers::cached(peers::url(), "orders", false).await }"#
    )]
    async fn cached_order(id: u64) -> Result<Order, ()> {
        Ok(Order::new(id, 10))
    }

    let contenders = vec![
        ("ours", trial(Tasks(512), |n| order(n & 511))),
        ("cached", trial(Tasks(512), |n| async move { cached_order(n & 511).await.unwrap() })),
    ];
    compare("Redis hit, 512 callers, a record with a list of 10", contenders).await;
}

pub async fn cold_misses() {
    peers::install().await;
    let (amalgam, cachekit) = (leak(peers::amalgam("miss").await), leak(peers::cachekit().await));
    let contenders = vec![
        ("ours", trial(Tasks(64), |_| ours(fresh()))),
        (
            "amalgam",
            trial(Tasks(64), move |n| async move {
                amalgam_get(amalgam, &fresh().to_string(), move || async move { Product::new(n) })
                    .await
            }),
        ),
        (
            "cachekit",
            trial(Tasks(64), move |_| async move { kit(cachekit, fresh()).await.unwrap() }),
        ),
    ];
    compare("Cold miss with the lock, 64 callers", contenders).await;
    assert_eq!(CacheManager::current().cache("products").stats().errors, 0);
}

static LOAD_ENDED: Mutex<Option<Instant>> = Mutex::new(None);

async fn slow_load() -> Product {
    tokio::time::sleep(Duration::from_millis(100)).await;
    *LOAD_ENDED.lock().unwrap() = Some(Instant::now());
    Product::new(1)
}

fn herd_on<N: Sync + 'static, F: Future<Output = Product> + Send + 'static>(
    nodes: Vec<N>,
    call: impl Fn(&'static N, u64) -> F + Copy + Send + 'static,
) -> Trial<'static> {
    let nodes = leak(nodes);
    Box::new(move || {
        let key = fresh();
        let callers = nodes.iter().cycle().take(1000).map(move |node| {
            tokio::spawn(async move { (call(node, key).await, Instant::now()).1 })
        });
        Box::pin(async move {
            let last = try_join_all(callers).await.unwrap().into_iter().max().unwrap();
            (last - LOAD_ENDED.lock().unwrap().take().unwrap()).as_nanos() as f64
        })
    })
}

pub async fn herd() {
    #[cacheable(name = "herd", key = id, manager = manager)]
    async fn slow(manager: &CacheManager, id: u64) -> Product {
        slow_load().await
    }
    #[cachekit::cachekit(client = cache, ttl = 300, interop = "slow", namespace = "bench")]
    #[allow(unused_variables)]
    async fn slow_kit(cache: &CacheKit, id: u64) -> Result<Product, CachekitError> {
        Ok(slow_load().await)
    }

    let ours = join_all([(); 4].map(|()| peers::ours(CacheConfig::default()))).await;
    let cachekit = join_all([(); 4].map(|()| peers::cachekit())).await;
    let amalgam = join_all([(); 4].map(|()| peers::amalgam("herd"))).await;
    let contenders = vec![
        ("ours", herd_on(ours, slow)),
        (
            "cachekit",
            herd_on(cachekit, |node, id| async move { slow_kit(node, id).await.unwrap() }),
        ),
        (
            "amalgam",
            herd_on(amalgam, |node, id| async move {
                amalgam_get(node, &id.to_string(), slow_load).await
            }),
        ),
    ];
    compare(
        "Herd of 4 nodes × 250 callers: from the end of a 100 ms load to the last answer",
        contenders,
    )
    .await;
}

pub async fn batch() {
    #[cacheable_batch(name = "products", keys = ids)]
    async fn many(ids: &[u64]) -> HashMap<u64, Product> {
        ids.iter().map(|&id| (id, Product::new(id))).collect()
    }

    #[cacheable_batch(name = "listed", keys = ids, element_key = result.id)]
    async fn listed(ids: &[u64]) -> Vec<Product> {
        ids.iter().map(|&id| Product::new(id)).collect()
    }

    peers::install().await;
    let manual = leak(CacheManager::current().cache("products"));
    let (bare, ids) = (bare_connection().await, leak(Vec::from_iter(0..100)));
    let contenders = vec![
        ("ours", trial(Tasks(1), move |_| many(ids))),
        ("ours, returning a Vec", trial(Tasks(1), move |_| listed(ids))),
        ("ours, get_many", trial(Tasks(1), move |_| manual.get_many::<_, Product>(0..100))),
        (
            "ours, 100 single calls",
            trial(Tasks(1), |_| async {
                for id in 0..100 {
                    ours(id).await;
                }
            }),
        ),
        (
            "cached, 100 single calls",
            trial(Tasks(1), |_| async {
                for id in 0..100 {
                    cached_redis(id).await.unwrap();
                }
            }),
        ),
        (
            "floor: MGET with decoding",
            trial(Tasks(1), move |_| async move {
                let values: Vec<Vec<u8>> = bare.clone().mget(ids).await.unwrap();
                let decoded =
                    values.iter().map(|bytes| rmp_serde::from_slice::<Product>(bytes).unwrap());
                ids.iter().zip(decoded).collect::<HashMap<_, _>>()
            }),
        ),
    ];
    compare("Warm batch of 100 keys", contenders).await;
    let large = leak(Vec::from_iter(0..10_000));
    compare("Warm batch of 10,000 keys", vec![("ours", trial(Tasks(1), move |_| many(large)))])
        .await;
}
