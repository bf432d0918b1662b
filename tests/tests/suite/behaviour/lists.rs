//! The shapes of function that existing code has.

use std::collections::HashMap;
use std::time::Duration;

use cache_core::{TypedCache, cacheable, cacheable_batch};
use cache_tests::{Db, DbError};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::fleet::{Fleet, Node};
use crate::functions::{PRODUCTS, product, typed};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Item {
    id: u64,
    slug: String,
}

/// Like sqlx's, it is used up by one query.
trait Executor: Send {
    fn fetch(self, ids: &[u64]) -> impl Future<Output = Result<Vec<Item>, DbError>> + Send;
}

impl Executor for Db {
    async fn fetch(self, ids: &[u64]) -> Result<Vec<Item>, DbError> {
        Ok(self.read_many(ids).await?.into_keys().map(item).collect())
    }
}

static ITEMS: TypedCache<u64, Item> = TypedCache::new("products");

#[cacheable_batch(cache = ITEMS, keys = ids, element_key = result.id)]
async fn items(db: impl Executor, ids: Vec<u64>) -> Result<Vec<Item>, DbError> {
    db.fetch(&ids).await
}

fn item(id: u64) -> Item {
    Item { id, slug: format!("item-{id}") }
}

async fn a_list_comes_in_the_order_asked_without_the_absent(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    a.scope(items(db.clone(), vec![5, 2])).await.unwrap();
    for node in [&b, &a] {
        let found = node.scope(items(db.clone(), vec![9, 2, Db::ABSENT, 7, 2, 5, 9, 1])).await;
        assert_eq!(found.unwrap(), [9, 2, 7, 5, 1].map(item));
    }
    assert_eq!(db.reads(), [vec![5, 2], vec![9, Db::ABSENT, 7, 1]]);
    assert_eq!(b.scope(ITEMS.get(&7)).await.unwrap(), Some(item(7)));
}

async fn no_row_of_a_list_is_lost(fleet: Fleet) {
    #[cacheable_batch(name = "by-slug", keys = slugs, element_key = result.slug, skip(rows))]
    async fn by_slug(slugs: &[&str], rows: &[(u64, &str)]) -> Vec<Item> {
        rows.iter().map(|&(id, slug)| Item { id, slug: slug.into() }).collect()
    }

    let [node] = fleet.nodes().await;
    let ids = async |slugs, rows| {
        Vec::from_iter(node.scope(by_slug(slugs, rows)).await.iter().map(|row| row.id))
    };
    // Two rows for one key, and one under another spelling.
    assert_eq!(
        ids(&["a", "B", "c"], &[(1, "c"), (2, "a"), (3, "b"), (4, "a")]).await,
        [2, 4, 1, 3]
    );
    assert_eq!(ids(&["a", "B", "c"], &[(5, "a"), (6, "B")]).await, [5, 6, 1]);
    assert_eq!(ids(&["c", "C"], &[(1, "c")]).await, [1]);
}

async fn a_body_with_a_one_shot_argument_runs_once(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    let hold = db.hold(1);
    let other = a.start(items(db.clone(), vec![1])).await;
    hold.reached().await;
    assert_eq!(b.scope(items(db.clone(), vec![1, 2])).await.unwrap(), [1, 2].map(item));
    // With nothing else to load it waits, and takes over if it must.
    let waiter = b.start(items(db.clone(), vec![2, 1])).await;
    b.waits(2).await;
    other.abort();
    assert_eq!(waiter.await.unwrap().unwrap(), [2, 1].map(item));
    assert_eq!(db.reads(), [vec![1], vec![1, 2], vec![1]]);
}

async fn a_herd_of_one_shot_batches_ends(fleet: Fleet) {
    let (nodes, db) = (fleet.nodes::<2>().await, Db::default());
    let calls = (0..40).map(|call| {
        let (ids, db) = (Vec::from_iter((0..5).map(|at| (call * 7 + at * 3) % 11)), db.clone());
        tokio::spawn(nodes[call as usize % 2].scope(async move {
            assert_eq!(items(db, ids.clone()).await, Ok(ids.into_iter().map(item).collect()));
        }))
    });
    try_join_all(calls).await.unwrap();
    assert!(db.loads() <= 11, "each query must load a key of its own: {:?}", db.reads());
}

async fn an_error_can_mean_not_found(fleet: Fleet) {
    #[derive(Debug, PartialEq)]
    enum AppError {
        NotFound(&'static str),
        Database,
    }
    #[cacheable(cache = PRODUCTS, key = id, not_found = AppError::NotFound("product"))]
    async fn strict(db: &Db, id: u64) -> Result<u64, AppError> {
        let row = db.read(id).await.or(Err(AppError::Database))?;
        row.ok_or(AppError::NotFound("product")).and_then(|row| match id {
            2 => Err(AppError::NotFound("vendor")),
            _ => Ok(row),
        })
    }

    let ([a, b], db) = (fleet.nodes().await, Db::default());
    for node in [&a, &b] {
        assert_eq!(node.scope(strict(&db, Db::ABSENT)).await, Err(AppError::NotFound("product")));
        assert_eq!(node.scope(strict(&db, 1)).await, Ok(1));
        assert_eq!(node.scope(strict(&db, 2)).await, Err(AppError::NotFound("vendor")));
    }
    assert_eq!(b.scope(typed(db.clone(), Db::ABSENT)).await, Ok(None));
    assert_eq!(db.reads().concat(), [Db::ABSENT, 1, 2, 2]);
    let record = &a.scope(PRODUCTS.explain(&Db::ABSENT)).await.unwrap().records[0];
    assert!(!record.is_found && record.time_left.as_secs() <= 30, "{record:?}");
}

async fn a_handle_reads_and_loads_many(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    a.scope(product(db.clone(), 1)).await.unwrap();
    let (cache, source) = (b.cache("products"), db.clone());
    let load = async move |ids: Vec<u64>| source.read_many(&ids).await;
    assert_eq!(cache.get_many([1, 2]).await.unwrap(), HashMap::from([(1, 1u64)]));
    let all = HashMap::from([(1, 1), (2, 1)]);
    for _ in 0..2 {
        let (cache, load) = (cache.clone(), load.clone());
        let loaded =
            tokio::spawn(async move { cache.get_or_load_many([2, 1, Db::ABSENT, 2], load).await });
        assert_eq!(loaded.await.unwrap().unwrap(), all);
    }
    assert_eq!(a.scope(PRODUCTS.get_many([1, 2, 3, Db::ABSENT])).await.unwrap(), all);
    assert_eq!(a.scope(a.bypass(PRODUCTS.get_many([1, 2]))).await.unwrap(), HashMap::new());
    db.set_failing(true);
    assert_eq!(a.scope(PRODUCTS.get_or_load_many([1, 3], load)).await, Err(DbError(3)));
    assert_eq!(db.reads(), [vec![1], vec![2, Db::ABSENT], vec![3]]);
}

async fn a_call_can_give_its_own_ttl(fleet: Fleet) {
    let [node] = fleet.nodes().await;
    let (cache, hour) = (node.cache("products"), Duration::from_secs(3600));
    cache.with_ttl(hour).put(&1, 1u64).await.unwrap();
    cache.with_ttl(hour).get_or_load(&2, async || Ok::<_, ()>(1u64)).await.unwrap();
    let load = async |_| Ok::<_, ()>([(3, 1)].into());
    node.scope(PRODUCTS.with_ttl(hour).tags(["all"]).get_or_load_many([3], load)).await.unwrap();
    cache.put(&4, 1u64).await.unwrap();
    cache.with_ttl(Duration::ZERO).put(&5, 1u64).await.unwrap();
    let mut minutes = Vec::new();
    for id in 1..=5 {
        let records = cache.explain(&id).await.unwrap().records;
        minutes.push(records.iter().map(|record| record.time_left.as_secs() / 60).max());
    }
    std::assert_matches!(minutes[..], [Some(50..), Some(50..), Some(50..), Some(..=5), None]);
}

behaviours! {
    a_list_comes_in_the_order_asked_without_the_absent,
    no_row_of_a_list_is_lost,
    a_body_with_a_one_shot_argument_runs_once,
    a_herd_of_one_shot_batches_ends,
    an_error_can_mean_not_found,
    a_handle_reads_and_loads_many,
    a_call_can_give_its_own_ttl,
}
