//! The HTTP interface. A write is plain SQL.

use axum::extract::{Path, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use cache_core::CacheManager;
use cache_postgres::RunningFeed;
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::PgPool;
use sqlx::postgres::PgQueryResult;

use crate::reads::{self, Feed, Post, User};

const INDEX: &str = "\
POST   /users                {\"name\": \"Ann\"}
GET    /users/1, /users/1/posts, /users/1/feed
PUT    /users/1              {\"name\": \"Anna\"}
POST   /users/1/posts        {\"title\": \"Hello\"}
PUT    /users/1/follows/2    and DELETE
GET    /posts/1, /posts/count
PUT    /posts/1              {\"title\": \"Hi\"}, and DELETE
GET    /stats, /health
";

type App = State<Shared>;
type Result<T> = std::result::Result<T, AppError>;

#[derive(Clone)]
struct Shared {
    db: PgPool,
    feed: RunningFeed,
}

struct AppError(sqlx::Error);

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Titled {
    title: String,
}

pub(crate) fn router(db: PgPool, feed: RunningFeed) -> Router {
    let shared = Shared { db, feed };
    Router::new()
        .route("/", get(INDEX))
        .route("/users", post(add_user))
        .route("/users/{id}", get(read_user).put(rename))
        .route("/users/{id}/posts", get(read_posts).post(add_post))
        .route("/users/{id}/feed", get(read_feed))
        .route("/users/{id}/follows/{other}", put(follow).delete(unfollow))
        .route("/posts/count", get(count_posts))
        .route("/posts/{id}", get(read_post).put(retitle).delete(delete_post))
        .route("/caught-up", post(StatusCode::NO_CONTENT))
        .route("/stats", get(async || Json(CacheManager::current().caches())))
        .route("/health", get(health))
        .layer(middleware::from_fn_with_state(shared.clone(), read_your_writes))
        .with_state(shared)
}

/// Answers a write only once it has been evicted, so that its author's next read sees it.
async fn read_your_writes(app: App, request: Request, next: Next) -> Response {
    let is_write = request.method() != Method::GET;
    let mut response = next.run(request).await;
    if is_write && let Err(error) = app.feed.caught_up().await {
        tracing::warn!(%error, "a write may not show yet");
        if response.status().is_success() {
            *response.status_mut() = StatusCode::ACCEPTED;
        }
    }
    response
}

async fn read_user(app: App, Path(id): Path<i64>) -> Result<Json<User>> {
    Ok(Json(reads::users(&app.db, &[id]).await?.pop().ok_or(sqlx::Error::RowNotFound)?))
}

async fn read_posts(app: App, Path(id): Path<i64>) -> Result<Json<Vec<Post>>> {
    Ok(Json(reads::posts_by(&app.db, id).await?))
}

async fn read_feed(app: App, Path(id): Path<i64>) -> Result<Json<Feed>> {
    Ok(Json(reads::feed(&app.db, id).await?))
}

async fn read_post(app: App, Path(id): Path<i64>) -> Result<Json<Post>> {
    Ok(Json(reads::post(&app.db, id).await?))
}

async fn count_posts(app: App) -> Result<Json<i64>> {
    Ok(Json(reads::post_count(&app.db).await?))
}

async fn add_user(app: App, Json(Named { name }): Json<Named>) -> Result<Json<User>> {
    let insert = sqlx::query_as("INSERT INTO users (name) VALUES ($1) RETURNING *");
    Ok(Json(insert.bind(name).fetch_one(&app.db).await?))
}

async fn rename(
    app: App,
    Path(id): Path<i64>,
    Json(Named { name }): Json<Named>,
) -> Result<StatusCode> {
    let update = sqlx::query("UPDATE users SET name = $2 WHERE id = $1");
    changed(&update.bind(id).bind(name).execute(&app.db).await?)
}

async fn add_post(
    app: App,
    Path(id): Path<i64>,
    Json(Titled { title }): Json<Titled>,
) -> Result<Json<Post>> {
    let insert = sqlx::query_as("INSERT INTO posts (author_id, title) VALUES ($1, $2) RETURNING *");
    Ok(Json(insert.bind(id).bind(title).fetch_one(&app.db).await?))
}

async fn retitle(
    app: App,
    Path(id): Path<i64>,
    Json(Titled { title }): Json<Titled>,
) -> Result<StatusCode> {
    let update = sqlx::query("UPDATE posts SET title = $2 WHERE id = $1");
    changed(&update.bind(id).bind(title).execute(&app.db).await?)
}

async fn delete_post(app: App, Path(id): Path<i64>) -> Result<StatusCode> {
    changed(&sqlx::query("DELETE FROM posts WHERE id = $1").bind(id).execute(&app.db).await?)
}

async fn follow(app: App, Path((id, other)): Path<(i64, i64)>) -> Result<StatusCode> {
    let insert = sqlx::query("INSERT INTO follows VALUES ($1, $2) ON CONFLICT DO NOTHING");
    insert.bind(id).bind(other).execute(&app.db).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn unfollow(app: App, Path((id, other)): Path<(i64, i64)>) -> Result<StatusCode> {
    let delete = sqlx::query("DELETE FROM follows WHERE (follower_id, followed_id) = ($1, $2)");
    changed(&delete.bind(id).bind(other).execute(&app.db).await?)
}

fn changed(done: &PgQueryResult) -> Result<StatusCode> {
    (done.rows_affected() > 0)
        .then_some(StatusCode::NO_CONTENT)
        .ok_or(AppError(sqlx::Error::RowNotFound))
}

async fn health(app: App) -> Json<Value> {
    let feed = app.feed.health();
    Json(json!({
        "is_ok": feed.is_ok() && CacheManager::current().health().await.is_ok(),
        "is_leader": feed.is_leader,
        "lag_ms": feed.lag.as_millis(),
        "error": feed.error.map(|error| error.to_string()),
    }))
}

impl From<sqlx::Error> for AppError {
    fn from(error: sqlx::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        match self.0 {
            sqlx::Error::RowNotFound => StatusCode::NOT_FOUND,
            sqlx::Error::Database(error) if error.is_foreign_key_violation() => {
                StatusCode::NOT_FOUND
            }
            error => {
                tracing::error!(%error, "a query failed");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        }
        .into_response()
    }
}
