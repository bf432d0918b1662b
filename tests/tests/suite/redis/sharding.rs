//! Scripts take several keys only where one server has them all.

use cache_core::CacheManager;
use cache_tests::{Db, Hello, Layout, Redis, Shards, until};

use crate::fleet::{Node, node, patient, writer};
use crate::functions::products;

/// Whether a batch that starts at this id is all hits the second time.
async fn caches_a_batch(node: &CacheManager, first: u64) -> bool {
    let db = Db::default();
    for _ in 0..2 {
        let found = node.scope(products(db.clone(), (first..first + 100).collect())).await;
        assert_eq!(found.unwrap().len(), 100);
    }
    db.loads() == 1
}

fn behind(shards: &Shards) -> CacheManager {
    CacheManager::builder().writer(writer(&shards.url())).defaults(patient()).build().unwrap()
}

#[tokio::test]
async fn one_server_gets_few_scripts_for_many_keys_and_keeps_no_probe() {
    let redis = Redis::start();
    let node = node(&redis.url()).await;
    assert_eq!(redis.run::<u64>("DBSIZE"), 0);
    redis.take_command_counts();
    assert!(caches_a_batch(&node, 1000).await);
    // Claims and fills in fours of up to 32 keys, each with a script for the cache's stamp.
    assert_eq!(redis.take_command_counts()["evalsha"], 10);
}

#[tokio::test]
async fn a_sharding_proxy_gets_one_key_for_each_script() {
    for layout in [Layout::ByFirstKey, Layout::Strict] {
        let shards = Shards::start(layout, Hello::Forwarded);
        let node = behind(&shards);
        assert!(caches_a_batch(&node, 1000).await, "{layout:?}");
        assert_eq!((node.stats().errors, node.stats().rejected_fills), (0, 0), "{layout:?}");
    }
}

#[tokio::test]
async fn a_plain_proxy_may_gain_a_shard_without_a_word() {
    let shards = Shards::start(Layout::Whole, Hello::Unsupported);
    let node = behind(&shards);
    assert!(caches_a_batch(&node, 1000).await);
    shards.set(Layout::ByFirstKey);
    assert!(caches_a_batch(&node, 2000).await);
}

#[tokio::test]
async fn a_server_that_is_split_later_is_noticed() {
    let shards = Shards::start(Layout::Whole, Hello::Forwarded);
    let (node, mut first) = (behind(&shards), 1000);
    assert!(caches_a_batch(&node, first).await);
    shards.set(Layout::Strict);
    until(async || {
        first += 100;
        caches_a_batch(&node, first).await
    })
    .await;
    assert!(node.stats().errors > 0);
}
