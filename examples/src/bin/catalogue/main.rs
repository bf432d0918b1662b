//! A product catalogue on Axum and SQLite, with a cache in front of its expensive query.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `PORT` | the loopback port; 0 picks a free one | 3000 |
//! | `REDIS_URL` | shares the cache between copies of the service | in-process |
//! | `DATABASE` | the SQLite file, which is created and seeded | `catalogue.db` |
//! | `CACHE_CONFIG` | a TOML file of cache settings | `cache.toml`, if there is one |
//! | `CACHE__*` | single settings, such as `CACHE__CACHES__PRODUCTS__TTL=10s` | |
//!
//! On SIGHUP it reads the file again.

mod products;
mod routes;
mod shelves;

use cache_examples::{Database, service};
use metrics_exporter_prometheus::PrometheusBuilder;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    service::start_logging();
    let buckets = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0];
    let metrics = PrometheusBuilder::new().set_buckets(&buckets)?.install_recorder()?;
    let recorder = metrics.clone();
    // Histogram samples pile up between scrapes unless they are folded in.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            recorder.run_upkeep();
        }
    });

    let (manager, listener) = (service::install_manager("catalogue")?, service::listen().await?);
    let file = service::variable("DATABASE");
    let database = Database::open(file.as_deref().unwrap_or("catalogue.db"), 10).await?;
    let served =
        service::serve(listener, routes::router(database.clone(), metrics), &manager).await;
    database.pool.close().await;
    served
}
