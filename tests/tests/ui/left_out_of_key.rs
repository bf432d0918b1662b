#![deny(deprecated)]

use cache_core::cacheable;

struct Pool;

#[cacheable(name = "search", key = query, skip(trace_id))]
async fn search(db: &Pool, query: &str, page: u32, trace_id: u64) -> usize {
    let _ = (db, trace_id);
    query.len() + page as usize
}

fn main() {}
