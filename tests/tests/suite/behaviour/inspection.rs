use cache_core::{EntryState, Tier, VoidedBy};
use cache_tests::{Db, until};

use crate::fleet::{Fleet, Node, patient};
use crate::functions::{page, product, save, tagged, update};

async fn explain_follows_an_entry_through_its_life(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    let explain = async || node.cache("products").explain(&1).await.unwrap();
    assert_eq!(explain().await.to_string(), "products::1 is missing");

    let hold = db.hold(1);
    let load = node.start(tagged(db.clone(), 1)).await;
    hold.reached().await;
    let loading = explain().await;
    assert_eq!((loading.is_loading, loading.lease.is_some()), (true, fleet.has_store()));
    drop(hold);
    load.await.unwrap().unwrap();

    let fresh = explain().await;
    let record = &fresh.records[0];
    assert_eq!((fresh.state, fresh.lease, record.is_found), (EntryState::Fresh, None, true));
    assert_eq!(record.tags, ["all", "vendor:1"]);
    assert!(record.function.as_ref().unwrap().ends_with("::tagged") && record.bytes > 0);
    assert!(fresh.records.iter().any(|record| (record.age + record.time_left).as_secs() >= 269));
    assert_eq!(fresh.records.iter().any(|record| record.tier == Tier::Store), fleet.has_store());

    node.evict_tag("vendor:1").await.unwrap();
    let void = explain().await;
    assert!(void.state >= EntryState::Void);
    // The process frees a void entry at some point.
    assert!(
        void.records.iter().all(|record| record.voided_by == [VoidedBy::Tag("vendor:1".into())])
    );
    assert_eq!((node.stats().hits(), node.stats().misses), (0, 1));
}

async fn explain_names_the_dependency_that_voided_an_entry(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    until(async || {
        node.scope(page(db.clone(), 1)).await.unwrap();
        node.scope(update(db.clone(), 1)).await;
        let explanation = node.cache("pages").explain(&1).await.unwrap();
        let Some(record) = explanation.records.first() else { return false };
        assert_eq!(record.dependencies, ["products::1"]);
        assert_eq!(record.voided_by, [VoidedBy::Dependency("products::1".into())]);
        true
    })
    .await;
}

async fn misses_are_counted_by_reason_and_evictions_by_kind(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    let read = async || node.scope(tagged(db.clone(), 1)).await.unwrap();
    read().await;
    node.evict_tag("all").await.unwrap();
    read().await;
    node.cache("products").clear().await.unwrap();
    read().await;
    node.scope(save(db.clone(), 1)).await;
    read().await;
    node.refresh(tagged(db.clone(), 1)).await.unwrap();
    let (stats, why) = (node.stats(), node.stats().miss_reasons);
    assert_eq!(
        [why.absent, why.tag_evicted, why.cleared, why.unfit, why.refreshed],
        [1; 5],
        "{why:?}"
    );
    assert_eq!((stats.misses, stats.evictions, stats.clears), (5, 1, 1));

    for _ in 0..2 {
        node.scope(async { (page(db.clone(), 2).await, update(db.clone(), 2).await) })
            .await
            .0
            .unwrap();
    }
    assert_eq!(
        (node.cache("pages").stats().miss_reasons.dependency_evicted, node.stats().evictions),
        (1, 3)
    );
}

async fn caches_lists_what_the_process_has_used(fleet: Fleet) {
    #[cache_core::cacheable(name = "products", ttl = "1h", local)]
    async fn banner() -> String {
        "x".repeat(5000)
    }

    let ([node], db) = (fleet.nodes_with(patient().max_entries(77)).await, Db::default());
    node.scope(async { (product(db.clone(), 1).await.unwrap(), banner().await) }).await;
    node.cache("prodcuts").evict(&1).await.unwrap();
    let [misspelt, products] = &node.caches()[..] else { panic!("{:?}", node.caches()) };
    assert_eq!(
        (&*misspelt.name, misspelt.call_sites.len(), misspelt.stats.evictions),
        ("prodcuts", 0, 1)
    );
    assert_eq!((products.settings.max_entries, products.stats.loads), (Some(77), 2));
    assert!(products.entries >= 1 && (5000..10_000).contains(&products.bytes), "{products:?}");
    let json = serde_json::to_value(products).unwrap();
    assert_eq!([&json["settings"]["ttl"], &json["call_sites"][1]["settings"]["ttl"]], ["5m", "1h"]);
    assert_eq!(
        serde_json::from_value(json["settings"].clone()).ok().as_ref(),
        Some(&products.settings)
    );
    let shared = Vec::from_iter(products.call_sites.iter().map(|site| site.is_shared));
    assert_eq!(shared, [fleet.has_store(), false]);
}

behaviours! {
    explain_follows_an_entry_through_its_life,
    explain_names_the_dependency_that_voided_an_entry,
    misses_are_counted_by_reason_and_evictions_by_kind,
    caches_lists_what_the_process_has_used,
}
