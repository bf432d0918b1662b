//! Managers on a Redis that a test has started.

use cache_core::{CacheConfig, CacheManager};
use cache_redis::RedisCacheWriter;

use crate::{HUNG, until};

/// A writer that a busy machine cannot make time out.
pub fn writer(url: &str) -> RedisCacheWriter {
    RedisCacheWriter::open(url).unwrap().timeout(HUNG)
}

/// A connected manager with these defaults.
pub async fn manager(writer: RedisCacheWriter, config: CacheConfig) -> CacheManager {
    let manager = CacheManager::builder().writer(writer).defaults(config).build().unwrap();
    connected(&manager).await;
    manager
}

/// A connected manager whose near copies last the whole test, so that only a notice can end one.
pub async fn near_manager(writer: RedisCacheWriter) -> CacheManager {
    manager(writer, CacheConfig::new().near(true).near_ttl(2 * HUNG)).await
}

/// Waits until the manager's store answers and its notices arrive.
pub async fn connected(manager: &CacheManager) {
    until(async || {
        let health = manager.health().await;
        health.is_ok() && health.is_listening
    })
    .await;
}
