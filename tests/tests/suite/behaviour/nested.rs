//! An entry ends with everything that it was computed from.

use std::collections::HashMap;
use std::time::Duration;

use cache_core::{
    CacheManager, TypedCache, cache_put, cacheable, cacheable_batch, depends_on, untracked,
};
use cache_tests::{Db, DbError, until};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use crate::fleet::{Fleet, Node, millis, patient};

async fn version(db: &Db, id: u64) -> u64 {
    db.read(id).await.unwrap().unwrap()
}

#[cacheable(name = "prices", key = id, tags = [format!("price:{id}")], group = format!("shelf:{id}"))]
async fn price(db: &Db, id: u64) -> u64 {
    version(db, id).await
}

#[cache_put(name = "prices", key = id, tags = [format!("price:{id}")], group = format!("shelf:{id}"))]
async fn reprice(db: &Db, id: u64) -> u64 {
    db.write(id)
}

#[cacheable(name = "baskets", key = id)]
async fn basket(db: &Db, id: u64) -> u64 {
    price(db, id).await
}

#[cacheable(name = "pages", key = id)]
async fn page(db: Db, id: u64) -> u64 {
    basket(&db, id).await
}

async fn every_kind_of_eviction_travels_outward(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    // The first page finds its parts cached, and the later ones load them.
    a.scope(basket(&db, 1)).await;
    for (expected, kind) in (1..).zip(["key", "clear", "tag", "group", "put", "none"]) {
        for node in [&a, &b, &a] {
            assert_eq!(node.scope(page(db.clone(), 1)).await, expected, "before {kind}");
        }
        match kind {
            "put" => _ = b.scope(reprice(&db, 1)).await,
            _ => _ = db.write(1),
        }
        match kind {
            "key" => b.cache("prices").evict(&1).await.unwrap(),
            "clear" => b.cache("prices").clear().await.unwrap(),
            "tag" => b.evict_tag("price:1").await.unwrap(),
            "group" => b.evict_group("shelf:1").await.unwrap(),
            _ => {}
        }
    }
    assert_eq!((a.cache("pages").stats().loads, db.loads()), (6, 5));
}

async fn an_eviction_during_the_outer_load_voids_it(fleet: Fleet) {
    #[cacheable(name = "pages", key = ())]
    async fn slow_page(db: Db) -> u64 {
        (price(&db, 1).await, version(&db, 2).await).0
    }

    let ([a, b], db) = (fleet.nodes().await, Db::default());
    let hold = db.hold(2);
    let early = a.start(slow_page(db.clone())).await;
    hold.reached().await;
    db.write(1);
    b.cache("prices").evict(&1).await.unwrap();
    let late = a.start(slow_page(db.clone())).await;
    drop(hold);
    assert_eq!((early.await.unwrap(), late.await.unwrap()), (1, 2));
    assert_eq!(b.scope(slow_page(db)).await, 2);
}

async fn every_kind_of_call_counts_whether_or_not_it_is_stored(fleet: Fleet) {
    #[cacheable_batch(name = "parts", keys = ids)]
    async fn batch(db: &Db, ids: &[u64]) -> HashMap<u64, u64> {
        db.read_many(ids).await.unwrap()
    }
    #[cacheable(name = "parts", key = 3, unless = true, result_tags = ["unstored"])]
    async fn unstored(db: &Db) -> u32 {
        version(db, 3).await as u32
    }
    #[cacheable(name = "parts", key = 4)]
    async fn failing(db: &Db) -> Result<u8, u64> {
        Err(version(db, 4).await + price(db, 9).await)
    }
    #[cacheable(name = "parts", key = 5, local = true)]
    async fn local(db: &Db) -> u16 {
        version(db, 5).await as u16
    }
    #[cacheable(name = "pages", key = ())]
    async fn sum(db: &Db) -> u64 {
        let (manager, parts) = (CacheManager::current(), CacheManager::current().cache("parts"));
        let manual = parts.get_or_load(&6, || async { db.read(6).await }).await;
        let absent = parts.get::<u64>(&7).await.unwrap().unwrap_or(version(db, 7).await);
        let bypassed = manager.bypass(batch(db, &[8])).await[&8];
        let own = u64::from(unstored(db).await) + u64::from(local(db).await);
        let others =
            batch(db, &[1, 2]).await.into_values().sum::<u64>() + failing(db).await.unwrap_err();
        own + others + manual.unwrap().unwrap() + absent + bypassed
    }

    let ([node], db) = (fleet.nodes().await, Db::default());
    for id in 1..=10 {
        for _ in 0..2 {
            assert_eq!(node.scope(sum(&db)).await, 8 + id);
        }
        assert_eq!(node.cache("pages").stats().loads, id);
        db.write(if id == 10 { 3 } else { id });
        match id {
            10 => node.evict_tag("unstored").await.unwrap(),
            _ => node.cache(if id == 9 { "prices" } else { "parts" }).evict(&id).await.unwrap(),
        }
    }
    assert_eq!(node.scope(sum(&db)).await, 19);
}

async fn it_follows_joins_and_scoped_tasks_but_not_untracked_calls(fleet: Fleet) {
    #[cacheable(name = "pages", key = ())]
    async fn sum(db: Db) -> u64 {
        let (first, second) = tokio::join!(price(&db, 1), price(&db, 2));
        let unordered = FuturesUnordered::from_iter([3, 4].map(|id| price(&db, id)));
        let (manager, own) = (CacheManager::current(), db.clone());
        let spawned = tokio::spawn(manager.scope(async move { price(&own, 5).await }));
        depends_on("late").await;
        let others = untracked(manager.scope(basket(&db, 7))).await + version(&db, 6).await;
        first
            + second
            + unordered.collect::<Vec<_>>().await.iter().sum::<u64>()
            + spawned.await.unwrap()
            + others
    }

    let ([a, b], db) = (fleet.nodes().await, Db::default());
    for id in 1..=7 {
        assert_eq!(a.scope(sum(db.clone())).await, 6 + id);
        db.write(id);
        match id {
            6 => b.evict_tag("late").await.unwrap(),
            _ => b.cache("prices").evict(&id).await.unwrap(),
        }
    }
    assert_eq!(b.scope(sum(db.clone())).await, 13);
    assert_eq!(b.scope(basket(&db, 7)).await, 2, "an untracked call tracks its own");
}

async fn unrelated_evictions_and_inner_expiry_reload_nothing(fleet: Fleet) {
    #[cacheable(name = "rates", key = id, ttl = "20ms", tags = ["rates"])]
    async fn rate(db: &Db, id: u64) -> u64 {
        version(db, id).await
    }
    #[cacheable(name = "pages", key = ())]
    async fn quote(db: &Db) -> u64 {
        rate(db, 1).await
    }

    let ([a, b], db) = (fleet.nodes_with(patient().beta(1e9)).await, Db::default());
    a.scope(quote(&db)).await;
    db.write(1);
    db.set_delay(millis(1));
    until(async || {
        b.scope(rate(&db, 1)).await == 2 && b.cache("rates").stats().early_refreshes > 0
    })
    .await;
    sleep(millis(40)).await;
    b.cache("rates").evict(&2).await.unwrap();
    b.cache("prices").clear().await.unwrap();
    b.evict_tag("other").await.unwrap();
    for node in [&a, &b] {
        assert_eq!(node.scope(quote(&db)).await, 1);
    }
}

async fn a_local_value_is_loaded_once_for_many_pages(fleet: Fleet) {
    #[cacheable(name = "clients", key = (), local = true)]
    async fn client(db: &Db) -> u64 {
        price(db, 1).await
    }
    #[cacheable(name = "pages", key = id)]
    async fn page(db: &Db, id: u64) -> u64 {
        client(db).await
    }
    #[cacheable(name = "views", key = (), local = true)]
    async fn view(db: &Db) -> u64 {
        page(db, 0).await
    }

    let ([node], db) = (fleet.nodes().await, Db::default());
    for expected in 1..=2 {
        for id in 0..5 {
            assert_eq!(
                node.scope(async { (page(&db, id).await, view(&db).await) }).await,
                (expected, expected)
            );
        }
        assert_eq!(
            ["clients", "pages"].map(|name| node.cache(name).stats().loads),
            [expected, 5 * expected]
        );
        node.scope(reprice(&db, 1)).await;
    }
}

async fn a_deadline_or_a_stale_answer_bounds_what_is_built_on_it(fleet: Fleet) {
    #[cacheable(name = "tokens", key = 1, ttl_from = millis(300))]
    async fn token(db: &Db) -> u64 {
        version(db, 1).await
    }
    #[cacheable(name = "tokens", key = 2, ttl = "2ms", stale_if_error = "300ms")]
    async fn fragile(db: &Db) -> Result<Option<u32>, DbError> {
        Ok(db.read(2).await?.map(|version| version as u32))
    }
    #[cacheable(name = "baskets", key = is_stale)]
    async fn middle(db: &Db, is_stale: bool) -> Result<Option<u64>, DbError> {
        Ok(if is_stale { fragile(db).await?.map(u64::from) } else { Some(token(db).await) })
    }
    #[cacheable(name = "pages", key = is_stale)]
    async fn outer(db: &Db, is_stale: bool) -> Result<u64, DbError> {
        Ok(middle(db, is_stale).await?.unwrap_or_default())
    }

    let ([a, b], db) = (fleet.nodes().await, Db::default());
    a.scope(middle(&db, false)).await.unwrap();
    assert_eq!(b.scope(outer(&db, false)).await, Ok(1));
    // A busy machine may miss the time in which the old value answers.
    until(async || {
        a.scope(fragile(&db)).await.unwrap();
        sleep(millis(10)).await;
        db.set_failing(true);
        let answers = (a.scope(middle(&db, true)).await, b.scope(outer(&db, true)).await);
        db.set_failing(false);
        answers == (Ok(Some(1)), Ok(1))
    })
    .await;
    for id in 1..=2 {
        db.write(id);
    }
    // Both would otherwise last for five minutes.
    until(async || {
        b.scope(async { [outer(&db, false).await, outer(&db, true).await] }).await == [Ok(2); 2]
    })
    .await;
}

async fn a_puts_value_depends_on_its_calls_but_not_on_itself(fleet: Fleet) {
    #[cacheable(name = "totals", key = ())]
    async fn total() -> u64 {
        0
    }
    #[cache_put(name = "totals", key = ())]
    async fn add(db: &Db) -> u64 {
        total().await + price(db, 1).await
    }

    let ([a, b], db) = (fleet.nodes().await, Db::default());
    a.scope(add(&db)).await;
    assert_eq!(b.scope(total()).await, 1);
    b.cache("prices").evict(&1).await.unwrap();
    assert_eq!(a.scope(total()).await, 0);
}

async fn other_tags_evictions_do_not_disturb_a_load(fleet: Fleet) {
    #[cacheable(name = "lists", key = id, result_tags = [format!("member:{id}:{result}")])]
    async fn list(db: Db, id: u64) -> u64 {
        version(&db, id).await
    }

    let ([a, b], db) = (fleet.nodes().await, Db::default());
    for (id, evicted, expected) in [(1, "other", 1), (2, "member:2:1", 2)] {
        let hold = db.hold(id);
        let loading = a.start(list(db.clone(), id)).await;
        hold.reached().await;
        db.write(id);
        for tag in (0..20).map(|n| if n == 10 { evicted.to_owned() } else { n.to_string() }) {
            b.evict_tag(tag).await.unwrap();
        }
        drop(hold);
        loading.await.unwrap();
        assert_eq!(b.scope(list(db.clone(), id)).await, expected);
    }
}

async fn past_the_limit_a_value_is_returned_and_not_stored(fleet: Fleet) {
    #[cacheable_batch(name = "parts", keys = ids, ttl = "0s")]
    async fn parts(ids: &[u64]) -> HashMap<u64, u8> {
        ids.iter().map(|&id| (id, 1)).collect()
    }
    #[cacheable(name = "pages")]
    async fn count(of: u64) -> usize {
        parts(&Vec::from_iter(0..of)).await.len()
    }

    let [node] = fleet.nodes().await;
    // With their cache, 10,000 parts are one too many.
    for (of, uncacheable, loads) in [(1200, 0, 1), (1200, 0, 1), (10_000, 1, 2)] {
        assert_eq!(node.scope(count(of)).await, of as usize);
        let stats = node.cache("pages").stats();
        assert_eq!((stats.uncacheable, stats.loads), (uncacheable, loads));
    }
    assert_eq!(node.cache("pages").get::<usize>(&10_000).await.unwrap(), None);
}

async fn replica_lag_ends_a_value_that_came_from_a_lagging_replica(fleet: Fleet) {
    let lag = Duration::from_secs(1);
    let ([a, b], replica) = (fleet.nodes_with(patient().replica_lag(lag)).await, Db::default());
    let mut versions = [1; 4];
    for id in 1..=3 {
        // The replica must catch up within `lag`, which a busy machine may miss.
        until(async || {
            let (written, version) = (std::time::Instant::now(), &mut versions[id as usize]);
            match id {
                1 => b.cache("prices").evict(&id).await.unwrap(),
                2 => b.evict_tag("price:2").await.unwrap(),
                _ => _ = b.transaction(b.scope(reprice(&Db::default(), id))).await,
            }
            assert_eq!(a.scope(page(replica.clone(), id)).await, *version);
            *version = replica.write(id);
            written.elapsed() < lag
        })
        .await;
    }
    for id in 1..=3 {
        until(async || a.scope(page(replica.clone(), id)).await == versions[id as usize]).await;
    }
}

async fn a_task_that_the_loader_spawns_before_its_future_counts(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    let load = || {
        let db = db.clone();
        tokio::spawn(node.scope(async move { price(&db, 1).await }))
    };
    for expected in 1..=2 {
        assert_eq!(node.cache("pages").get_or_load(&(), load).await.unwrap(), expected);
        node.scope(reprice(&db, 1)).await;
    }
}

async fn a_body_can_get_a_local_value_that_was_put(fleet: Fleet) {
    static FLAGS: TypedCache<(), u8> = TypedCache::new_local("flags");

    #[cacheable(name = "pages")]
    async fn page() -> Option<u8> {
        FLAGS.get(&()).await.unwrap()
    }

    let [node] = fleet.nodes().await;
    for flag in 1..=2 {
        node.scope(FLAGS.put(&(), flag)).await.unwrap();
        assert_eq!(node.scope(page()).await, Some(flag));
    }
}

async fn a_refused_local_value_ends_its_dependents(fleet: Fleet) {
    #[cacheable(name = "rights", key = (), skip(answer), local, ttl = "2ms", stale_if_error = "1h", stale_when = false)]
    async fn right(answer: Option<u8>) -> Result<u8, ()> {
        answer.ok_or(())
    }
    #[cacheable(name = "pages", key = (), skip(answer))]
    async fn page(answer: Option<u8>) -> Result<u8, ()> {
        right(answer).await
    }

    let [node] = fleet.nodes().await;
    node.scope(page(Some(1))).await.unwrap();
    sleep(millis(10)).await;
    assert_eq!(node.scope(async { [right(None).await, page(None).await] }).await, [Err(()); 2]);
}

async fn a_put_may_extend_the_deadline_of_the_entry_that_it_reads(fleet: Fleet) {
    #[cacheable(name = "sessions", key = (), ttl_from = millis(*result))]
    async fn session() -> u64 {
        50
    }
    #[cache_put(name = "sessions", key = (), ttl_from = millis(*result))]
    async fn renew() -> u64 {
        session().await + 1_000_000
    }

    let [node] = fleet.nodes().await;
    node.scope(renew()).await;
    sleep(millis(80)).await;
    assert_eq!(node.scope(session()).await, 1_000_050);
}

behaviours! {
    a_task_that_the_loader_spawns_before_its_future_counts,
    a_body_can_get_a_local_value_that_was_put,
    a_refused_local_value_ends_its_dependents,
    a_put_may_extend_the_deadline_of_the_entry_that_it_reads,
    every_kind_of_eviction_travels_outward,
    an_eviction_during_the_outer_load_voids_it,
    every_kind_of_call_counts_whether_or_not_it_is_stored,
    it_follows_joins_and_scoped_tasks_but_not_untracked_calls,
    unrelated_evictions_and_inner_expiry_reload_nothing,
    a_local_value_is_loaded_once_for_many_pages,
    a_deadline_or_a_stale_answer_bounds_what_is_built_on_it,
    a_puts_value_depends_on_its_calls_but_not_on_itself,
    other_tags_evictions_do_not_disturb_a_load,
    past_the_limit_a_value_is_returned_and_not_stored,
    replica_lag_ends_a_value_that_came_from_a_lagging_replica,
}
