//! In-process hits, by the kind and the size of the key.

use cache_core::{CacheManager, cacheable};
use cached::macros::cached;

use crate::harness::{Callers::Threads, compare, leak, trial};
use crate::peers::{CAPACITY, fibre, moka};

// Keys with separators, which we escape.
const URL: &str = "https://shop.example.com/products/###?lang=en&currency=EUR";
const SQL: &str = "SELECT p.id, p.name, p.price, v.name FROM products p \
    JOIN vendors v ON (v.id = p.vendor_id) WHERE p.category = ### AND p.is_listed AND p.stock > 0 \
    ORDER BY p.price DESC, p.id LIMIT 50 OFFSET 100";
const SENTENCE: &str = "Summarise the review below in two sentences, and name the product: ";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
struct UserId(u64);

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize)]
struct Search {
    query: String,
    page: u64,
    sort: Option<u8>,
}

pub async fn hits() {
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
    async fn user(id: &UserId) -> u64 {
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

    let plain = [12, 36, 200, 3000].map(|length| ("plain", "k".repeat(length - 3) + "###"));
    let prompt = SENTENCE.repeat(45)[..2997].to_owned() + "###";
    let with_separators = [("URL", URL.into()), ("SQL", SQL.into()), ("prose", prompt)];
    let manual = leak(CacheManager::current().cache("texts"));
    for (kind, pattern) in plain.into_iter().chain(with_separators) {
        let keys =
            leak(Vec::from_iter((0..512).map(|n| pattern.replace("###", &format!("{n:03}")))));
        let key = move |n: u64| &keys[n as usize & 511];
        let (moka, fibre) = (leak(moka::<String, usize>(CAPACITY)), leak(fibre::<String>()));
        let contenders = vec![
            ("ours", trial(Threads(1), move |n| text(key(n)))),
            (
                "ours, manual API",
                trial(Threads(1), move |n| {
                    manual.get_or_load(key(n), || async { Ok::<usize, ()>(1) })
                }),
            ),
            ("cached, by_key", trial(Threads(1), move |n| text_by_key(key(n)))),
            ("moka", trial(Threads(1), move |n| moka.get_with_by_ref(key(n), async { 1 }))),
            ("fibre_cache", trial(Threads(1), move |n| fibre.fetch_with(key(n)))),
        ];
        compare(&format!("Hit, {}-byte string key, {kind}", pattern.len()), contenders).await;
    }
    many_long_keys().await;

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

    macro_rules! of_own_type {
        ($title:literal, $cache:literal, $function:expr, $make:expr) => {{
            let keys = leak(Vec::from_iter((0..512).map($make)));
            let key = move |n: u64| &keys[n as usize & 511];
            let manual = leak(CacheManager::current().cache($cache));
            let (moka, fibre) = (leak(crate::peers::moka(CAPACITY)), leak(crate::peers::fibre()));
            moka.insert(keys[0].clone(), 1).await;
            let contenders = vec![
                ("ours", trial(Threads(1), move |n| $function(key(n)))),
                (
                    "ours, manual API",
                    trial(Threads(1), move |n| {
                        manual.get_or_load(key(n), || async { Ok::<u64, ()>(1) })
                    }),
                ),
                ("moka", trial(Threads(1), move |n| moka.get_with_by_ref(key(n), async { 1 }))),
                ("fibre_cache", trial(Threads(1), move |n| fibre.fetch_with(key(n)))),
            ];
            compare($title, contenders).await;
        }};
    }
    of_own_type!("Hit, newtype key", "users-manual", user, UserId);
    let searches = |query: String| move |page| Search { query: query.clone(), page, sort: None };
    of_own_type!(
        "Hit, struct key of three fields",
        "searches-manual",
        search,
        searches("lamp".into())
    );
    of_own_type!(
        "Hit, struct key with 1 KB of prose",
        "searches-manual",
        search,
        searches(SENTENCE.repeat(15))
    );
}

/// More of them than the library remembers the hashes of.
async fn many_long_keys() {
    #[cacheable(name = "prompts")]
    async fn prompt(key: &str) -> usize {
        key.len()
    }

    let keys = leak(Vec::from_iter((0..20_000).map(|n| format!("{}{n}", SENTENCE.repeat(45)))));
    let key = move |n: u64| &keys[n.wrapping_mul(7919) as usize % keys.len()];
    let moka = leak(moka::<String, usize>(CAPACITY));
    let contenders = vec![
        ("ours", trial(Threads(1), move |n| prompt(key(n)))),
        ("moka", trial(Threads(1), move |n| moka.get_with_by_ref(key(n), async { 1 }))),
    ];
    compare("Hit, 20,000 keys of 3 KB of prose", contenders).await;
}
