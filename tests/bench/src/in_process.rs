//! The in-process tier, with no set-up.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cache_core::{Cache, CacheConfig, CacheManager, TypedCache, cache_evict, cacheable};
use cached::macros::{cached, concurrent_cached};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{Callers::Threads, compare, fresh, leak, trial};
use crate::peers::{CAPACITY, fibre, moka};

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
    let (manual, fibre) = (leak(CacheManager::current().cache("numbers")), leak(fibre::<u64>()));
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
            (
                "fibre_cache",
                trial(callers, move |n| async move { *fibre.fetch_with(&(n & mask)).await }),
            ),
            ("concurrent_cached (no single flight)", trial(callers, move |n| concurrent(n & mask))),
            ("floor: quick_cache", trial(callers, move |n| async move { bare.get(&(n & mask)) })),
        ];
        compare(&format!("Hit, u64, {threads} thread(s), {keys}"), contenders).await;
    }
    verified_hits().await;
    evictions().await;
    misses().await;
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

/// Two threads, each of which evicts one key in every ten calls.
async fn evictions() {
    #[cacheable(name = "mixed")]
    async fn read(id: u64) -> u64 {
        id
    }
    #[cache_evict(name = "mixed", key = id)]
    async fn evict(id: u64) {}

    // Scattered, so that every key is both read and evicted.
    let key = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 55;
    let manual = leak(CacheManager::current().cache("mixed-manual"));
    let (moka, fibre) = (leak(moka(CAPACITY)), leak(fibre::<u64>()));
    macro_rules! mix {
        ($id:ident => $read:expr, $evict:expr) => {
            trial(Threads(2), move |n| async move {
                let $id = key(n);
                if n % 10 == 0 { _ = $evict.await } else { _ = black_box($read.await) }
            })
        };
    }
    let contenders = vec![
        ("ours", mix!(id => read(id), evict(id))),
        (
            "ours, manual API",
            mix!(id => manual.get_or_load(&id, || async { Ok::<_, ()>(id) }), manual.evict(&id)),
        ),
        ("moka", mix!(id => moka.get_with(id, async { id }), moka.invalidate(&id))),
        ("fibre_cache", mix!(id => fibre.fetch_with(&id), fibre.invalidate(&id))),
    ];
    compare("2 threads, 512 keys, 9 reads to 1 eviction", contenders).await;
}

/// Every call misses, which shows what the load limit adds to a load.
async fn misses() {
    let cache =
        |config| leak(CacheManager::builder().defaults(config).build().unwrap().cache("misses"));
    let miss = |cache: &'static Cache| {
        trial(Threads(1), move |_| async move {
            cache.get_or_load(&fresh(), || async { Ok::<u64, ()>(1) }).await
        })
    };
    let (moka, fibre) = (leak(moka(CAPACITY)), leak(fibre::<u64>()));
    let contenders = vec![
        ("ours", miss(cache(CacheConfig::new()))),
        ("ours, max_loads = 8", miss(cache(CacheConfig::new().max_loads(8)))),
        ("cached, by_key", trial(Threads(1), |_| by_key(fresh()))),
        ("moka", trial(Threads(1), move |_| moka.get_with(fresh(), async { 1 }))),
        (
            "fibre_cache",
            trial(Threads(1), move |_| async move { fibre.fetch_with(&fresh()).await }),
        ),
    ];
    compare("Miss in a full cache, u64", contenders).await;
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
