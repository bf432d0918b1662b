//! Nothing is lost, whatever fails.

use std::assert_matches;
use std::time::Duration;

use cache_postgres::Error;
use cache_redis::RedisCacheWriter;
use cache_tests::{Flow, Proxy, near_manager, until};

use crate::blog::Blog;

const BRIEF: Duration = Duration::from_millis(500);

fn confirmed(blog: &Blog) -> i64 {
    blog.postgres
        .run("SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots")
        .parse()
        .unwrap()
}

fn set_standbys(blog: &Blog, names: &str) {
    blog.postgres.run(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'"));
    blog.postgres.run("SELECT pg_reload_conf(), pg_sleep(0.2)");
}

fn log_end(blog: &Blog) -> i64 {
    blog.postgres.run("SELECT pg_current_wal_flush_lsn() - '0/0'").parse().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_commit_that_is_streamed_before_it_is_visible_is_evicted_afterwards() {
    let blog = Blog::start();
    let node = blog.node().await;
    let impatient = blog.node_of(blog.posts().timeout(BRIEF), blog.manager().await).await;
    node.read().await;
    set_standbys(&blog, "absent");
    let db = node.db.clone();
    let write = tokio::spawn(async move {
        sqlx::query("UPDATE post SET title = 'z' WHERE id = 1").execute(&db).await
    });
    until(async || {
        blog.postgres.run("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
            == "1"
    })
    .await;
    let committed = log_end(&blog);

    // A later commit is evicted meanwhile, so the feed has had the first.
    blog.postgres.run("SET synchronous_commit = local; UPDATE post SET title = 'y' WHERE id = 2");
    until(async || node.cached().await[1] == "y").await;
    node.manager.cache("titles").evict(&1).await.unwrap();
    assert_eq!(node.cached().await, ["a", "y"]);
    assert_matches!(impatient.feed.caught_up().await, Err(Error::TimedOut { .. }));
    assert!(confirmed(&blog) < committed);

    set_standbys(&blog, "");
    write.await.unwrap().unwrap();
    assert_eq!(node.read().await, ["z", "y"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_that_is_cut_off_from_redis_confirms_nothing_and_gives_way() {
    let blog = Blog::start();
    let proxy = Proxy::to(blog.redis.port);
    let leader = blog
        .node_of(blog.posts(), near_manager(RedisCacheWriter::open(&proxy.url()).unwrap()).await)
        .await;
    let follower = blog.node().await;
    follower.read().await;
    proxy.set(Flow::Cut);
    blog.postgres.run("UPDATE post SET title = 'z'");
    assert_eq!(follower.read().await, ["z", "z"]);
    assert_eq!([&leader, &follower].map(|node| node.feed.health().is_leader), [false, true]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_whose_link_to_postgres_goes_silent_is_replaced() {
    let blog = Blog::start();
    let proxy = Proxy::to(blog.postgres.port);
    let url = format!("postgres://postgres@127.0.0.1:{}/postgres", proxy.port);
    let leader = blog
        .node_of(
            cache_postgres::ChangeFeed::new(url).watch("post", ["author_id"]),
            blog.manager().await,
        )
        .await;
    let follower = blog.node().await;
    follower.read().await;
    proxy.set(Flow::Silent);
    blog.postgres.run("UPDATE post SET title = 'z'");
    until(async || follower.feed.health().lag > BRIEF).await;
    assert!(follower.feed.health().lag_bytes > 0);
    assert_eq!(follower.read().await, ["z", "z"]);
    until(async || !leader.feed.health().is_ok()).await;
    proxy.set(Flow::Open);
    until(async || leader.feed.health().is_ok() && !leader.feed.health().is_leader).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn commits_wait_in_the_slot_while_no_process_runs() {
    let blog = Blog::start();
    blog.node().await.read().await;
    blog.postgres.run("UPDATE post SET title = 'z' WHERE id = 1");
    let node = blog.node().await;
    assert_eq!((node.cached().await, node.loads()), (["z", "b"].map(String::from), 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_slot_that_was_lost_evicts_everything_that_it_covered() {
    let blog = Blog::start();
    blog.node().await.read().await;
    until(async || blog.postgres.run("SELECT active FROM pg_replication_slots") == "f").await;
    blog.postgres.run("UPDATE post SET title = 'z'");
    blog.postgres.run("ALTER SYSTEM SET max_slot_wal_keep_size = 0");
    until(async || {
        blog.postgres.run("SELECT pg_reload_conf(), pg_logical_emit_message(false, '', ''), pg_switch_wal(); CHECKPOINT");
        blog.postgres.run("SELECT wal_status FROM pg_replication_slots") == "lost"
    })
    .await;
    blog.postgres.run("ALTER SYSTEM RESET max_slot_wal_keep_size");
    blog.postgres.run("SELECT pg_reload_conf()");
    assert_eq!(blog.node().await.cached().await, ["z", "z"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_slot_or_a_publication_that_is_dropped_is_made_again() {
    let blog = Blog::start();
    let node = blog.node().await;
    let drop_slot = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_replication;
        SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
    for (damage, title) in [(drop_slot, "x"), ("DROP PUBLICATION cache_feed", "y")] {
        node.read().await;
        until(async || blog.postgres.try_run(damage).is_ok()).await;
        blog.postgres.run(&format!("UPDATE post SET title = '{title}'"));
        until(async || node.cached().await == [title; 2]).await;
        until(async || node.is_caching().await && node.feed.health().is_ok()).await;
    }
    blog.postgres.run("UPDATE post SET title = 'z'");
    assert_eq!(node.read().await, ["z", "z"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_slot_advances_while_only_other_tables_change() {
    let blog = Blog::start();
    let node = blog.node().await;
    blog.postgres.run("CREATE DATABASE other");
    blog.postgres
        .run("CREATE TABLE other AS SELECT repeat('x', 1000) FROM generate_series(1, 5000)");
    let end = log_end(&blog);
    until(async || confirmed(&blog) >= end).await;
    until(async || {
        blog.postgres.run("CHECKPOINT");
        let is_freed = blog
            .postgres
            .run(&format!("SELECT restart_lsn - '0/0' >= {end} FROM pg_replication_slots"))
            == "t";
        is_freed && (1..1_000_000).contains(&node.feed.health().retained_bytes)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_partition_that_is_streamed_before_it_is_visible_is_followed() {
    let blog = Blog::with("CREATE TABLE post (id int8, author_id int8, title text, PRIMARY KEY (id, author_id)) PARTITION BY LIST (id);
        CREATE TABLE first PARTITION OF post FOR VALUES IN (1)");
    let node = blog.node().await;
    set_standbys(&blog, "absent");
    let (db, sql) = (
        node.db.clone(),
        "CREATE TABLE rest (LIKE post); ALTER TABLE post ATTACH PARTITION rest DEFAULT; INSERT INTO post VALUES (2, 2, 'b')",
    );
    let write = tokio::spawn(async move { sqlx::raw_sql(sql).execute(&db).await });
    let is_streamed = "SELECT sent_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication, pg_stat_activity WHERE wait_event = 'SyncRep'";
    until(async || blog.postgres.run(is_streamed) == "t").await;
    assert_eq!(node.cached().await, ["", ""]);
    set_standbys(&blog, "");
    write.await.unwrap().unwrap();
    assert_eq!(node.read().await, ["", "b"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_never_serves_as_a_synchronous_standby() {
    let blog = Blog::start();
    let node = blog.node().await;
    node.read().await;
    set_standbys(&blog, "*");
    until(async || blog.postgres.run("SELECT count(*) FROM pg_stat_replication") == "0").await;
    blog.postgres.run("SET synchronous_commit = local; UPDATE post SET title = 'z'");
    until(async || node.cached().await == ["z", "z"]).await;
    let error = blog.posts().start(&node.manager).await.unwrap_err();
    assert!(error.to_string().contains("synchronous_standby_names"), "{error}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_metrics_show_a_feed_that_is_behind_and_one_that_has_stopped() {
    let metrics = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
    let gauge = |name: &str| {
        let (text, name) = (metrics.render(), format!("cache_feed_{name}{{feed=\"measured\"}} "));
        text.lines().find_map(|line| line.strip_prefix(&name)?.parse::<f64>().ok())
    };
    let mut blog = Blog::start();
    let manager = near_manager(RedisCacheWriter::open(&blog.redis.url()).unwrap()).await;
    let _node = blog.node_of(blog.posts().name("measured"), manager).await;
    until(async || {
        [gauge("ok"), gauge("leader"), gauge("lag_seconds")] == [1.0, 1.0, 0.0].map(Some)
    })
    .await;
    blog.redis.kill();
    blog.postgres.run("UPDATE post SET title = 'z'");
    until(async || gauge("lag_seconds") > Some(0.5) && gauge("lag_bytes") > Some(0.0)).await;
    blog.postgres.kill();
    until(async || [gauge("ok"), gauge("leader")] == [Some(0.0); 2]).await;
}
