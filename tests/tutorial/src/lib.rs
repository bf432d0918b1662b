use std::{io, time::Duration};

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Product {
    pub id: u64,
    pub name: String,
}

/// A slow database, with one file for each product.
#[derive(Debug, Clone)]
pub struct Db;

impl Db {
    pub async fn select(&self, id: u64) -> io::Result<Option<Product>> {
        println!("query for product {id}");
        tokio::time::sleep(Duration::from_millis(500)).await;
        match tokio::fs::read_to_string(format!("product-{id}.txt")).await {
            Ok(name) => Ok(Some(Product { id, name })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn upsert(&self, id: u64, name: &str) -> io::Result<()> {
        tokio::fs::write(format!("product-{id}.txt"), name).await
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tutorial.md")]
mod tutorial {}
