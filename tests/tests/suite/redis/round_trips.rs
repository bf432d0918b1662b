use cache_tests::{Db, Proxy, Redis};

use crate::fleet::{Node, node};
use crate::functions::{product, products, save, tagged, update};

#[tokio::test]
async fn a_hit_is_one_round_trip_without_lua_and_a_miss_three() {
    let (redis, db) = (Redis::start(), Db::default());
    let proxy = Proxy::to(redis.port);
    let node = node(&proxy.url()).await;
    assert_eq!(proxy.round_trips(node.scope(product(db.clone(), 1))).await, (Ok(Some(1)), 3));
    assert_eq!(proxy.round_trips(node.scope(tagged(db.clone(), 2))).await, (Ok(Some(1)), 3));
    redis.take_command_counts();
    assert_eq!(proxy.round_trips(node.scope(product(db.clone(), 1))).await, (Ok(Some(1)), 1));
    assert_eq!(proxy.round_trips(node.scope(tagged(db.clone(), 2))).await, (Ok(Some(1)), 1));
    let commands = redis.take_command_counts();
    assert_eq!((commands.get("hget"), commands.get("evalsha")), (Some(&2), None), "{commands:?}");
    assert_eq!(proxy.round_trips(node.scope(update(db.clone(), 1))).await.1, 1);
    assert_eq!(proxy.round_trips(node.scope(save(db, 1))).await.1, 2);
}

#[tokio::test]
async fn a_batch_of_a_thousand_takes_no_more_round_trips_than_one_key() {
    let (redis, db) = (Redis::start(), Db::default());
    let proxy = Proxy::to(redis.port);
    let node = node(&proxy.url()).await;
    for expected in [3, 1] {
        let (found, trips) =
            proxy.round_trips(node.scope(products(db.clone(), (1000..2000).collect()))).await;
        assert_eq!((found.unwrap().len(), trips, db.loads()), (1000, expected, 1));
    }
}

#[tokio::test]
async fn clear_is_one_deletion_among_a_million_keys() {
    let (redis, db) = (Redis::start(), Db::default());
    let fill = "for i = 1, 1e6 do redis.call('SET', 'cache:products:' .. i, 1) end";
    redis::cmd("EVAL").arg(fill).arg(0).exec(&mut redis.connect().unwrap()).unwrap();
    let node = node(&redis.url()).await;
    node.scope(product(db.clone(), 1)).await.unwrap();
    let keys: u64 = redis.run("DBSIZE");
    redis.take_command_counts();
    node.cache("products").clear().await.unwrap();
    let commands = redis.take_command_counts();
    assert_eq!(
        (commands.get("del"), commands.get("scan"), commands.get("keys")),
        (Some(&1), None, None)
    );
    assert_eq!(redis.run::<u64>("DBSIZE"), keys - 1);
    node.scope(product(db.clone(), 1)).await.unwrap();
    assert_eq!(db.loads(), 2);
}

#[tokio::test]
async fn a_cache_that_is_filling_from_cold_claims_without_reading_until_it_meets_a_value() {
    let (redis, db) = (Redis::start(), Db::default());
    let proxy = Proxy::to(redis.port);
    let node = node(&proxy.url()).await;
    let hold = db.hold(0);
    let _filling = node.start(product(db.clone(), 0)).await;
    hold.reached().await;
    // Each function keeps its own count of misses.
    for id in 1..100 {
        node.scope(product(db.clone(), id)).await.unwrap();
    }
    for (id, expected) in [(100, 2), (1, 2), (1, 1), (101, 3)] {
        let call = node.scope(product(db.clone(), id));
        assert_eq!(proxy.round_trips(call).await, (Ok(Some(1)), expected), "id {id}");
    }
    assert_eq!((node.stats().hits(), node.stats().misses), (2, 102));
}
