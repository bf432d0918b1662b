//! A table, the functions that cache it, and processes that follow it.

use cache_core::{CacheManager, cacheable};
use cache_postgres::{ChangeFeed, RunningFeed, rows, table};
use cache_tests::{HUNG, Postgres, Redis, near_manager, writer};
use sqlx::PgPool;

pub(crate) const SCHEMA: &str = "
    CREATE TABLE post (id int8 PRIMARY KEY, author_id int8, title text);
    ALTER TABLE post REPLICA IDENTITY FULL;
    INSERT INTO post VALUES (1, 1, 'a'), (2, 2, 'b');";

pub(crate) struct Blog {
    pub(crate) postgres: Postgres,
    pub(crate) redis: Redis,
}

/// One process of the application.
pub(crate) struct Node {
    pub(crate) manager: CacheManager,
    pub(crate) feed: RunningFeed,
    pub(crate) db: PgPool,
}

#[cacheable(name = "titles", key = author, tags = [rows("post", "author_id", author)])]
pub(crate) async fn titles(db: &PgPool, author: i64) -> sqlx::Result<String> {
    let query = sqlx::query_scalar(
        "SELECT coalesce(string_agg(title::text, '' ORDER BY id), '') FROM post WHERE author_id = $1",
    );
    query.bind(author).fetch_one(db).await
}

#[cacheable(name = "counts", key = (), tags = [table("post")])]
pub(crate) async fn count(db: &PgPool) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT count(*) FROM post").fetch_one(db).await
}

impl Blog {
    pub(crate) fn start() -> Self {
        Self::with(SCHEMA)
    }

    pub(crate) fn with(schema: &str) -> Self {
        let postgres = Postgres::start();
        postgres.run(schema);
        Self { postgres, redis: Redis::start() }
    }

    pub(crate) fn feed(&self) -> ChangeFeed {
        ChangeFeed::new(self.postgres.url()).timeout(HUNG)
    }

    pub(crate) fn posts(&self) -> ChangeFeed {
        self.feed().watch("post", ["id", "author_id"])
    }

    pub(crate) async fn manager(&self) -> CacheManager {
        near_manager(writer(&self.redis.url())).await
    }

    pub(crate) async fn node(&self) -> Node {
        self.node_of(self.posts(), self.manager().await).await
    }

    pub(crate) async fn node_of(&self, feed: ChangeFeed, manager: CacheManager) -> Node {
        let feed = feed.start(&manager).await.unwrap();
        Node { manager, feed, db: PgPool::connect_lazy(&self.postgres.url()).unwrap() }
    }
}

impl Node {
    /// The titles of authors 1 and 2, as they are cached just now.
    pub(crate) async fn cached(&self) -> [String; 2] {
        let both =
            async { [titles(&self.db, 1).await.unwrap(), titles(&self.db, 2).await.unwrap()] };
        self.manager.scope(both).await
    }

    /// The same, after every commit so far.
    pub(crate) async fn read(&self) -> [String; 2] {
        self.feed.caught_up().await.unwrap();
        self.cached().await
    }

    /// Whether a second read, after every commit so far, is a hit.
    pub(crate) async fn is_caching(&self) -> bool {
        self.read().await;
        let loads = self.loads();
        self.cached().await;
        self.loads() == loads
    }

    pub(crate) fn loads(&self) -> u64 {
        self.manager.cache("titles").stats().loads
    }
}
