//! What the example services have in common: their settings, their port and their signals.

use std::net::Ipv4Addr;

use anyhow::Context;
use axum::Router;
use cache_core::{CacheManager, Settings};
use cache_redis::RedisCacheWriter;
use figment::Figment;
use figment::providers::{Env, Format, Toml};
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

/// Logs to standard error, as `RUST_LOG` says.
pub fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,sqlx=error".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
}

/// Installs a manager on `REDIS_URL`, with the settings from `CACHE_CONFIG` and `CACHE__*`.
pub fn install_manager(prefix: &str) -> anyhow::Result<CacheManager> {
    let mut builder = CacheManager::builder().prefix(prefix).settings(cache_settings()?);
    if let Some(url) = variable("REDIS_URL") {
        builder = builder.writer(RedisCacheWriter::open(&url).context("REDIS_URL")?);
    }
    let manager = builder.build()?;
    manager.install()?;
    Ok(manager)
}

/// Listens on the loopback port `PORT`.
pub async fn listen() -> anyhow::Result<TcpListener> {
    let port: u16 =
        variable("PORT").map_or(Ok(3000), |port| port.parse()).context("PORT is not a port")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    listener.with_context(|| format!("cannot listen on port {port}; set PORT"))
}

/// Serves until it is told to stop, and rereads the cache's settings on SIGHUP.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    manager: &CacheManager,
) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    #[cfg(unix)]
    reload_on_hangup(manager.clone())?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, router).with_graceful_shutdown(stop).await?;
    manager.shutdown().await.context("some evictions did not reach Redis")
}

/// An environment variable that is set and not blank.
pub fn variable(name: &str) -> Option<String> {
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
