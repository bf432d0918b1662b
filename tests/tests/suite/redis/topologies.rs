//! The behaviour suite on every topology, and the other ways to connect.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use cache_redis::{RedisCacheWriter, Server};
use cache_tests::{Cluster, Db, HUNG, Redis, Sentinels, Tls, block_until};
use deadpool_redis::Runtime;
use futures_util::{FutureExt, StreamExt, stream};

use crate::behaviour;
use crate::fleet::{Fleet, Node, bounded, manager, node, patient, writer};
use crate::functions::product;

/// The permissions that the manual lists.
const APP_USER: &str = "ACL SETUSER app on >p@ss ~cache:* resetchannels &cache:* -@all +select +ping +info \
    +time +eval +evalsha +script +get +set +del +exists +pttl +pexpire +pexpireat +hget +hgetall +hset +hdel \
    +publish +subscribe";

/// Odd while a failover is under way, and until processes have repeated their evictions.
#[derive(Default)]
struct Failovers(AtomicUsize);

impl Failovers {
    fn run(&self, fail_over: impl FnOnce()) {
        self.0.fetch_add(1, Ordering::SeqCst);
        fail_over();
        std::thread::sleep(Duration::from_millis(1500));
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

/// Runs the whole suite again and again, until `disturb` has returned.
///
/// Behaviours count loads exactly, and the evictions that a failover repeats cause more. So one that
/// fails during a failover runs again. The history checker covers freshness at such times.
fn suite_during(server: &Server, disturb: impl FnOnce(&Failovers) + Send) {
    let failovers = Failovers::default();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let has_begun = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let disturbing = scope.spawn(|| {
            block_until(|| has_begun.load(Ordering::Relaxed));
            disturb(&failovers);
        });
        loop {
            runtime.block_on(stream::iter(behaviour::all()).for_each_concurrent(
                4,
                async |(name, behaviour)| {
                    loop {
                        let before = failovers.0.load(Ordering::SeqCst);
                        let run = AssertUnwindSafe(bounded(behaviour(Fleet::on(server.clone()))));
                        let Err(panic) = run.catch_unwind().await else { break };
                        eprintln!("`{name}` failed");
                        if before % 2 == 0 && before == failovers.0.load(Ordering::SeqCst) {
                            std::panic::resume_unwind(panic);
                        }
                    }
                    has_begun.store(true, Ordering::Relaxed);
                },
            ));
            if disturbing.is_finished() {
                break;
            }
        }
    });
}

/// A waiter on a second writer gets the first one's load, by a notice.
async fn shares_a_load(writer: impl Fn() -> RedisCacheWriter) {
    let [a, b] = [
        manager(writer().timeout(HUNG), patient()).await,
        manager(writer().timeout(HUNG), patient()).await,
    ];
    let db = Db::default();
    let hold = db.hold(1);
    let _loader = a.start(product(db.clone(), 1)).await;
    hold.reached().await;
    let waiter = b.start(product(db.clone(), 1)).await;
    b.waits(1).await;
    drop(hold);
    assert_eq!((bounded(waiter).await.unwrap(), db.loads()), (Ok(Some(1)), 1));
}

#[test]
fn the_suite_passes_on_a_cluster_during_resharding_and_failover() {
    let mut cluster = Cluster::start();
    let server = Server::cluster(cluster.urls()).unwrap();
    suite_during(&server, |failovers| {
        for shard in 0..3 {
            (0..20).for_each(|_| block_until(|| cluster.move_a_slot()));
            cluster.settle();
            failovers.run(|| cluster.fail_over(shard));
        }
    });
    let pool = deadpool_redis::cluster::Config::from_urls(cluster.urls())
        .create_pool(Some(Runtime::Tokio1))
        .unwrap();
    let sharing = shares_a_load(|| RedisCacheWriter::new(server.clone()).pool(pool.clone()));
    tokio::runtime::Runtime::new().unwrap().block_on(sharing);
}

#[test]
fn the_suite_passes_on_sentinel_during_failover() {
    use deadpool_redis::sentinel::{Config, SentinelServerType};

    let mut sentinels = Sentinels::start();
    let server = Server::sentinel(sentinels.urls(), Sentinels::PRIMARY).unwrap();
    suite_during(&server, |failovers| failovers.run(|| sentinels.fail_over()));
    let config =
        Config::from_urls(sentinels.urls(), "Shop-Cache".to_owned(), SentinelServerType::Master);
    let pool = config.create_pool(Some(Runtime::Tokio1)).unwrap();
    let sharing = shares_a_load(|| RedisCacheWriter::new(server.clone()).pool(pool.clone()));
    tokio::runtime::Runtime::new().unwrap().block_on(sharing);
}

#[test]
fn the_suite_passes_over_tls_with_a_custom_ca_and_a_client_certificate() {
    let tls = Tls::start();
    suite_during(
        &Server::single(&tls.url()).unwrap().tls(tls.certificates.clone()).unwrap(),
        |_| {},
    );

    let untrusting = RedisCacheWriter::open(&tls.url()).unwrap().timeout(HUNG);
    let manager = cache_core::CacheManager::builder().writer(untrusting).build().unwrap();
    let health = tokio::runtime::Runtime::new().unwrap().block_on(manager.health());
    assert!(health.error.as_ref().unwrap().to_string().contains("certificate"), "{health:?}");
}

#[tokio::test]
async fn a_pool_a_unix_socket_and_an_acl_user_all_work() {
    let redis = Redis::start();
    let pool =
        deadpool_redis::Config::from_url(redis.url()).create_pool(Some(Runtime::Tokio1)).unwrap();
    shares_a_load(|| RedisCacheWriter::from_pool(pool.clone(), &redis.url()).unwrap()).await;
    shares_a_load(|| RedisCacheWriter::open(&format!("{}?db=1", redis.socket_url())).unwrap())
        .await;
    redis.run::<()>(APP_USER);
    shares_a_load(|| {
        RedisCacheWriter::open(&format!("redis://app:p%40ss@127.0.0.1:{}/2", redis.port)).unwrap()
    })
    .await;
    redis.run::<()>("ACL SETUSER app ~conformance-* &conformance-*");
    let restricted = writer(&format!("redis://app:p%40ss@127.0.0.1:{}/3", redis.port));
    cache_core::writer::conformance::check_ops(restricted).await;
}

#[tokio::test]
async fn the_listed_permissions_do_on_a_cluster_and_with_sentinels() {
    let as_app = |url: &str| url.replace("//", "//app:p%40ss@");
    let all_as_app = |urls: Vec<String>| Vec::from_iter(urls.iter().map(|url| as_app(url)));

    let cluster = Cluster::without_replicas();
    for node in &cluster.nodes {
        node.run::<()>(&format!("{APP_USER} +cluster|slots +asking"));
    }
    cluster.begin_moving("cache:products::1");
    let server = Server::cluster(all_as_app(cluster.urls())).unwrap();
    shares_a_load(|| RedisCacheWriter::new(server.clone())).await;

    let sentinels = Sentinels::start();
    sentinels.servers.iter().for_each(|server| server.run::<()>(APP_USER));
    sentinels.configure(
        "ACL SETUSER app on >p@ss -@all +ping +sentinel|master +sentinel|get-master-addr-by-name",
    );
    let server =
        Server::sentinel(all_as_app(sentinels.urls()), &as_app(Sentinels::PRIMARY)).unwrap();
    shares_a_load(|| RedisCacheWriter::new(server.clone())).await;
}

#[tokio::test]
async fn databases_share_neither_entries_nor_notices() {
    let (redis, db) = (Redis::start(), Db::default());
    let (first, second) = (node(&redis.url()).await, node(&format!("{}/1", redis.url())).await);
    first.scope(product(db.clone(), 1)).await.unwrap();
    second.scope(product(db.clone(), 1)).await.unwrap();
    assert_eq!((db.loads(), redis.run::<Vec<String>>("PUBSUB CHANNELS").len()), (2, 2));
}
