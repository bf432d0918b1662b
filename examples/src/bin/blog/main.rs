//! A blog on Axum and PostgreSQL, with a cache and not one eviction.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `DATABASE_URL` | a database with `wal_level = logical`, in which it creates its tables | |
//! | `PORT`, `REDIS_URL`, `CACHE_CONFIG`, `CACHE__*` | as for the catalogue | |

mod reads;
mod routes;

use anyhow::Context;
use cache_examples::service;
use sqlx::PgPool;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    service::start_logging();
    let url =
        service::variable("DATABASE_URL").context("set DATABASE_URL to a PostgreSQL database")?;
    let (manager, listener) = (service::install_manager("blog")?, service::listen().await?);
    let db = PgPool::connect(&url).await.context("DATABASE_URL")?;
    sqlx::raw_sql(include_str!("schema.sql")).execute(&db).await?;
    let feed = reads::change_feed(&url).start(&manager).await?;
    service::serve(listener, routes::router(db, feed), &manager).await
}
