use cache_core::{CacheManager, cache_evict, cacheable, cacheable_batch};
use cache_tests::{Db, logs};
use futures_util::future::try_join_all;

use crate::fleet::{Fleet, Node, patient};
use crate::functions::{Row, page, product, products, save, update};

async fn named(node: &CacheManager) -> Vec<String> {
    let functions = node.mismatches().await.into_iter().map(|found| found.function.unwrap());
    functions.map(|path| path.rsplit("::").next().unwrap().to_owned()).collect()
}

async fn it_names_each_function_with_a_planted_mistake(fleet: Fleet) {
    #[cacheable(name = "a-prices", key = id)]
    async fn misspelt_evict(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    #[cache_evict(name = "a-price", key = id)]
    async fn reprice(db: &Db, id: u64) {
        db.write(id);
    }
    struct Tenant(&'static str);
    impl Tenant {
        #[cacheable(name = "b-logos", key = (), local)]
        async fn tenant_in_self(&self) -> String {
            self.0.to_owned()
        }
    }
    #[cacheable_batch(name = "c-stock", keys = ids, element_key = result.0)]
    async fn plain_sql(db: &Db, ids: &[u64]) -> Vec<(u64, u64)> {
        db.read_many(ids).await.unwrap().into_iter().collect()
    }

    logs::collect();
    let ([node], db) = (fleet.nodes_with(patient().verify(1.0)).await, Db::default());
    let read_all = async |tenant| {
        let (price, logo) = (misspelt_evict(&db, 1).await, Tenant(tenant).tenant_in_self().await);
        (price, logo, plain_sql(&db, &[2, 3]).await, page(db.clone(), 4).await)
    };
    assert_eq!(node.scope(read_all("acme")).await.1, "acme");
    node.scope(reprice(&db, 1)).await;
    [2, 4].iter().for_each(|&id| _ = db.write(id));
    let right = (Ok(Some(2)), "umbra".to_owned(), vec![(2, 2), (3, 1)], Ok(Some(2)));
    for _ in 0..2 {
        assert_eq!(node.scope(read_all("umbra")).await, right);
    }
    // The page is wrong only because its product is.
    assert_eq!(named(&node).await, ["misspelt_evict", "tenant_in_self", "plain_sql", "product"]);
    assert_eq!(node.cache("c-stock").stats().mismatches, 1);
    assert!(!logs::lines(&["WARN", "tenant_in_self", "age="]).is_empty());

    let mut settings = cache_core::Settings::default();
    settings.defaults = patient().verify(0.0);
    node.reconfigure(settings).unwrap();
    assert_eq!(node.scope(read_all("umbra")).await, right, "the entries were not repaired");
}

async fn racing_reads_and_correct_writes_report_nothing(fleet: Fleet) {
    let (nodes, db) = (fleet.nodes_with::<2>(patient().verify(1.0)).await, Db::default());
    let tasks = (0..6).map(|task: u64| {
        let db = db.clone();
        tokio::spawn(nodes[task as usize % 2].scope(async move {
            for step in 0..60 {
                match ((task + step) % 6, step % 3) {
                    (0, id) => update(db.clone(), id).await,
                    (1, id) => _ = save(db.clone(), id).await,
                    (2, _) => _ = products(db.clone(), vec![0, 1, 2]).await,
                    (3, id) => _ = page(db.clone(), id).await,
                    (_, id) => _ = product(db.clone(), id).await,
                }
                tokio::task::yield_now().await;
            }
        }))
    });
    try_join_all(tasks).await.unwrap();
    // This race is certain: the hit comes between a write and its eviction.
    nodes[0].scope(product(db.clone(), 9)).await.unwrap();
    db.write(9);
    assert_eq!(nodes[0].scope(product(db.clone(), 9)).await, Ok(Some(2)));
    nodes[1].cache("products").evict(&9).await.unwrap();
    assert_eq!([named(&nodes[0]).await, named(&nodes[1]).await], [[""; 0]; 2]);
    assert!(nodes[0].stats().verifications > 0);
}

async fn a_body_that_fails_leaves_the_hit_alone(fleet: Fleet) {
    #[cacheable(name = "products", key = id, verify = "100 %", stale_when = error.0 == 2)]
    async fn checked(db: &Db, id: u64) -> Row {
        db.read(id).await
    }

    let ([node], db) = (fleet.nodes().await, Db::default());
    node.scope(checked(&db, 1)).await.unwrap();
    db.set_failing(true);
    for _ in 0..2 {
        assert_eq!(node.scope(checked(&db, 1)).await, Ok(Some(1)));
    }
    assert_eq!((node.mismatches().await, node.stats().hits(), db.loads()), (vec![], 2, 3));
}

async fn a_function_that_recurses_verifies_each_entry_once(fleet: Fleet) {
    #[cacheable(name = "sums", verify = 1)]
    async fn fibonacci(n: u64) -> u64 {
        if n < 2 { 1 } else { Box::pin(fibonacci(n - 1)).await + Box::pin(fibonacci(n - 2)).await }
    }

    let [node] = fleet.nodes().await;
    let verifications = || node.cache("sums").stats().verifications;
    node.scope(fibonacci(12)).await;
    let before = verifications();
    assert_eq!((node.scope(fibonacci(12)).await, verifications() - before), (233, 13));
}

behaviours! {
    a_function_that_recurses_verifies_each_entry_once,
    it_names_each_function_with_a_planted_mistake,
    racing_reads_and_correct_writes_report_nothing,
    a_body_that_fails_leaves_the_hit_alone,
}
