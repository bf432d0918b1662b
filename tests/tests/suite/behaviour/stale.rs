//! Stale answers. The values here expire at once, so no test depends on how long a step takes.

use cache_core::cacheable;
use cache_tests::{Db, DbError};
use tokio::time::sleep;

use crate::fleet::{Fleet, Node, millis};
use crate::functions::Row;

#[cacheable(name = "products", key = id, tags = [id], ttl = "2ms", stale_if_error = "1h", soft_timeout = "50ms")]
async fn fragile(db: Db, id: u64) -> Row {
    db.read(id).await
}

async fn expired(node: &cache_core::CacheManager, db: &Db, id: u64) {
    db.set_failing(false);
    node.scope(fragile(db.clone(), id)).await.unwrap();
    db.write(id);
    sleep(millis(10)).await;
}

async fn a_failing_body_is_answered_with_the_last_good_value(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    expired(&a, &db, 1).await;
    db.set_failing(true);
    assert_eq!(b.scope(fragile(db.clone(), 1)).await, Ok(Some(1)));
    assert_eq!(b.scope(fragile(db.clone(), 2)).await, Err(DbError(3)));
    assert_eq!(b.cache("products").get::<u64>(&1).await.unwrap(), None);
    assert_eq!(b.stats().stale_answers, 1);
}

async fn an_evicted_value_never_stands_in(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    for id in 0..3 {
        expired(&a, &db, id).await;
        db.set_failing(true);
        let hold = db.hold(id);
        let failing = a.start(fragile(db.clone(), id)).await;
        hold.reached().await;
        match id {
            0 => b.cache("products").evict(&id).await,
            1 => b.cache("products").clear().await,
            _ => b.evict_tag(id).await,
        }
        .unwrap();
        drop(hold);
        failing.await.unwrap().unwrap_err();
        a.scope(fragile(db.clone(), id)).await.unwrap_err();
    }
}

async fn soft_timeout_ends_the_wait_for_anothers_load(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    expired(&a, &db, 1).await;
    let hold = db.hold(1);
    let loader = a.start(fragile(db.clone(), 1)).await;
    hold.reached().await;
    for node in [&a, &b] {
        assert_eq!(node.scope(fragile(db.clone(), 1)).await, Ok(Some(1)));
    }
    drop(hold);
    assert_eq!((loader.await.unwrap(), db.loads()), (Ok(Some(2)), 2));
}

behaviours! {
    a_failing_body_is_answered_with_the_last_good_value,
    an_evicted_value_never_stands_in,
    soft_timeout_ends_the_wait_for_anothers_load,
}
