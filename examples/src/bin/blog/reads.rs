//! Everything that is cached. Each function names the rows that it reads, and nothing evicts.

use cache_core::{cacheable, cacheable_batch};
use cache_postgres::{ChangeFeed, rows, table};
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, PgPool, Result};

const PAGE_LENGTH: usize = 20;

#[derive(Debug, Clone, Serialize, Deserialize, FromRow)]
pub(crate) struct User {
    id: i64,
    name: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, FromRow)]
pub(crate) struct Post {
    id: i64,
    author_id: i64,
    title: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Feed {
    posts: Vec<Post>,
    authors: Vec<User>,
}

pub(crate) fn change_feed(url: &str) -> ChangeFeed {
    ChangeFeed::new(url)
        .watch("users", ["id"])
        .watch("posts", ["id", "author_id"])
        .watch("follows", ["follower_id"])
}

#[cacheable_batch(name = "users", keys = ids, key = |id| id, element_key = result.id, tags = [rows("users", "id", id)])]
pub(crate) async fn users(db: &PgPool, ids: &[i64]) -> Result<Vec<User>> {
    sqlx::query_as("SELECT * FROM users WHERE id = ANY($1) ORDER BY id")
        .bind(ids)
        .fetch_all(db)
        .await
}

#[cacheable(name = "posts", key = id, tags = [rows("posts", "id", id)], not_found = sqlx::Error::RowNotFound)]
pub(crate) async fn post(db: &PgPool, id: i64) -> Result<Post> {
    sqlx::query_as("SELECT * FROM posts WHERE id = $1").bind(id).fetch_one(db).await
}

#[cacheable(name = "posts-by", key = author, tags = [rows("posts", "author_id", author)])]
pub(crate) async fn posts_by(db: &PgPool, author: i64) -> Result<Vec<Post>> {
    let query =
        sqlx::query_as("SELECT * FROM posts WHERE author_id = $1 ORDER BY id DESC LIMIT $2");
    query.bind(author).bind(PAGE_LENGTH as i64).fetch_all(db).await
}

#[cacheable(name = "post-count", key = (), tags = [table("posts")])]
pub(crate) async fn post_count(db: &PgPool) -> Result<i64> {
    sqlx::query_scalar("SELECT count(*) FROM posts").fetch_one(db).await
}

/// It also ends with each of the cached calls in it.
#[cacheable(name = "feeds", key = user, tags = [rows("follows", "follower_id", user)])]
pub(crate) async fn feed(db: &PgPool, user: i64) -> Result<Feed> {
    let query =
        sqlx::query_scalar("SELECT followed_id FROM follows WHERE follower_id = $1 ORDER BY 1");
    let (followed, mut posts): (Vec<i64>, _) = (query.bind(user).fetch_all(db).await?, Vec::new());
    for &author in &followed {
        posts.extend(posts_by(db, author).await?);
    }
    posts.sort_by_key(|post| std::cmp::Reverse(post.id));
    posts.truncate(PAGE_LENGTH);
    Ok(Feed { posts, authors: users(db, &followed).await? })
}
