use cache_core::cacheable;
use cache_tests::{Db, DbError};
use futures_util::future::try_join_all;

use crate::fleet::{Fleet, Node};
use crate::functions::{Row, page, product, products, update};

async fn others_hit_the_old_value_until_the_new_one_is_stored(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    b.scope(page(db.clone(), 1)).await.unwrap();
    db.write(1);
    let hold = db.hold(1);
    let refresh = tokio::spawn(a.refresh(product(db.clone(), 1)));
    hold.reached().await;
    for node in [&a, &b] {
        assert_eq!(node.scope(product(db.clone(), 1)).await, Ok(Some(1)));
    }
    drop(hold);
    assert_eq!(refresh.await.unwrap(), Ok(Some(2)));
    assert_eq!((b.scope(page(db.clone(), 1)).await, db.loads()), (Ok(Some(2)), 2));
}

async fn an_equal_value_or_a_failure_ends_nothing(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    b.scope(page(db.clone(), 1)).await.unwrap();
    assert_eq!(a.refresh(product(db.clone(), 1)).await, Ok(Some(1)));
    db.set_failing(true);
    assert_eq!(a.refresh(product(db.clone(), 1)).await, Err(DbError(3)));
    assert_eq!(b.scope(product(db.clone(), 1)).await, Ok(Some(1)));
    assert_eq!(
        (b.scope(page(db.clone(), 1)).await, b.cache("pages").stats().loads),
        (Ok(Some(1)), 1)
    );
}

async fn it_takes_nothing_from_a_load_that_began_before_it(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    for (id, node) in [(1, &a), (2, &b)] {
        let hold = db.hold(id);
        let earlier = a.start(product(db.clone(), id)).await;
        hold.reached().await;
        db.write(id);
        let refresh = node.start(node.refresh(product(db.clone(), id))).await;
        drop(hold);
        assert_eq!((earlier.await.unwrap(), refresh.await.unwrap()), (Ok(Some(1)), Ok(Some(2))));
        assert_eq!(a.scope(product(db.clone(), id)).await, Ok(Some(2)));
    }
    assert_eq!(db.loads(), 4);
}

async fn it_never_undoes_an_eviction(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    a.scope(product(db.clone(), 1)).await.unwrap();
    db.write(1);
    let hold = db.hold(1);
    let refresh = tokio::spawn(a.refresh(product(db.clone(), 1)));
    hold.reached().await;
    b.scope(update(db.clone(), 1)).await;
    drop(hold);
    assert_eq!(refresh.await.unwrap(), Ok(Some(2)));
    assert_eq!(a.scope(product(db.clone(), 1)).await, Ok(Some(3)));
}

async fn processes_that_warm_together_leave_every_entry_stored(fleet: Fleet) {
    let (nodes, db) = (fleet.nodes::<3>().await, Db::default());
    let warm = nodes
        .iter()
        .map(|node| tokio::spawn(node.refresh(products(db.clone(), (0..20).collect()))));
    try_join_all(warm).await.unwrap();
    nodes[0].refresh(page(db.clone(), 30)).await.unwrap();
    let loads = db.loads();
    nodes[1].scope(products(db.clone(), (0..20).collect())).await.unwrap();
    nodes[1].scope(page(db.clone(), 30)).await.unwrap();
    assert_eq!(
        (db.reads().concat().len(), db.loads(), nodes[1].cache("pages").stats().hits()),
        (61, loads, 1)
    );
}

async fn inner_calls_are_reloaded_once_each(fleet: Fleet) {
    #[cacheable(name = "sums", key = n)]
    async fn fibonacci(db: &Db, n: u64) -> u64 {
        match n {
            0 | 1 => db.read(n).await.unwrap().unwrap(),
            _ => Box::pin(fibonacci(db, n - 1)).await + Box::pin(fibonacci(db, n - 2)).await,
        }
    }

    let ([node], db) = (fleet.nodes().await, Db::default());
    assert_eq!(node.scope(fibonacci(&db, 10)).await, 89);
    assert_eq!(
        (node.refresh(fibonacci(&db, 10)).await, node.cache("sums").stats().loads),
        (89, 22)
    );
    db.write(0);
    assert_eq!(node.refresh(fibonacci(&db, 10)).await, 89 + 34);
    assert_eq!((node.scope(fibonacci(&db, 10)).await, db.loads()), (89 + 34, 6));
}

async fn a_value_that_is_not_to_be_stored_removes_the_old_one(fleet: Fleet) {
    #[cacheable(name = "products", key = id, unless = *result == 2)]
    async fn picky(db: &Db, id: u64) -> Row {
        db.read(id).await
    }

    let ([a, b], db) = (fleet.nodes().await, Db::default());
    a.scope(picky(&db, 1)).await.unwrap();
    db.write(1);
    assert_eq!(
        (a.refresh(picky(&db, 1)).await, a.scope(picky(&db, 1)).await),
        (Ok(Some(2)), Ok(Some(2)))
    );
    b.transaction(b.refresh(picky(&db, 2))).await.unwrap();
    assert_eq!(
        b.cache("products").get::<u64>(&2).await.unwrap(),
        None,
        "a transaction stores nothing"
    );
}

async fn a_batch_that_runs_once_voids_an_earlier_load(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    let hold = db.hold(1);
    let earlier = a.start(product(db.clone(), 1)).await;
    hold.reached().await;
    db.write(1);
    let (cache, load) = (b.cache("products"), async |ids: Vec<u64>| db.read_many(&ids).await);
    assert_eq!(b.refresh(cache.get_or_load_many([1, 2], load)).await.unwrap()[&1], 2);
    cache_tests::until(async || b.health().await.is_ok()).await;
    drop(hold);
    earlier.await.unwrap().unwrap();
    assert_eq!(a.scope(product(db.clone(), 1)).await, Ok(Some(2)));
}

async fn it_ends_dependents_that_have_outlived_the_entry(fleet: Fleet) {
    #[cacheable(name = "brief", key = (), ttl = "0s")]
    async fn brief(db: &Db) -> Row {
        db.read(1).await
    }
    #[cacheable(name = "pages", key = ())]
    async fn lasting(db: &Db) -> Row {
        brief(db).await
    }

    let ([node], db) = (fleet.nodes().await, Db::default());
    node.scope(lasting(&db)).await.unwrap();
    db.write(1);
    let mut settings = cache_core::Settings::default();
    settings.caches.insert("brief".into(), cache_core::CacheConfig::new().ttl(cache_tests::HUNG));
    node.reconfigure(settings).unwrap();
    node.refresh(brief(&db)).await.unwrap();
    assert_eq!((node.scope(lasting(&db)).await, db.loads()), (Ok(Some(2)), 2));
}

behaviours! {
    a_batch_that_runs_once_voids_an_earlier_load,
    it_ends_dependents_that_have_outlived_the_entry,
    others_hit_the_old_value_until_the_new_one_is_stored,
    an_equal_value_or_a_failure_ends_nothing,
    it_takes_nothing_from_a_load_that_began_before_it,
    it_never_undoes_an_eviction,
    processes_that_warm_together_leave_every_entry_stored,
    inner_calls_are_reloaded_once_each,
    a_value_that_is_not_to_be_stored_removes_the_old_one,
}
