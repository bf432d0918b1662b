//! Requests that are slow, set aside, or outlive their runtime.

use std::time::Duration;

use cache_redis::RedisCacheWriter;
use cache_tests::{Db, Flow, Proxy, Redis, until};
use futures_util::FutureExt;
use tokio::runtime::Runtime;

use crate::fleet::{Node, bounded, manager, node, patient};
use crate::functions::product;

#[tokio::test]
async fn an_overdue_read_is_not_sent_twice() {
    let (redis, db) = (Redis::start(), Db::default());
    let proxy = Proxy::to(redis.port);
    let writer = RedisCacheWriter::open(&proxy.url()).unwrap().timeout(Duration::from_secs(4));
    let node = manager(writer, patient()).await;
    node.scope(product(db.clone(), 1)).await.unwrap();
    redis.take_command_counts();
    proxy.set(Flow::RepliesHeld);
    let call = tokio::spawn(node.scope(product(db.clone(), 1)));
    let clients_after = |command: &str| {
        let (list, last) = (redis.run::<String>("CLIENT LIST"), format!(" cmd={command} "));
        let ids = list.lines().filter(|client| client.contains(&last));
        Vec::from_iter(ids.filter_map(|client| Some(client.split_once(' ')?.0.to_owned())))
    };
    until(async || !clients_after("get").is_empty()).await;
    let reader = clients_after("get").remove(0);
    // The watchdog pings on the read's own connection when that is overdue.
    until(async || clients_after("ping").contains(&reader)).await;
    proxy.set(Flow::Open);
    assert_eq!(call.await.unwrap(), Ok(Some(1)));
    assert_eq!((redis.take_command_counts()["hget"], db.loads(), node.stats().errors), (1, 1, 0));
}

#[tokio::test]
async fn a_read_that_is_set_aside_holds_up_no_other() {
    let (redis, db) = (Redis::start(), Db::default());
    let node = node(&redis.url()).await;
    node.scope(product(db.clone(), 1)).await.unwrap();
    let mut aside = Box::pin(node.scope(product(db.clone(), 1)));
    assert_eq!((&mut aside).now_or_never(), None);
    redis.run::<u64>("CLIENT KILL TYPE normal");
    for id in [1, 2] {
        assert_eq!(bounded(node.scope(product(db.clone(), id))).await, Ok(Some(1)));
    }
    assert_eq!(bounded(aside).await, Ok(Some(1)));
    assert_eq!((db.loads(), node.stats().errors), (2, 0));
}

#[test]
fn a_read_outlives_the_runtime_that_began_it() {
    let (redis, db) = (Redis::start(), Db::default());
    let proxy = Proxy::to(redis.port);
    let first = Runtime::new().unwrap();
    let node = first.block_on(node(&proxy.url()));
    first.block_on(node.scope(product(db.clone(), 1))).unwrap();
    proxy.set(Flow::RepliesHeld);
    let mut call = Box::pin(node.scope(product(db.clone(), 1)));
    first.block_on(async {
        assert_eq!((&mut call).now_or_never(), None);
        until(async || proxy.is_holding_a_reply()).await;
    });
    drop(first);
    proxy.set(Flow::Open);
    let answer = Runtime::new().unwrap().block_on(async { bounded(call).await });
    assert_eq!((answer, db.loads()), (Ok(Some(1)), 1));
}

#[test]
fn a_fill_that_is_abandoned_on_an_idle_runtime_gives_up_its_lease() {
    #[cache_core::cacheable(name = "products", key = 1)]
    async fn signalling(ended: tokio::sync::oneshot::Sender<()>) -> u64 {
        ended.send(()).unwrap();
        7
    }

    let redis = Redis::start();
    let idle = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (node, (ended, has_ended)) =
        (idle.block_on(node(&redis.url())), tokio::sync::oneshot::channel());
    idle.block_on(async {
        tokio::select! {
            biased;
            _ = node.scope(signalling(ended)) => panic!("the fill did not wait for Redis"),
            _ = has_ended => {}
        }
    });
    let other = Runtime::new().unwrap();
    assert_eq!(
        other.block_on(async { bounded(node.scope(product(Db::default(), 1))).await }),
        Ok(Some(1))
    );
}
