//! The annotated functions that most tests call. They take a `Db` by value so that a call can be
//! spawned.

use std::collections::HashMap;

use cache_core::{TypedCache, cache_evict, cache_put, cacheable, cacheable_batch};
use cache_tests::{Db, DbError};

pub(crate) type Row = Result<Option<u64>, DbError>;

#[cacheable(name = "products", key = "id", sync = true)]
pub(crate) async fn product(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cacheable_batch(name = "products", keys = "ids")]
pub(crate) async fn products(db: Db, ids: Vec<u64>) -> Result<HashMap<u64, u64>, DbError> {
    db.read_many(&ids).await
}

#[cacheable(cache = PRODUCTS, key = id, tags = ["all", format!("vendor:{}", id % 2)])]
pub(crate) async fn tagged(db: Db, id: u64) -> Row {
    db.read(id).await
}

/// For tests in which several functions must share entries.
pub(crate) static PRODUCTS: TypedCache<u64, u64> = TypedCache::new("products");

#[cacheable(cache = PRODUCTS, key = id)]
pub(crate) async fn typed(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cacheable(cache = PRODUCTS, key = id, refresh = "background")]
pub(crate) async fn detached(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cacheable(name = "pages", key = id)]
pub(crate) async fn page(db: Db, id: u64) -> Row {
    product(db, id).await
}

#[cache_put(name = "products", key = "id")]
pub(crate) async fn save(db: Db, id: u64) -> u64 {
    db.write(id)
}

#[cache_evict(name = "products", key = "id")]
pub(crate) async fn update(db: Db, id: u64) {
    db.write(id);
}

#[cacheable(name = "products", key = (), local = true)]
pub(crate) async fn local(db: &Db) -> Option<u64> {
    db.read(1).await.unwrap()
}
