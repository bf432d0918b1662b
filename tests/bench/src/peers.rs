//! The value that is cached, and each contender's set-up.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use amalgam::provider::{
    PostcardSerializer, RedisBackplane, RedisDistributedCache, RedisDistributedLocker,
};
use cache_core::{CacheConfig, CacheManager};
use cache_redis::RedisCacheWriter;
use cached::AsyncRedisCache;
use cachekit::CacheKit;
use cachekit::backend::redis::RedisBackend;
use redis::IntoConnectionInfo;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub static URL: OnceLock<String> = OnceLock::new();
pub const TTL: Duration = Duration::from_secs(300);
pub const CAPACITY: usize = 100_000;

/// About 200 bytes in MessagePack.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Product {
    pub id: u64,
    name: String,
    description: String,
    price_cents: u32,
    stock: u32,
    is_listed: bool,
}

impl Product {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            name: format!("Product number {id}"),
            description: "x".repeat(120),
            price_cents: 1299,
            stock: 42,
            is_listed: true,
        }
    }
}

/// A record with a list inside. Each line takes about 60 bytes in MessagePack.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    id: u64,
    customer: String,
    lines: Vec<Line>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Line {
    product: u64,
    name: String,
    quantity: u32,
    price_cents: u32,
}

impl Order {
    pub fn new(id: u64, lines: u64) -> Self {
        let line = |product| Line {
            product,
            name: format!("Product number {product}"),
            quantity: 2,
            price_cents: 1299,
        };
        Self { id, customer: format!("Customer {id}"), lines: (0..lines).map(line).collect() }
    }
}

pub fn url() -> &'static str {
    URL.get().unwrap()
}

pub async fn ours(config: CacheConfig) -> CacheManager {
    ours_at(url(), config).await
}

pub async fn ours_at(url: &str, config: CacheConfig) -> CacheManager {
    let writer = RedisCacheWriter::open(url).unwrap();
    let manager = CacheManager::builder().writer(writer).defaults(config).build().unwrap();
    cache_tests::connected(&manager).await;
    manager
}

/// With `TCP_NODELAY`, which the client leaves off by default.
pub async fn bare(url: &str) -> MultiplexedConnection {
    let settings = TcpSettings::default().set_nodelay(true);
    let address = url.into_connection_info().unwrap().set_tcp_settings(settings);
    redis::Client::open(address).unwrap().get_multiplexed_async_connection().await.unwrap()
}

/// Makes annotated functions use Redis from here on.
pub async fn install() {
    let _ = ours(CacheConfig::default()).await.install();
}

pub async fn cached<V>(url: &str, name: &str, client_side: bool) -> AsyncRedisCache<u64, V>
where
    V: Serialize + DeserializeOwned + Send + Sync,
{
    let builder = AsyncRedisCache::builder(name).ttl(TTL).connection_string(url);
    let builder = if client_side {
        builder.client_side_caching(true)
    } else {
        builder.connection_manager(true)
    };
    builder.build().await.unwrap()
}

/// With its Redis cache, backplane and locker, and its fastest serializer.
pub async fn amalgam(prefix: &str) -> amalgam::Cache<Product> {
    amalgam::Cache::builder()
        .key_prefix(prefix)
        .default_options(amalgam::EntryOptions::new(TTL))
        .distributed(Arc::new(RedisDistributedCache::connect(url()).await.unwrap()))
        .serializer(Arc::new(PostcardSerializer))
        .backplane(Arc::new(RedisBackplane::connect(url()).await.unwrap()))
        .distributed_locker(Arc::new(RedisDistributedLocker::connect(url()).await.unwrap()))
        .try_build_ready()
        .await
        .unwrap()
}

pub async fn amalgam_get<F>(
    cache: &amalgam::Cache<Product>,
    key: &str,
    load: impl FnOnce() -> F + Send + 'static,
) -> Product
where
    F: Future<Output = Product> + Send + 'static,
{
    let factory = amalgam::source::factory(move |context| async move {
        Ok::<_, amalgam::FactoryError>(context.value(load().await))
    });
    cache.get_or_set(key, factory).await.unwrap()
}

pub async fn cachekit() -> CacheKit {
    let backend = RedisBackend::builder().url(url()).build().unwrap();
    backend.connect().await.unwrap();
    CacheKit::builder()
        .backend(Arc::new(backend))
        .default_ttl(TTL)
        .l1_capacity(CAPACITY)
        .build()
        .unwrap()
}

pub fn moka<K, V>(capacity: usize) -> moka::future::Cache<K, V>
where
    K: std::hash::Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    moka::future::Cache::builder().max_capacity(capacity as u64).time_to_live(TTL).build()
}

/// With a loader, which gives it single flight.
pub fn fibre<K>() -> fibre_cache::AsyncCache<K, u64>
where
    K: std::hash::Hash + Eq + Clone + Send + Sync + 'static,
{
    let builder = fibre_cache::CacheBuilder::default().capacity(CAPACITY as u64).time_to_live(TTL);
    builder.async_loader(|_| async { (1, 1) }).build_async().unwrap()
}
