use std::collections::HashSet;
use std::sync::Arc;

use cache_core::{TypedCache, cacheable};
use cache_tests::{Db, DbError};
use futures_util::future::try_join_all;

use crate::fleet::{Fleet, Node, millis, patient};
use crate::functions::{Row, product};

async fn a_value_and_not_found_are_cached_but_an_error_is_not(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    db.set_failing(true);
    assert_eq!(a.scope(product(db.clone(), 1)).await, Err(DbError(1)));
    db.set_failing(false);
    for node in [&a, &b, &a] {
        assert_eq!(node.scope(product(db.clone(), 1)).await, Ok(Some(1)));
        assert_eq!(node.scope(product(db.clone(), Db::ABSENT)).await, Ok(None));
    }
    assert_eq!(db.loads(), 3);
}

async fn statistics_count_each_call_once(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    let hold = db.hold(1);
    let first = node.start(product(db.clone(), 1)).await;
    hold.reached().await;
    let second = node.start(product(db.clone(), 1)).await;
    drop(hold);
    try_join_all([first, second]).await.unwrap();
    node.scope(product(db, 1)).await.unwrap();
    let stats = node.stats();
    assert_eq!((stats.hits(), stats.misses, stats.loads, stats.waits), (1, 2, 1, 1));
}

async fn every_return_kind_and_the_handle_share_an_entry(fleet: Fleet) {
    static KINDS: TypedCache<u8, String> = TypedCache::new("kinds");

    #[cacheable(cache = KINDS, key = id, skip(fresh))]
    async fn plain(id: u8, fresh: &str) -> String {
        fresh.to_owned()
    }
    #[cacheable(cache = KINDS)]
    async fn option(id: u8) -> Option<String> {
        None
    }
    #[cacheable(cache = KINDS)]
    async fn result(id: u8) -> Result<Arc<String>, DbError> {
        Err(DbError(0))
    }

    let [a, b] = fleet.nodes().await;
    assert_eq!(a.scope(option(1)).await, None);
    // A function that cannot return "not found" loads instead.
    assert_eq!(a.scope(plain(1, "stored")).await, "stored");
    assert_eq!(b.scope(option(1)).await.unwrap(), "stored");
    assert_eq!(*b.scope(result(1)).await.unwrap(), "stored");
    let kinds = b.cache("kinds");
    assert_eq!(kinds.get::<String>(&1).await.unwrap().unwrap(), "stored");
    assert_eq!(*kinds.get_shared::<String>(&1).await.unwrap().unwrap(), "stored");
    assert_eq!(kinds.get_or_load(&1, || async { Err::<String, _>(()) }).await.unwrap(), "stored");
    assert_eq!(kinds.get::<u64>(&1).await.unwrap(), None);
    assert_eq!(kinds.version(2).get::<String>(&1).await.unwrap(), None);
}

async fn a_herd_loads_once(fleet: Fleet) {
    let (nodes, db) = (fleet.nodes::<4>().await, Db::default());
    let hold = db.hold(1);
    let mut calls = Vec::new();
    for node in nodes.iter().cycle().take(400) {
        calls.push(node.start(product(db.clone(), 1)).await);
    }
    hold.reached().await;
    drop(hold);
    assert_eq!(try_join_all(calls).await.unwrap(), [Ok(Some(1)); 400]);
    assert_eq!(db.loads(), 1);
}

async fn callers_that_arrive_as_the_leader_finishes_do_not_load(fleet: Fleet) {
    let (nodes, db) = (fleet.nodes::<2>().await, Db::default());
    let callers = nodes.iter().cycle().take(6).map(|node| {
        let db = db.clone();
        tokio::spawn(node.scope(async move {
            for id in 0..100 {
                assert_eq!(product(db.clone(), id).await, Ok(Some(1)));
                tokio::task::yield_now().await;
            }
        }))
    });
    try_join_all(callers).await.unwrap();
    assert_eq!(db.loads(), 100, "{:?}", nodes.map(|node| node.stats()));
}

async fn a_slow_load_delays_no_other_key(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    let hold = db.hold(1);
    let slow = a.start(product(db.clone(), 1)).await;
    hold.reached().await;
    // More keys than anything here has shards.
    for node in [&a, &b] {
        for id in 2..100 {
            assert_eq!(node.scope(product(db.clone(), id)).await, Ok(Some(1)));
        }
    }
    assert_eq!((db.loads(), slow.is_finished()), (99, false));
    assert_eq!(a.cache("products").get::<u64>(&1).await.unwrap(), None);
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Aborted,
    Panics,
    Fails,
    Vetoed,
    Unencodable,
}

#[derive(Clone, serde::Deserialize)]
struct Fussy(bool);

impl serde::Serialize for Fussy {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 { Err(serde::ser::Error::custom("no")) } else { serializer.serialize_bool(false) }
    }
}

async fn a_load_that_stores_nothing_frees_the_entry_at_once(fleet: Fleet) {
    #[cacheable(name = "products", key = id, skip(ending), unless = ending == Some(Ending::Vetoed))]
    async fn load(db: Db, id: u64, ending: Option<Ending>) -> Result<Fussy, DbError> {
        db.read(id).await?;
        match ending {
            Some(Ending::Panics) => std::panic::resume_unwind(Box::new(())),
            Some(Ending::Fails) => Err(DbError(0)),
            ending => Ok(Fussy(ending == Some(Ending::Unencodable))),
        }
    }

    use Ending::*;
    let ([a, b], db) = (fleet.nodes().await, Db::default());
    for (id, ending) in (0..).zip([Aborted, Panics, Fails, Vetoed, Unencodable]) {
        let hold = db.hold(id);
        let holder = a.start(load(db.clone(), id, Some(ending))).await;
        hold.reached().await;
        let waiters =
            [a.start(load(db.clone(), id, None)).await, b.start(load(db.clone(), id, None)).await];
        let _kept = (ending == Aborted).then_some(hold).inspect(|_| holder.abort());
        // The lease would outlast the test.
        assert!(try_join_all(waiters).await.unwrap().iter().all(Result::is_ok));
    }
}

async fn callers_of_a_failing_loader_go_in_doubling_waves(fleet: Fleet) {
    // On a busy machine the held loads fail slowly, and the adaptive limit would cut a wave short.
    let ([node], db) = (fleet.nodes_with(patient().max_loads(50)).await, Db::default());
    db.set_failing(true);
    let mut holds: Vec<_> = (0..50).map(|_| db.hold(1)).collect();
    let mut calls = Vec::new();
    for _ in 0..50 {
        calls.push(node.start(product(db.clone(), 1)).await);
    }
    // A wave is drawn from those who have queued, and a caller first has to read the store.
    node.waits(49).await;
    let mut begun = 0;
    for wave in [1, 2, 4, 8, 16, 19] {
        holds[wave - 1].reached().await;
        begun += wave;
        tokio::time::sleep(millis(20)).await;
        assert_eq!(db.loads(), begun);
        holds.drain(..wave);
    }
    let errors: HashSet<_> =
        try_join_all(calls).await.unwrap().into_iter().map(Result::unwrap_err).collect();
    assert_eq!(errors.len(), 50);
}

async fn the_first_success_serves_all_who_remain(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    db.set_failing(true);
    let [first, second, third] = [(); 3].map(|()| db.hold(1));
    let mut calls = Vec::new();
    for _ in 0..50 {
        calls.push(node.start(product(db.clone(), 1)).await);
    }
    node.waits(49).await;
    drop(first);
    third.reached().await;
    db.set_failing(false);
    drop((second, third));
    let answers = try_join_all(calls).await.unwrap();
    assert_eq!((answers.iter().flatten().count(), db.loads()), (49, 3));
}

async fn without_sync_nobody_waits_and_the_first_fill_wins(fleet: Fleet) {
    #[cacheable(name = "products", key = id, sync = false)]
    async fn eager(db: Db, id: u64) -> Row {
        db.read(id).await
    }

    let ([a, b], db) = (fleet.nodes().await, Db::default());
    let hold = db.hold(1);
    let slow = a.start(eager(db.clone(), 1)).await;
    hold.reached().await;
    db.write(1);
    assert_eq!(b.scope(eager(db.clone(), 1)).await, Ok(Some(2)));
    drop(hold);
    assert_eq!(slow.await.unwrap(), Ok(Some(1)));
    assert_eq!(a.scope(eager(db.clone(), 1)).await, Ok(Some(2)));
    assert_eq!(db.loads(), 2);
}

async fn a_body_that_hangs_does_not_block_its_entry(fleet: Fleet) {
    let ([a, b], db) = (fleet.nodes_with(patient().wait(millis(300))).await, Db::default());
    let hold = db.hold(1);
    let _hung = a.start(product(db.clone(), 1)).await;
    hold.reached().await;
    let mut calls = Vec::new();
    for _ in 0..20 {
        calls.push(b.start(product(db.clone(), 1)).await);
    }
    assert_eq!(try_join_all(calls).await.unwrap(), [Ok(Some(1)); 20]);
    assert_eq!(a.scope(product(db.clone(), 1)).await, Ok(Some(1)));
    // A stalled store may let a second `wait` pass, but never the whole herd.
    assert!(db.loads() < 10, "{} loads", db.loads());
}

async fn a_function_may_recurse_through_other_keys_and_its_own(fleet: Fleet) {
    #[cacheable(name = "sums")]
    async fn sum(n: u64) -> u64 {
        if n == 0 { 0 } else { n + Box::pin(sum(n - 1)).await }
    }
    #[cacheable(name = "loops", key = (), skip(depth))]
    async fn reenter(depth: u32) -> u32 {
        if depth == 0 { 0 } else { 1 + Box::pin(reenter(depth - 1)).await }
    }

    let [node] = fleet.nodes().await;
    assert_eq!(node.scope(sum(200)).await, 20_100);
    assert_eq!(node.scope(reenter(3)).await, 3);
    assert_eq!(node.scope(reenter(9)).await, 3);
}

async fn sibling_futures_of_one_task_share_a_load(fleet: Fleet) {
    let ([node], db) = (fleet.nodes().await, Db::default());
    db.set_delay(millis(5));
    let both = node.scope(async { tokio::join!(product(db.clone(), 1), product(db.clone(), 1)) });
    assert_eq!(both.await, (Ok(Some(1)), Ok(Some(1))));
    assert_eq!(db.loads(), 1);
}

behaviours! {
    a_value_and_not_found_are_cached_but_an_error_is_not,
    statistics_count_each_call_once,
    every_return_kind_and_the_handle_share_an_entry,
    a_herd_loads_once,
    callers_that_arrive_as_the_leader_finishes_do_not_load,
    a_slow_load_delays_no_other_key,
    a_load_that_stores_nothing_frees_the_entry_at_once,
    callers_of_a_failing_loader_go_in_doubling_waves,
    the_first_success_serves_all_who_remain,
    without_sync_nobody_waits_and_the_first_fill_wins,
    a_body_that_hangs_does_not_block_its_entry,
    a_function_may_recurse_through_other_keys_and_its_own,
    sibling_futures_of_one_task_share_a_load,
}
