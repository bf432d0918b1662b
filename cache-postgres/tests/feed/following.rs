//! What each kind of statement evicts.

use cache_core::{CacheManager, cacheable, depends_on};
use cache_postgres::rows;
use cache_redis::{RedisCacheWriter, Server};
use cache_tests::{Cluster, Flow, HUNG, Proxy, logs, near_manager, until, writer};
use futures_util::FutureExt;
use sqlx::PgPool;

use crate::blog::{Blog, Node, SCHEMA, count, titles};

async fn a_change_evicts_its_old_and_new_rows_and_no_others(blog: &Blog, node: &Node) {
    assert_eq!(
        (node.read().await, node.read().await, node.loads()),
        (["a", "b"].map(String::from), ["a", "b"].map(String::from), 2)
    );
    for (sql, expected, loads) in [
        ("INSERT INTO post VALUES (3, 1, 'c')", ["ac", "b"], 1),
        ("UPDATE post SET title = 'B' WHERE id = 2", ["ac", "B"], 1),
        ("UPDATE post SET author_id = 2 WHERE id = 3", ["a", "Bc"], 2),
        (
            "BEGIN; DELETE FROM post; ROLLBACK; INSERT INTO post VALUES (4, NULL, 'd'), (5, 9, 'e')",
            ["a", "Bc"],
            0,
        ),
        ("DELETE FROM post WHERE id = 1", ["", "Bc"], 1),
    ] {
        let before = node.loads();
        blog.postgres.run(sql);
        assert_eq!(node.read().await, expected, "{sql}");
        assert_eq!(node.loads() - before, loads, "{sql}");
        let rows = node.manager.scope(count(&node.db)).await.unwrap();
        assert_eq!(rows.to_string(), blog.postgres.run("SELECT count(*) FROM post"));
    }
    blog.postgres.run("TRUNCATE post");
    assert_eq!(node.read().await, ["", ""]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_follower_sees_each_change() {
    let blog = Blog::start();
    let (leader, follower) = (blog.node().await, blog.node().await);
    assert_eq!([&leader, &follower].map(|node| node.feed.health().is_leader), [true, false]);
    a_change_evicts_its_old_and_new_rows_and_no_others(&blog, &follower).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_follower_on_a_cluster_sees_each_change() {
    let (blog, cluster) = (Blog::start(), Cluster::without_replicas());
    let writer = || RedisCacheWriter::new(Server::cluster(cluster.urls()).unwrap()).timeout(HUNG);
    let _leader = blog.node_of(blog.posts(), near_manager(writer()).await).await;
    let follower = blog.node_of(blog.posts(), near_manager(writer()).await).await;
    a_change_evicts_its_old_and_new_rows_and_no_others(&blog, &follower).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn without_redis_each_process_follows_by_itself_and_leaves_no_slot() {
    let blog = Blog::start();
    let first = blog.node_of(blog.posts(), CacheManager::in_process()).await;
    let second = blog.node_of(blog.posts(), CacheManager::in_process()).await;
    first.read().await;
    a_change_evicts_its_old_and_new_rows_and_no_others(&blog, &second).await;
    assert_eq!(first.read().await, ["", ""]);

    // What is committed while it has no slot is not lost.
    blog.postgres.run("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_replication; INSERT INTO post VALUES (1, 1, 'z')");
    assert_eq!(first.read().await, ["z", ""]);
    let Node { manager, db, feed } = first;
    drop((feed, second));
    until(async || blog.postgres.run("SELECT count(*) FROM pg_replication_slots") == "0").await;
    for title in ["y", "x"] {
        blog.postgres.run(&format!("UPDATE post SET title = '{title}'"));
        assert_eq!(
            manager.scope(titles(&db, 1)).await.unwrap(),
            title,
            "nothing is cached without the feed"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn caught_up_waits_for_the_notices_that_end_near_copies() {
    let blog = Blog::start();
    let (leader, proxy) = (blog.node().await, Proxy::to(blog.redis.port));
    let manager = near_manager(writer(&proxy.url())).await;
    let follower = blog.node_of(blog.posts(), manager).await;
    follower.read().await;
    proxy.set(Flow::NoticesHeld);
    blog.postgres.run("UPDATE post SET title = 'z'");
    let mut read = tokio::spawn(async move { follower.read().await });
    assert_eq!(leader.read().await, ["z", "z"]);
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    assert!((&mut read).now_or_never().is_none());
    proxy.set(Flow::Open);
    assert_eq!(read.await.unwrap(), ["z", "z"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tags_from_results_and_bodies_end_what_is_built_on_them() {
    #[cacheable(name = "ids", key = (), result_tags = result.iter().map(|id| rows("post", "id", id)))]
    async fn first_ids(db: &PgPool) -> Vec<i64> {
        sqlx::query_scalar("SELECT id FROM post WHERE id IN (1, 2) AND title <> '' ORDER BY id")
            .fetch_all(db)
            .await
            .unwrap()
    }
    #[cacheable(name = "pages", key = ())]
    async fn page(db: &PgPool) -> (Vec<i64>, i64) {
        depends_on(rows("post", "author_id", 7)).await;
        let by_seven =
            sqlx::query_scalar("SELECT count(*) FROM post WHERE author_id = 7").fetch_one(db).await;
        (first_ids(db).await, by_seven.unwrap())
    }

    let blog = Blog::start();
    let node = blog.node().await;
    for (sql, expected, loads) in [
        ("SELECT 1", (vec![1, 2], 0), 1),
        ("INSERT INTO post VALUES (3, 3, 'c')", (vec![1, 2], 0), 1),
        ("INSERT INTO post VALUES (4, 7, 'd')", (vec![1, 2], 1), 2),
        ("UPDATE post SET title = '' WHERE id = 2", (vec![1], 1), 3),
        ("TRUNCATE post", (vec![], 0), 4),
    ] {
        blog.postgres.run(sql);
        node.feed.caught_up().await.unwrap();
        assert_eq!(node.manager.scope(page(&node.db)).await, expected, "{sql}");
        assert_eq!(node.manager.cache("pages").stats().loads, loads, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_huge_transaction_evicts_only_the_columns_with_too_many_values() {
    let blog = Blog::start();
    let node = blog.node().await;
    node.read().await;
    blog.redis.take_command_counts();
    blog.postgres.run("INSERT INTO post SELECT id, 2, '' FROM generate_series(10, 30000) id");
    assert_eq!((node.read().await, node.loads()), (["a", "b"].map(String::from), 3));
    blog.postgres.run("UPDATE post SET author_id = id, title = 'z'");
    assert_eq!(node.read().await, ["z", "z"]);
    assert!(blog.redis.take_command_counts()["del"] < 20);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_column_that_only_the_new_build_watches_is_followed_whoever_leads() {
    let blog = Blog::start();
    let old_build =
        async || blog.node_of(blog.feed().watch("post", ["id"]), blog.manager().await).await;
    let (old, new) = (old_build().await, blog.node().await);
    new.read().await;
    blog.postgres.run("UPDATE post SET title = 'y' WHERE id = 1");
    assert_eq!(
        (new.read().await, new.loads(), old.feed.health().is_leader),
        (["y", "b"].map(String::from), 3, true)
    );

    // A rollback, and then the new build again.
    drop((old, new));
    let old = old_build().await;
    blog.postgres.run("UPDATE post SET title = 'z' WHERE id = 1");
    old.feed.caught_up().await.unwrap();
    let new = blog.node().await;
    assert_eq!((new.cached().await, new.loads()), (["z", "b"].map(String::from), 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_is_not_watched_is_not_cached_and_is_named() {
    #[cacheable(name = "misspelt", key = (table, column), tags = [rows(table, column, "hunter2")])]
    async fn title(db: &PgPool, table: &str, column: &str) -> String {
        sqlx::query_scalar("SELECT title FROM post WHERE id = 1").fetch_one(db).await.unwrap()
    }
    #[cacheable(name = "pages", key = (table, column))]
    async fn page(db: &PgPool, table: &str, column: &str) -> String {
        title(db, table, column).await
    }

    logs::collect();
    let blog = Blog::start();
    let node = blog.node().await;
    let without_feed = CacheManager::in_process();
    for (manager, table, column) in [
        (&node.manager, "psot", "id"),
        (&node.manager, "post", "title"),
        (&without_feed, "post", "id"),
    ] {
        for expected in ["x", "y"] {
            blog.postgres.run(&format!("UPDATE post SET title = '{expected}'"));
            assert_eq!(manager.scope(page(&node.db, table, column)).await, expected);
        }
        assert_eq!(logs::lines(&["WARN", "misspelt", &format!("{table}/{column}")]).len(), 1);
    }
    assert_eq!(logs::lines(&["misspelt", "hunter2"]), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn partitions_are_followed_also_those_that_come_and_go() {
    let blog = Blog::with(
        "CREATE TABLE post (id int8 PRIMARY KEY, author_id int8, title text) PARTITION BY RANGE (id);
         CREATE TABLE early PARTITION OF post FOR VALUES FROM (0) TO (10);
         ALTER TABLE early REPLICA IDENTITY FULL;
         INSERT INTO post VALUES (1, 1, 'a'), (2, 2, 'b');",
    );
    let node = blog.node().await;
    for (sql, expected) in [
        ("SELECT 1", ["a", "b"]),
        // It has its columns in another order, and logs only its key.
        (
            "CREATE TABLE late (title text, author_id int8, id int8 NOT NULL);
          ALTER TABLE post ATTACH PARTITION late FOR VALUES FROM (10) TO (20);
          INSERT INTO post VALUES (11, 1, 'c')",
            ["ac", "b"],
        ),
        ("UPDATE post SET author_id = 2 WHERE id = 11", ["a", "bc"]),
        ("TRUNCATE early", ["", "c"]),
    ] {
        blog.postgres.run(sql);
        assert_eq!(node.read().await, expected, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_migration_that_logs_no_rows_is_noticed() {
    let blog = Blog::start();
    let node = blog.node().await;
    for (sql, expected) in [
        ("SELECT 1", ["a", "b"]),
        ("ALTER TABLE post ALTER title TYPE text USING upper(title)", ["A", "B"]),
        (&format!("DROP TABLE post; {SCHEMA}"), ["a", "b"]),
    ] {
        blog.postgres.run(sql);
        until(async || node.cached().await == expected).await;
    }
    // The new table is published again, and cached.
    until(async || node.is_caching().await).await;
    blog.postgres.run("UPDATE post SET title = 'z'");
    assert_eq!(node.read().await, ["z", "z"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_migration_while_no_process_runs_is_noticed_at_the_start() {
    let blog = Blog::with(&format!("{SCHEMA} CREATE TYPE letter AS ENUM ('a', 'b')"));
    for (sql, expected) in [
        ("SELECT 1", ["a", "b"]),
        (
            "ALTER TABLE post ALTER title TYPE letter USING translate(title, 'ab', 'ba')::letter",
            ["b", "a"],
        ),
        ("ALTER TYPE letter RENAME VALUE 'a' TO 'z'", ["b", "z"]),
    ] {
        blog.postgres.run(sql);
        assert_eq!(blog.node().await.cached().await, expected, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_later_partition_without_a_key_takes_writes_and_is_not_cached() {
    let blog = Blog::with(
        "CREATE TABLE post (id int8, author_id int8, title text) PARTITION BY LIST (author_id);
         CREATE TABLE first PARTITION OF post FOR VALUES IN (1);
         ALTER TABLE first REPLICA IDENTITY FULL;",
    );
    let node = blog.node().await;
    node.read().await;
    blog.postgres
        .run("CREATE TABLE rest PARTITION OF post DEFAULT; INSERT INTO post VALUES (2, 2, 'b')");
    until(async || {
        node.feed
            .health()
            .error
            .is_some_and(|error| error.to_string().contains("public.rest REPLICA"))
    })
    .await;
    for title in ["y", "z"] {
        blog.postgres.run(&format!("UPDATE post SET title = '{title}'"));
        assert_eq!(node.cached().await, ["", title]);
    }
    blog.postgres.run("ALTER TABLE rest REPLICA IDENTITY FULL");
    until(async || node.feed.health().is_ok()).await;
}
