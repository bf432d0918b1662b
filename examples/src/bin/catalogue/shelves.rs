//! A page that is built from cached parts. Nothing evicts it: it ends when one of them does.

use cache_core::{TypedCache, cacheable};
use cache_examples::{Database, Product};
use serde::{Deserialize, Serialize};
use sqlx::Result;

use crate::products::products;

const SHELF_LENGTH: u32 = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Shelf {
    products: Vec<Product>,
    total_cents: u64,
}

static SHELVES: TypedCache<u16, Shelf> = TypedCache::new("shelves");

/// Shelf 0 has products 1 to 10, and so on.
#[cacheable(cache = SHELVES, key = number)]
pub(crate) async fn shelf(db: &Database, number: u16) -> Result<Shelf> {
    let ids = Vec::from_iter((1..=SHELF_LENGTH).map(|at| u32::from(number) * SHELF_LENGTH + at));
    let products = products(db, &ids).await?;
    let total_cents = products.iter().map(|product| u64::from(product.price_cents)).sum();
    Ok(Shelf { products, total_cents })
}
