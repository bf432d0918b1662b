use std::collections::HashMap;

use cache_core::{cacheable, cacheable_batch};

struct Pool;

#[cacheable(name = "search", key = query, skip(trace_id))]
async fn search(db: &Pool, query: &str, page: u32, trace_id: u64) -> usize {
    let _ = (db, trace_id);
    query.len() + page as usize
}

#[cacheable_batch(name = "titles", keys = ids)]
async fn titles(ids: &[u64], language: &str) -> HashMap<u64, String> {
    ids.iter().map(|&id| (id, language.to_owned())).collect()
}

#[derive(PartialEq)]
enum Language {
    English,
}

#[cacheable(name = "greetings", key = id)]
async fn greeting(id: u64, language: Language) -> bool {
    language == Language::English
}

fn main() {}
