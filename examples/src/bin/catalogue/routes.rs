//! The HTTP interface.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router, middleware};
use cache_core::CacheManager;
use cache_examples::{Database, Product};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::products::{self, Update};
use crate::shelves::{self, Shelf};

const MOST_IDS: usize = 1000;

const INDEX: &str = "\
GET    /products/7
GET    /products?ids=1,2,3
GET    /shelves/0
PUT    /products/7          {\"name\": \"Lamp\", \"price_cents\": 1299}
DELETE /products/7
PUT    /prices              {\"1\": 999, \"2\": 1499}
GET    /stats, /metrics, /health
";

type App = State<Arc<Shared>>;

struct Shared {
    db: Database,
    metrics: PrometheusHandle,
    requests: AtomicU64,
}

enum AppError {
    NotFound,
    BadRequest(String),
    Database(sqlx::Error),
}

pub(crate) fn router(db: Database, metrics: PrometheusHandle) -> Router {
    let shared = Arc::new(Shared { db, metrics, requests: AtomicU64::new(0) });
    Router::new()
        .route("/products", get(read_many))
        .route("/products/{id}", get(read).put(update).delete(delete))
        .route("/shelves/{number}", get(read_shelf))
        .route("/prices", put(set_prices))
        .route_layer(middleware::map_request_with_state(shared.clone(), count))
        .route("/", get(INDEX))
        .route("/stats", get(stats))
        .route("/metrics", get(render_metrics))
        .route("/health", get(health))
        .with_state(shared)
}

async fn count(app: App, request: Request) -> Request {
    app.requests.fetch_add(1, Ordering::Relaxed);
    request
}

async fn read(app: App, Path(id): Path<u32>) -> Result<Json<Product>, AppError> {
    products::product(&app.db, id).await?.map(Json).ok_or(AppError::NotFound)
}

async fn read_shelf(app: App, Path(number): Path<u16>) -> Result<Json<Shelf>, AppError> {
    Ok(Json(shelves::shelf(&app.db, number).await?))
}

#[derive(Deserialize)]
struct Ids {
    ids: String,
}

async fn read_many(
    app: App,
    Query(Ids { ids }): Query<Ids>,
) -> Result<Json<Vec<Product>>, AppError> {
    let parse = |id: &str| {
        id.parse().map_err(|_| AppError::BadRequest(format!("{id:?} is not a product id")))
    };
    let ids = ids.split(',').map(str::trim).filter(|id| !id.is_empty());
    let ids: Vec<u32> = ids.map(parse).collect::<Result<_, _>>()?;
    if ids.len() > MOST_IDS {
        return Err(AppError::BadRequest(format!("ask for at most {MOST_IDS} products")));
    }
    Ok(Json(products::products(&app.db, &ids).await?))
}

async fn update(
    app: App,
    Path(id): Path<u32>,
    Json(update): Json<Update>,
) -> Result<Json<Product>, AppError> {
    products::update(&app.db, id, update).await?.map(Json).ok_or(AppError::NotFound)
}

async fn delete(app: App, Path(id): Path<u32>) -> Result<StatusCode, AppError> {
    changed(products::delete(&app.db, id).await?)
}

async fn set_prices(
    app: App,
    Json(prices): Json<BTreeMap<u32, u32>>,
) -> Result<StatusCode, AppError> {
    changed(products::set_prices(&app.db, prices).await?)
}

fn changed(was_found: bool) -> Result<StatusCode, AppError> {
    was_found.then_some(StatusCode::NO_CONTENT).ok_or(AppError::NotFound)
}

async fn stats(app: App) -> Json<Value> {
    Json(json!({
        "requests": app.requests.load(Ordering::Relaxed),
        "database_queries": app.db.queries(),
        "caches": CacheManager::current().caches(),
    }))
}

async fn render_metrics(app: App) -> String {
    CacheManager::current().publish_metrics();
    app.metrics.render()
}

/// Always 200: the service works without Redis, so it should stay in the load balancer.
async fn health() -> Json<Value> {
    let health = CacheManager::current().health().await;
    Json(json!({
        "cache": if health.is_ok() { "ok" } else { "degraded" },
        "error": health.error.map(|error| error.to_string()),
        "notices": health.is_listening,
        "pending_evictions": health.pending_evictions,
        "protections": health.protections,
    }))
}

impl From<sqlx::Error> for AppError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        let (status, error) = match self {
            Self::NotFound => (StatusCode::NOT_FOUND, "no such product".to_owned()),
            Self::BadRequest(cause) => (StatusCode::BAD_REQUEST, cause),
            Self::Database(error) => {
                tracing::error!(%error, "a query failed");
                (StatusCode::INTERNAL_SERVER_ERROR, "the database failed".to_owned())
            }
        };
        (status, Json(json!({ "error": error }))).into_response()
    }
}
