use std::time::Duration;

use cache_core::{CacheConfig, CacheManager, EntryState, Settings};
use cache_tests::{Db, until};
use futures_util::future::try_join_all;

use crate::fleet::{Fleet, Node, millis};
use crate::functions::{product, update};

fn for_products(config: CacheConfig) -> Settings {
    let mut settings = Settings::default();
    settings.caches.insert("Products".into(), config);
    settings
}

async fn read(node: &CacheManager, db: &Db) -> Option<u64> {
    node.scope(product(db.clone(), 1)).await.unwrap()
}

async fn a_cache_is_switched_off_and_on_and_misses_no_eviction(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    read(&node, &db).await;
    node.reconfigure(for_products(CacheConfig::new().enabled(false))).unwrap();
    assert_eq!((read(&node, &db).await, read(&node, &db).await, db.loads()), (Some(1), Some(1), 3));
    node.scope(update(db.clone(), 1)).await;
    node.reconfigure(Settings::default()).unwrap();
    assert_eq!((read(&node, &db).await, read(&node, &db).await, db.loads()), (Some(2), Some(2), 4));
}

async fn a_shorter_ttl_ends_the_entries_that_are_there(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    let mut by_default = Settings::default();
    by_default.defaults = CacheConfig::new().ttl(millis(5));
    for settings in [for_products(by_default.defaults.clone()), by_default] {
        node.reconfigure(Settings::default()).unwrap();
        node.refresh(product(db.clone(), 1)).await.unwrap();
        let version = db.write(1);
        tokio::time::sleep(millis(10)).await;
        node.reconfigure(settings).unwrap();
        assert_eq!(node.cache("products").explain(&1).await.unwrap().state, EntryState::Expired);
        assert_eq!(read(&node, &db).await, Some(version));
    }
}

async fn a_longer_ttl_applies_to_the_next_load(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    node.scope(product(db.clone(), 2)).await.unwrap();
    node.reconfigure(for_products(CacheConfig::new().ttl(Duration::from_secs(7200)))).unwrap();
    read(&node, &db).await;
    let records = node.cache("products").explain(&1).await.unwrap().records;
    assert!(records.iter().any(|record| record.time_left.as_secs() > 6000), "{records:?}");
}

async fn a_higher_load_limit_frees_the_calls_that_queue(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    node.reconfigure(for_products(CacheConfig::new().max_loads(1))).unwrap();
    let (holds, mut calls) = ([1, 2, 3].map(|id| db.hold(id)), Vec::new());
    for id in 1..=3 {
        calls.push(node.start(product(db.clone(), id)).await);
    }
    until(async || node.stats().queued_calls == 2 && db.loads() == 1).await;
    node.reconfigure(Settings::default()).unwrap();
    until(async || db.loads() == 3).await;
    assert_eq!(node.stats().load_limit, None);
    drop(holds);
    try_join_all(calls).await.unwrap();
}

async fn new_size_limits_keep_what_fits(fleet: Fleet) {
    let [node] = fleet.nodes().await;
    let (cache, entries) = (node.cache("products"), || node.caches()[0].entries);
    let limit =
        |most| node.reconfigure(for_products(CacheConfig::new().near(true).max_entries(most)));
    limit(300).unwrap();
    let load = async |ids: Vec<u64>| Ok::<_, ()>(ids.into_iter().map(|id| (id, id)).collect());
    cache.get_or_load_many(0..200, load).await.unwrap();
    limit(100_000).unwrap();
    assert_eq!((cache.get_many::<_, u64>(0..200).await.unwrap().len(), entries()), (200, 200));
    cache.evict_many(0..100).await.unwrap();
    assert_eq!(entries(), 100);
    limit(10).unwrap();
    assert_eq!((entries(), cache.stats().capacity_evictions), (10, 90));
}

async fn bad_settings_change_nothing(fleet: Fleet) {
    #[cache_core::cacheable(name = "sessions", ttl = "1h", idle = "30m")]
    async fn session() {}

    let ([node], db) = (fleet.nodes().await, Db::default());
    node.scope(async { (session().await, product(db.clone(), 1).await.unwrap()) }).await;
    let (before, off) = (node.caches(), for_products(CacheConfig::new().enabled(false)));
    let with = |name: &str, config| {
        let mut settings = off.clone();
        settings.caches.insert(name.into(), config);
        settings
    };
    let mut moved = off.clone();
    moved.prefix = Some("other".into());
    let codec = fleet
        .has_store()
        .then(|| (with("sessions", CacheConfig::new().codec(cache_core::Codec::Json)), "`codec`"));
    let refused = [
        (with("sessions", CacheConfig::new().ttl(millis(60_000))), "`idle` of 30m"),
        (with("other", CacheConfig::new().verify(2.0)), "`verify`"),
        (moved, "`prefix`"),
    ];
    for (settings, cause) in refused.into_iter().chain(codec) {
        let error = node.reconfigure(settings).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(node.caches(), before);
    }
}

behaviours! {
    a_cache_is_switched_off_and_on_and_misses_no_eviction,
    a_shorter_ttl_ends_the_entries_that_are_there,
    a_longer_ttl_applies_to_the_next_load,
    a_higher_load_limit_frees_the_calls_that_queue,
    new_size_limits_keep_what_fits,
    bad_settings_change_nothing,
}
