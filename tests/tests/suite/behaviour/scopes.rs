use cache_core::{CacheManager, cacheable};
use cache_tests::{Db, until};

use crate::fleet::{Fleet, Node};
use crate::functions::{Row, product, products, save, update};

async fn a_transaction_caches_nothing_and_evicts_at_its_end(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    let outside = |id| tokio::spawn(b.scope(product(db.clone(), id)));
    // Stands for the rows as the open transaction sees them.
    let uncommitted = Db::default();
    a.scope(a.transaction(async {
        update(uncommitted.clone(), 1).await;
        save(uncommitted.clone(), 2).await;
        for id in [1, 2] {
            assert_eq!(product(uncommitted.clone(), id).await, Ok(Some(2)));
            assert_eq!(outside(id).await.unwrap(), Ok(Some(1)));
            assert_eq!(products(uncommitted.clone(), vec![id]).await, Ok([(id, 2)].into()));
            db.write(id);
        }
    }))
    .await;
    for id in [1, 2] {
        assert_eq!(outside(id).await.unwrap(), Ok(Some(2)));
    }
}

async fn a_dropped_transaction_still_evicts(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    b.scope(product(db.clone(), 1)).await.unwrap();
    let source = db.clone();
    let block = a.start(async {
        let manager = CacheManager::current();
        let work = async {
            update(source, 1).await;
            std::future::pending::<()>().await;
        };
        manager.transaction(work).await;
    });
    let block = block.await;
    assert_eq!(b.scope(product(db.clone(), 1)).await, Ok(Some(1)));
    block.abort();
    block.await.unwrap_err();
    until(async || a.health().await.is_ok()).await;
    assert_eq!(b.scope(product(db, 1)).await, Ok(Some(2)));
}

async fn nested_transactions_evict_at_both_ends(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    let outside = || tokio::spawn(node.scope(product(db.clone(), 1)));
    outside().await.unwrap().unwrap();
    node.scope(node.transaction(async {
        node.transaction(update(db.clone(), 1)).await;
        assert_eq!(outside().await.unwrap(), Ok(Some(2)));
        db.write(1);
    }))
    .await;
    assert_eq!(outside().await.unwrap(), Ok(Some(3)));
}

async fn bypass_skips_reads_but_not_writes(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    node.scope(async {
        product(db.clone(), 1).await.unwrap();
        db.write(1);
        assert_eq!(node.bypass(product(db.clone(), 1)).await, Ok(Some(2)));
        assert_eq!(product(db.clone(), 1).await, Ok(Some(1)));
        node.bypass(update(db.clone(), 1)).await;
        assert_eq!(product(db.clone(), 1).await, Ok(Some(3)));
    })
    .await;
}

async fn the_manager_option_outranks_the_scope(fleet: Fleet) {
    #[cacheable(name = "products", key = id, manager = manager)]
    async fn explicit(manager: &CacheManager, db: &Db, id: u64) -> Row {
        db.read(id).await
    }

    let ([node], db) = (fleet.nodes().await, Db::default());
    CacheManager::disabled()
        .scope(async {
            for _ in 0..2 {
                explicit(&node, &db, 1).await.unwrap();
                product(db.clone(), 2).await.unwrap();
            }
        })
        .await;
    assert_eq!(db.reads().concat(), [1, 2, 2]);
}

behaviours! {
    a_transaction_caches_nothing_and_evicts_at_its_end,
    a_dropped_transaction_still_evicts,
    nested_transactions_evict_at_both_ends,
    bypass_skips_reads_but_not_writes,
    the_manager_option_outranks_the_scope,
}
