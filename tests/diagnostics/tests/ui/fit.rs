#![allow(unused_variables)]

use std::collections::HashMap;

use cache_core::{cacheable, cacheable_batch};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Product {
    id: u64,
    name: String,
}

enum AppError {
    NotFound(String),
    Gone,
}

#[cacheable_batch(name = "products", keys = ids)]
async fn list_without_element_key(ids: &[u64]) -> Vec<Product> { todo!() }

#[cacheable_batch(name = "products", keys = ids, element_key = result.id)]
async fn map_with_element_key(ids: &[u64]) -> HashMap<u64, Product> { todo!() }

#[cacheable_batch(name = "products", keys = ids, element_key = result.name)]
async fn element_key_of_another_type(ids: &[u64]) -> Vec<Product> { todo!() }

#[cacheable_batch(name = "products", keys = ids, element_key = ids)]
async fn element_key_without_result(ids: &[u64]) -> Vec<Product> { todo!() }

#[cacheable(name = "products", not_found = AppError::NotFound(id.to_string()))]
async fn not_found_that_varies(id: u64) -> Result<Product, AppError> { todo!() }

#[cacheable(name = "products", not_found = AppError::Gone)]
async fn not_found_without_result(id: u64) -> Option<Product> { todo!() }

#[cacheable(name = "products", verify = 5)]
async fn verify_above_one(id: u64) -> Product { todo!() }

fn main() {}
