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

use std::net::Ipv4Addr;

use anyhow::Context;
use cache_core::{CacheManager, Settings};
use cache_examples::Database;
use cache_redis::RedisCacheWriter;
use figment::Figment;
use figment::providers::{Env, Format, Toml};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,sqlx=error".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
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

    let mut builder = CacheManager::builder().prefix("catalogue").settings(cache_settings()?);
    if let Some(url) = variable("REDIS_URL") {
        builder = builder.writer(RedisCacheWriter::open(&url).context("REDIS_URL")?);
    }
    let manager = builder.build()?;
    manager.install()?;

    let port: u16 =
        variable("PORT").map_or(Ok(3000), |port| port.parse()).context("PORT is not a port")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}; set PORT"))?;
    let database =
        Database::open(variable("DATABASE").as_deref().unwrap_or("catalogue.db"), 10).await?;
    let stop = stop_signal()?;
    #[cfg(unix)]
    reload_on_hangup(manager.clone())?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, routes::router(database.clone(), metrics))
        .with_graceful_shutdown(stop)
        .await?;

    database.pool.close().await;
    manager.shutdown().await.context("some evictions did not reach Redis")
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn cache_settings() -> anyhow::Result<Settings> {
    let file = match variable("CACHE_CONFIG") {
        Some(path) => Toml::file(path).search(false).required(true),
        None => Toml::file("cache.toml").required(false),
    };
    Figment::from(file)
        .merge(Env::prefixed("CACHE__").split("__"))
        .extract()
        .context("cache settings")
}

#[cfg(unix)]
fn reload_on_hangup(manager: CacheManager) -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            if let Err(error) = cache_settings().and_then(|new| Ok(manager.reconfigure(new)?)) {
                tracing::error!("the old cache settings stay: {error:#}");
            }
        }
    });
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
