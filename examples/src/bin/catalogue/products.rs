//! The catalogue's operations. All the caching is in the attributes here.

use std::collections::BTreeMap;
use std::time::Duration;

use cache_core::{CacheManager, TypedCache, cache_evict, cache_put, cacheable, cacheable_batch};
use cache_examples::{Database, Product};
use serde::Deserialize;
use sqlx::{Result, SqliteConnection};

static PRODUCTS: TypedCache<u32, Product> =
    TypedCache::new("products").ttl(Duration::from_secs(600));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Update {
    name: Option<String>,
    price_cents: Option<u32>,
}

#[cacheable(cache = PRODUCTS, key = id)]
pub(crate) async fn product(db: &Database, id: u32) -> Result<Option<Product>> {
    Ok(db.products(&[id]).await?.pop())
}

#[cacheable_batch(cache = PRODUCTS, keys = ids, element_key = result.id)]
pub(crate) async fn products(db: &Database, ids: &[u32]) -> Result<Vec<Product>> {
    db.products(ids).await
}

#[cache_put(cache = PRODUCTS, key = id)]
pub(crate) async fn update(db: &Database, id: u32, update: Update) -> Result<Option<Product>> {
    sqlx::query("UPDATE products SET name = coalesce(?, name), price_cents = coalesce(?, price_cents) WHERE id = ?")
        .bind(update.name)
        .bind(update.price_cents)
        .bind(id)
        .execute(&db.pool)
        .await?;
    Ok(db.products(&[id]).await?.pop())
}

/// Returns whether there was such a product.
#[cache_evict(cache = PRODUCTS, key = id)]
pub(crate) async fn delete(db: &Database, id: u32) -> Result<bool> {
    let deleted =
        sqlx::query("DELETE FROM products WHERE id = ?").bind(id).execute(&db.pool).await?;
    Ok(deleted.rows_affected() > 0)
}

/// Changes all the prices, or none if a product is missing. Returns whether it changed them.
pub(crate) async fn set_prices(db: &Database, prices: BTreeMap<u32, u32>) -> Result<bool> {
    let change = async {
        let mut transaction = db.pool.begin().await?;
        for (id, price_cents) in prices {
            if !set_price(&mut transaction, id, price_cents).await? {
                return Ok(false);
            }
        }
        transaction.commit().await.map(|()| true)
    };
    // Evicting before the commit would let a reader cache the old price again.
    CacheManager::current().transaction(change).await
}

#[cache_evict(cache = PRODUCTS, key = id)]
async fn set_price(connection: &mut SqliteConnection, id: u32, price_cents: u32) -> Result<bool> {
    let update =
        sqlx::query("UPDATE products SET price_cents = ? WHERE id = ?").bind(price_cents).bind(id);
    Ok(update.execute(connection).await?.rows_affected() > 0)
}
