//! The in-process tier, with no set-up.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cache_core::{CacheConfig, CacheManager, TypedCache, cacheable};
use cached::macros::{cached, concurrent_cached};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{Callers::Threads, compare, leak, trial};
use crate::peers::{CAPACITY, moka};

#[cacheable(name = "numbers")]
async fn ours(id: u64) -> u64 {
    id
}

static TYPED: TypedCache<u64, u64> = TypedCache::new("typed");

#[cacheable(cache = TYPED)]
async fn typed(id: u64) -> u64 {
    id
}

#[cached(max_size = 100_000, ttl_secs = 300, sync_writes = "by_key")]
async fn by_key(id: u64) -> u64 {
    id
}

#[concurrent_cached(max_size = 100_000, ttl_secs = 300)]
async fn concurrent(id: u64) -> u64 {
    id
}

pub async fn hits() {
    let (moka, bare) = (leak(moka(CAPACITY)), leak(quick_cache::sync::Cache::new(CAPACITY)));
    let manual = leak(CacheManager::current().cache("numbers"));
    (0..512u64).for_each(|id| bare.insert(id, id));
    for (threads, mask, keys) in
        [(1, 511, "512 keys"), (2, 511, "512 keys"), (1, 0, "one key"), (2, 0, "one key")]
    {
        let callers = Threads(threads);
        let contenders = vec![
            ("ours", trial(callers, move |n| ours(n & mask))),
            (
                "ours, manual API",
                trial(callers, move |n| async move {
                    manual.get_or_load(&(n & mask), || async { Ok::<_, ()>(n & mask) }).await
                }),
            ),
            ("ours, TypedCache", trial(callers, move |n| typed(n & mask))),
            (
                "ours, TypedCache's method",
                trial(callers, move |n| async move {
                    TYPED.get_or_load(&(n & mask), || async { Ok::<_, ()>(n & mask) }).await
                }),
            ),
            ("cached, by_key", trial(callers, move |n| by_key(n & mask))),
            ("moka", trial(callers, move |n| moka.get_with(n & mask, async move { n & mask }))),
            ("concurrent_cached (no single flight)", trial(callers, move |n| concurrent(n & mask))),
            ("floor: quick_cache", trial(callers, move |n| async move { bare.get(&(n & mask)) })),
        ];
        compare(&format!("Hit, u64, {threads} thread(s), {keys}"), contenders).await;
    }
    verified_hits().await;
}

async fn verified_hits() {
    #[cacheable(name = "verified", key = id, manager = manager)]
    async fn number(manager: &CacheManager, id: u64) -> u64 {
        id
    }

    let contenders = [("off", 0.0), ("0.1%", 0.001), ("100%", 1.0)].map(|(name, share)| {
        let (manager, mut settings) =
            (leak(CacheManager::in_process()), cache_core::Settings::default());
        settings.defaults = CacheConfig::new().verify(share);
        manager.reconfigure(settings).unwrap();
        (name, trial(Threads(1), move |n| number(manager, n & 511)))
    });
    compare("Hit, by the share that `verify` checks", contenders.into()).await;
}

// Keys with separators, which we escape.
const URL: &str = "https://shop.example.com/products/###?lang=en&currency=EUR";
const SQL: &str = "SELECT p.id, p.name, p.price, v.name FROM products p \
    JOIN vendors v ON (v.id = p.vendor_id) WHERE p.category = ### AND p.is_listed AND p.stock > 0 \
    ORDER BY p.price DESC, p.id LIMIT 50 OFFSET 100";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
struct UserId(u64);

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize)]
struct Search {
    query: String,
    page: u64,
    sort: Option<u8>,
}

pub async fn keys() {
    #[cacheable(name = "texts")]
    async fn text(key: &str) -> usize {
        key.len()
    }
    #[cached(
        max_size = 100_000,
        ttl_secs = 300,
        sync_writes = "by_key",
        key = "String",
        convert = "{ key.to_owned() }"
    )]
    async fn text_by_key(key: &str) -> usize {
        key.len()
    }
    #[cacheable(name = "pairs")]
    async fn pair(tenant: &str, id: u64) -> u64 {
        id
    }
    #[cached(
        max_size = 100_000,
        ttl_secs = 300,
        sync_writes = "by_key",
        key = "(String, u64)",
        convert = "{ (tenant.to_owned(), id) }"
    )]
    #[allow(unused_variables)]
    async fn pair_by_key(tenant: &str, id: u64) -> u64 {
        id
    }
    #[cacheable(name = "users")]
    async fn user(id: UserId) -> u64 {
        id.0
    }
    #[cacheable(name = "searches")]
    async fn search(search: &Search) -> u64 {
        search.page
    }
    #[cacheable(name = "tagged", tags = ["all", format_args!("vendor:{}", id % 8)])]
    async fn tagged(id: u64) -> u64 {
        id
    }

    let plain = [12, 36, 200, 2000].map(|length| ("plain", "k".repeat(length - 3) + "###"));
    for (kind, pattern) in plain.into_iter().chain([("URL", URL.into()), ("SQL", SQL.into())]) {
        let keys =
            leak(Vec::from_iter((0..512).map(|n| pattern.replace("###", &format!("{n:03}")))));
        let (key, moka) =
            (move |n: u64| keys[n as usize & 511].as_str(), leak(moka::<String, usize>(CAPACITY)));
        let contenders = vec![
            ("ours", trial(Threads(1), move |n| text(key(n)))),
            ("cached, by_key", trial(Threads(1), move |n| text_by_key(key(n)))),
            ("moka", trial(Threads(1), move |n| moka.get_with_by_ref(key(n), async { 1 }))),
        ];
        compare(&format!("Hit, {}-byte string key, {kind}", pattern.len()), contenders).await;
    }
    let moka = leak(moka(CAPACITY));
    let contenders = vec![
        ("ours", trial(Threads(1), |n| pair("acme-corp", n & 511))),
        ("cached, by_key", trial(Threads(1), |n| pair_by_key("acme-corp", n & 511))),
        (
            "moka",
            trial(Threads(1), move |n| {
                moka.get_with(("acme-corp".to_owned(), n & 511), async { 1 })
            }),
        ),
        ("ours, u64 key with two tags", trial(Threads(1), |n| tagged(n & 511))),
    ];
    compare("Hit, (string, u64) key", contenders).await;

    let moka = leak(crate::peers::moka::<UserId, u64>(CAPACITY));
    let contenders = vec![
        ("ours", trial(Threads(1), |n| user(UserId(n & 511)))),
        ("moka", trial(Threads(1), move |n| moka.get_with(UserId(n & 511), async { 1 }))),
    ];
    compare("Hit, newtype key", contenders).await;

    let keys = leak(Vec::from_iter((0..512).map(|page| Search {
        query: "lamp".into(),
        page,
        sort: None,
    })));
    let (key, moka) =
        (move |n: u64| &keys[n as usize & 511], leak(crate::peers::moka::<Search, u64>(CAPACITY)));
    let contenders = vec![
        ("ours", trial(Threads(1), move |n| search(key(n)))),
        ("moka", trial(Threads(1), move |n| moka.get_with_by_ref(key(n), async { 1 }))),
    ];
    compare("Hit, struct key of three fields", contenders).await;
}

pub async fn zipf() {
    const ENTRIES: usize = 10_000;
    let (mut rng, zipf) =
        (StdRng::seed_from_u64(1), rand_distr::Zipf::new(10.0 * ENTRIES as f64, 1.0).unwrap());
    let trace = leak(Vec::from_iter((0..1 << 20).map(|_| rng.sample::<f64, _>(zipf) as u64)));
    let manager =
        CacheManager::builder().defaults(CacheConfig::default().max_entries(ENTRIES as u64));
    let (cache, moka) = (leak(manager.build().unwrap().cache("zipf")), leak(moka(ENTRIES)));
    let moka_loads = leak(AtomicU64::new(0));
    let ours = move |n: u64| {
        cache.get_or_load(&trace[n as usize % trace.len()], || async { Ok::<u64, ()>(1) })
    };
    let theirs = move |n: u64| {
        moka.get_with(trace[n as usize % trace.len()], async { moka_loads.fetch_add(1, Relaxed) })
    };
    for n in 0..trace.len() as u64 {
        let _ = (ours(n).await, theirs(n).await);
    }
    let ratio = |loads| 100.0 - 100.0 * loads as f64 / trace.len() as f64;
    println!(
        "\nHit ratio: ours {:.1}%, moka {:.1}%",
        ratio(cache.stats().loads),
        ratio(moka_loads.load(Relaxed))
    );
    let contenders =
        vec![("ours, manual API", trial(Threads(1), ours)), ("moka", trial(Threads(1), theirs))];
    compare("Zipf (s = 1) over ten times the capacity, per call", contenders).await;
}
