//! A cluster with a dead shard, a busy cache, moving slots and lagging replicas.

use std::ops::Range;
use std::time::Instant;

use cache_core::{CacheManager, cacheable};
use cache_redis::{RedisCacheWriter, Server};
use cache_tests::{Cluster, Db, Flow, HUNG, Proxy, Redis, connected, logs, until};
use deadpool_redis::Runtime;

use crate::fleet::{Node, bounded, manager, millis, patient};
use crate::functions::{Row, product, products, save, update};

#[cacheable(name = "labelled", key = id, tags = ["all"])]
async fn labelled(db: Db, id: u64) -> Row {
    db.read(id).await
}

fn writer(cluster: &Cluster) -> RedisCacheWriter {
    RedisCacheWriter::new(Server::cluster(cluster.urls()).unwrap())
}

async fn node(cluster: &Cluster) -> CacheManager {
    manager(writer(cluster).timeout(HUNG), patient()).await
}

/// Reads each id in turn, with and without a tag. Returns the share of calls that loaded.
async fn loading_share(node: &CacheManager, ids: Range<u64>) -> f64 {
    let db = Db::default();
    for id in ids.clone() {
        let both = async { (product(db.clone(), id).await, labelled(db.clone(), id).await) };
        assert_eq!(node.scope(both).await, (Ok(Some(1)), Ok(Some(1))));
    }
    db.loads() as f64 / (2 * ids.count()) as f64
}

#[tokio::test]
async fn a_dead_primary_costs_only_what_lives_on_it() {
    logs::collect();
    let mut cluster = Cluster::without_replicas();
    for dead in 0..3 {
        let node = manager(writer(&cluster), patient()).await;
        until(async || loading_share(&node, 1000..1450).await == 0.0).await;
        let port = format!(":{})", cluster.nodes[dead].port);
        let (lines, alive) = (logs::lines(&[&port]).len(), (dead + 1) % 3);
        cluster.nodes[alive].take_command_counts();
        if dead == 2 {
            cluster.nodes[dead].kill();
        } else {
            cluster.nodes[dead].freeze();
        }
        // It would hang if each call for the dead shard waited for a timeout.
        let share = bounded(loading_share(&node, 1000..1450)).await;
        assert!((0.25..=0.4).contains(&share), "{share} of calls loaded without shard {dead}");
        assert_eq!(logs::lines(&[&port]).len(), lines + 1);
        let counts = cluster.nodes[alive].take_command_counts();
        assert!(counts.get("cluster|slots").or(counts.get("cluster")) < Some(&200), "{counts:?}");
        assert!(node.health().await.error.unwrap().to_string().contains(&port));

        let fresh = 10_000 * (dead as u64 + 1);
        assert_eq!(loading_share(&node, fresh..fresh + 300).await, 1.0);
        assert!(
            loading_share(&node, fresh..fresh + 300).await <= 0.4,
            "the other shards took no new entries"
        );
        let mut confirmed = 0;
        for id in fresh..fresh + 300 {
            confirmed += usize::from(node.cache("products").evict(&id).await.is_ok());
        }
        assert!((180..230).contains(&confirmed), "{confirmed} evictions were confirmed");
        if dead < 2 {
            cluster.nodes[dead].thaw();
            connected(&node).await;
        }
    }
}

#[tokio::test]
async fn the_last_reading_of_a_stamp_stands_only_for_outage_ttl_and_until_a_notice() {
    let cluster = Cluster::without_replicas();
    let shard = &cluster.nodes[cluster.shard_of("cache:~cache:products")];
    let (proxy, other) = (Proxy::to(shard.port), node(&cluster).await);
    let server = Server::cluster(cluster.urls())
        .unwrap()
        .remap(("127.0.0.1", shard.port), ("127.0.0.1", proxy.port));
    let id = (0..)
        .find(|id| {
            cluster.nodes[cluster.shard_of(&format!("cache:products::{id}"))].port != shard.port
        })
        .unwrap();
    for outage_ttl in [2 * HUNG, millis(1000)] {
        proxy.set(Flow::Open);
        let node = manager(
            RedisCacheWriter::new(server.clone()).timeout(HUNG),
            patient().outage_ttl(outage_ttl),
        )
        .await;
        let is_hit = async || node.cache("products").get::<u64>(&id).await.unwrap().is_some();
        node.scope(product(Db::default(), id)).await.unwrap();
        proxy.set(Flow::Cut);
        tokio::time::sleep(millis(20)).await;
        assert!(is_hit().await);
        until(async || {
            if outage_ttl > HUNG {
                other.cache("products").clear().await.unwrap();
            }
            !is_hit().await
        })
        .await;
    }
}

#[tokio::test]
async fn a_reading_does_not_outlive_its_shard_if_a_notice_may_have_been_missed() {
    for is_missed_for_good in [true, false] {
        let mut cluster = Cluster::without_replicas();
        let shard = cluster.shard_of("cache:~cache:products");
        let id =
            (0..).find(|id| cluster.shard_of(&format!("cache:products::{id}")) != shard).unwrap();
        let reader = node(&cluster).await;
        reader.scope(product(Db::default(), id)).await.unwrap();
        let permit = |change: &str| {
            cluster
                .nodes
                .iter()
                .for_each(|node| node.run::<()>(&format!("ACL SETUSER default {change}")));
        };
        permit("-subscribe");
        cluster.nodes.iter().for_each(|node| _ = node.run::<u64>("CLIENT KILL TYPE pubsub"));
        until(async || !reader.health().await.is_listening).await;
        cluster.nodes[shard].run::<u64>("DEL cache:~cache:products");
        // The shard lives to pass a health check.
        cluster.nodes[shard].take_command_counts();
        until(async || cluster.nodes[shard].take_command_counts().contains_key("exists")).await;
        if !is_missed_for_good {
            permit("+subscribe");
            connected(&reader).await;
        }
        cluster.nodes[shard].kill();
        tokio::time::sleep(millis(20)).await;
        assert_eq!(reader.cache("products").get::<u64>(&id).await.unwrap_or_default(), None);
    }
}

/// A tag whose stamp is not on the log's shard, with its key.
fn tag_away_from_the_log(cluster: &Cluster) -> (String, String) {
    let mut tags = (0..).map(|n| (format!("t{n}"), format!("cache:~tag:t{n}")));
    tags.find(|(_, key)| cluster.shard_of(key) != cluster.shard_of("cache:~epoch")).unwrap()
}

#[tokio::test]
async fn a_tag_is_not_deleted_again_and_again_while_the_log_is_away() {
    let cluster = Cluster::without_replicas();
    let ((tag, key), log) = (tag_away_from_the_log(&cluster), cluster.shard_of("cache:~epoch"));
    let (shard, node) =
        (&cluster.nodes[cluster.shard_of(&key)], manager(writer(&cluster), patient()).await);
    cluster.nodes[log].freeze();
    shard.take_command_counts();
    node.evict_tag(&tag).await.unwrap_err();
    // Time for about ten replays.
    tokio::time::sleep(millis(1500)).await;
    assert_eq!(shard.take_command_counts().get("del"), Some(&2));
    cluster.nodes[log].thaw();
    until(async || node.health().await.pending_evictions == 0).await;
    assert!(shard.take_command_counts().contains_key("del"));
}

#[tokio::test]
async fn a_tag_is_evicted_again_when_the_log_fails_over() {
    let mut cluster = Cluster::start();
    let ((tag, key), node) = (tag_away_from_the_log(&cluster), node(&cluster).await);
    let shard = cluster.shard_of(&key);
    node.evict_tag(&tag).await.unwrap();
    // As a load would that did not find the tag in the new primary's log.
    cluster.nodes[shard].run::<()>(&format!("SET {key} 0000000000000001.1"));
    cluster.crash(cluster.shard_of("cache:~epoch"));
    until(async || !cluster.nodes[shard].run::<bool>(&format!("EXISTS {key}"))).await;
}

#[tokio::test]
async fn notices_leave_a_node_that_is_no_longer_a_primary() {
    let cluster = Cluster::start();
    let _node = node(&cluster).await;
    let is_listened_to =
        |node: &Redis| node.run::<(String, u64)>("PUBSUB NUMSUB cache:~notices:0").1 > 0;
    let shard = cluster.nodes.iter().position(is_listened_to).unwrap();
    cluster.fail_over(shard);
    until(async || {
        !is_listened_to(&cluster.nodes[shard]) && cluster.nodes.iter().any(is_listened_to)
    })
    .await;
}

#[tokio::test]
async fn a_slot_that_no_node_has_costs_only_its_keys() {
    let cluster = Cluster::without_replicas();
    // Health checks ask for this key.
    let slot: u16 = cluster.nodes[0].run("CLUSTER KEYSLOT cache:~notices:0");
    let owner = cluster.shard_of("cache:~notices:0");
    for shard in owner..owner + 3 {
        cluster.nodes[shard % 3].run::<()>(&format!("CLUSTER DELSLOTS {slot}"));
    }
    let node = CacheManager::builder().writer(writer(&cluster).timeout(HUNG)).build().unwrap();
    loading_share(&node, 0..20).await;
    assert_eq!(loading_share(&node, 0..20).await, 0.0);
}

#[test]
fn seeds_that_differ_in_tls_are_refused() {
    for seeds in [["rediss://a#insecure", "rediss://b"], ["redis://a", "rediss://b"]] {
        assert!(Server::cluster(seeds).unwrap_err().to_string().contains("TLS"));
    }
}

#[tokio::test]
async fn a_busy_cache_spreads_evenly_in_one_pipeline_per_node() {
    let cluster = Cluster::without_replicas();
    let (node, db) = (node(&cluster).await, Db::default());
    loading_share(&node, 1000..1900).await;
    for (is_tagged, stamps) in [(false, 1), (true, 3)] {
        cluster.nodes.iter().for_each(|shard| drop(shard.take_command_counts()));
        let began = Instant::now();
        for id in 1000..1900 {
            match is_tagged {
                true => node.scope(labelled(db.clone(), id)).await.unwrap(),
                false => node.scope(product(db.clone(), id)).await.unwrap(),
            };
        }
        // A stamp is reused for 10 ms, so a slower machine reads it more often.
        let periods = began.elapsed().as_millis() as u64 / 10 + 1;
        let counts = Vec::from_iter(cluster.nodes.iter().map(Redis::take_command_counts));
        let served =
            |name: &'static str| counts.iter().map(move |counts| *counts.get(name).unwrap_or(&0));
        assert!(served("hget").all(|entries| entries <= 375), "{counts:?}");
        assert!(served("get").sum::<u64>() <= stamps * periods, "{counts:?} in {periods} periods");
    }
    assert_eq!(db.loads(), 0);

    let proxies = Vec::from_iter(cluster.nodes.iter().map(|shard| Proxy::to(shard.port)));
    let server = cluster
        .nodes
        .iter()
        .zip(&proxies)
        .fold(Server::cluster(cluster.urls()).unwrap(), |server, (shard, proxy)| {
            server.remap(("127.0.0.1", shard.port), ("127.0.0.1", proxy.port))
        });
    let node = manager(RedisCacheWriter::new(server).timeout(HUNG), patient()).await;
    let batch = || node.scope(products(db.clone(), (1000..1090).collect()));
    batch().await.unwrap();
    assert_eq!((proxies[0].round_trips(batch()).await.1, db.loads()), (1, 0));
}

#[tokio::test]
async fn a_clear_or_a_tag_eviction_holds_at_once_in_a_process_that_has_just_read_the_stamp() {
    let (cluster, db) = (Cluster::without_replicas(), Db::default());
    // Without notices, only the evictor's wait keeps the reader right.
    cluster.nodes.iter().for_each(|shard| shard.run::<()>("ACL SETUSER default -publish"));
    let build = || CacheManager::builder().writer(writer(&cluster).timeout(HUNG)).build().unwrap();
    let (reader, evictor) = (build(), build());
    let read = || reader.scope(labelled(db.clone(), 1));
    for round in 0..40 {
        read().await.unwrap();
        let version = db.write(1);
        let keep_reading = async {
            loop {
                read().await.unwrap();
            }
        };
        tokio::select! {
            biased;
            evicted = async { if round % 2 == 0 { evictor.evict_tag("all").await } else { evictor.cache("labelled").clear().await } } => evicted.unwrap(),
            () = keep_reading => {}
        }
        assert_eq!(read().await, Ok(Some(version)));
    }
}

#[tokio::test]
async fn puts_and_loads_succeed_while_their_slot_moves() {
    let (cluster, db) = (Cluster::without_replicas(), Db::default());
    let node = node(&cluster).await;
    node.scope(product(db.clone(), 1)).await.unwrap();
    cluster.begin_moving("cache:products::1");
    // First the key is on the old node, and after the eviction on the new one.
    for _ in 0..2 {
        let (version, loads) = (node.scope(save(db.clone(), 1)).await, db.loads());
        assert_eq!(
            (node.scope(product(db.clone(), 1)).await, db.loads()),
            (Ok(Some(version)), loads)
        );
        node.scope(update(db.clone(), 1)).await;
        node.scope(product(db.clone(), 1)).await.unwrap();
    }
    assert_eq!((node.stats().errors, node.stats().rejected_fills), (0, 0));
}

#[tokio::test]
async fn evicting_sixty_thousand_keys_opens_no_breaker() {
    let cluster = Cluster::without_replicas();
    let node = manager(writer(&cluster), patient()).await;
    node.cache("products").evict_many(0..60_000).await.unwrap();
    assert!(node.health().await.is_ok());
}

#[tokio::test]
async fn a_pool_waits_for_no_silent_seed_and_reads_from_no_replica() {
    let (cluster, silent, db) = (Cluster::start(), Redis::start(), Db::default());
    silent.freeze();
    let urls = [vec![silent.url()], cluster.urls()].concat();
    let mut config = deadpool_redis::cluster::Config::from_urls(urls.clone());
    config.read_from_replicas = true;
    let writer = RedisCacheWriter::new(Server::cluster(urls).unwrap()).timeout(HUNG);
    let node =
        manager(writer.pool(config.create_pool(Some(Runtime::Tokio1)).unwrap()), patient()).await;
    for _ in 0..2 {
        node.scope(products(db.clone(), (0..100).collect())).await.unwrap();
    }
    assert_eq!(db.loads(), 1);
    assert!(
        cluster.nodes[3..]
            .iter()
            .all(|replica| !replica.take_command_counts().contains_key("hget"))
    );
}

#[tokio::test]
async fn evictions_that_a_crashed_primary_never_passed_on_are_repeated() {
    let (mut cluster, db) = (Cluster::start(), Db::default());
    let evictor = node(&cluster).await;
    evictor.scope(products(db.clone(), (0..100).collect())).await.unwrap();
    let [primary, replica] = [0, 3].map(|index| &cluster.nodes[index]);
    until(async || replica.run::<u64>("DBSIZE") == primary.run::<u64>("DBSIZE")).await;
    cluster.hold_back_replica(0);
    evictor.cache("products").evict_many(0..100).await.unwrap();
    assert!(cluster.nodes[3].run::<u64>("DBSIZE") > 10);
    cluster.crash(0);
    // The evictor makes no further call.
    until(async || cluster.nodes[3].run::<Vec<String>>("KEYS cache:products::*").is_empty()).await;
}

#[tokio::test]
async fn the_wrong_kind_of_server_is_named() {
    let (cluster, single) = (Cluster::without_replicas(), Redis::start());
    for (server, fix) in [
        (Server::single(&cluster.nodes[0].url()), "Server::cluster"),
        (Server::cluster([single.url()]), "Server::single"),
    ] {
        let node = CacheManager::builder()
            .writer(RedisCacheWriter::new(server.unwrap()).timeout(HUNG))
            .build()
            .unwrap();
        assert_eq!(node.scope(products(Db::default(), (0..20).collect())).await.unwrap().len(), 20);
        let error = node.health().await.error.unwrap().to_string();
        assert!(error.contains(fix), "{error}");
    }
}

#[tokio::test]
async fn a_slow_read_takes_a_record_whose_stamp_was_made_meanwhile() {
    let (cluster, db) = (Cluster::without_replicas(), Db::default());
    let stamp_shard = cluster.shard_of("cache:~cache:products");
    let shard_of = |id: &u64| cluster.shard_of(&format!("cache:products::{id}"));
    let id = (0..).find(|id| shard_of(id) != stamp_shard).unwrap();
    let port = cluster.nodes[shard_of(&id)].port;
    let (proxy, loader) = (Proxy::to(port), node(&cluster).await);
    let server = Server::cluster(cluster.urls())
        .unwrap()
        .remap(("127.0.0.1", port), ("127.0.0.1", proxy.port));
    let reader = manager(RedisCacheWriter::new(server).timeout(HUNG), patient()).await;
    cluster.nodes[stamp_shard].take_command_counts();
    proxy.set(Flow::Silent);
    let read = reader.start(product(db.clone(), id)).await;
    until(async || cluster.nodes[stamp_shard].take_command_counts().contains_key("get")).await;
    loader.scope(product(db.clone(), id)).await.unwrap();
    proxy.set(Flow::Open);
    assert_eq!((read.await.unwrap(), db.loads()), (Ok(Some(1)), 1));
}

#[tokio::test]
async fn a_node_that_knows_no_owner_of_a_slot_is_not_believed() {
    let (cluster, db) = (Cluster::without_replicas(), Db::default());
    let (owner, key) = (cluster.shard_of("cache:products::1"), "cache:products::1");
    let slot: u16 = cluster.nodes[0].run(&format!("CLUSTER KEYSLOT {key}"));
    for _ in 0..10 {
        // As during a failover, until gossip tells them again.
        for other in [1, 2].map(|next| &cluster.nodes[(owner + next) % 3]) {
            let _ = other.try_run::<()>(&format!("CLUSTER DELSLOTS {slot}"));
        }
        let node = CacheManager::builder().writer(writer(&cluster).timeout(HUNG)).build().unwrap();
        node.scope(product(db.clone(), 1)).await.unwrap();
        assert_eq!((node.stats().errors, db.loads()), (0, 1));
    }
}
