//! Times this project and its peers in turns, and prints medians and ratios.
//!
//! Arguments pick sections by name. With none, all of them run.

mod harness;
mod in_process;
mod keys;
mod nested;
mod open_loop;
mod outage;
mod peers;
mod postgres;
mod puts;
mod shared;
mod wide;

use cache_tests::Redis;

#[tokio::main]
async fn main() {
    let picked: Vec<_> = std::env::args().skip(1).collect();
    let redis = Redis::start();
    peers::URL.set(redis.url()).unwrap();
    let mut known = Vec::new();
    macro_rules! sections {
        ($($name:literal => $run:expr,)*) => {$(
            known.push($name);
            if picked.is_empty() || picked.iter().any(|name| name == $name) {
                println!("\n## {}", $name);
                $run.await;
                redis.run::<()>("FLUSHALL");
            }
        )*};
    }
    sections! {
        // These use the built-in manager, so they come before any that installs another.
        "in-process" => in_process::hits(),
        "keys" => keys::hits(),
        "zipf" => in_process::zipf(),
        "near" => shared::near_hits(),
        "redis" => shared::redis_hits(),
        "miss" => shared::cold_misses(),
        "herd" => shared::herd(),
        "batch" => shared::batch(),
        "puts" => puts::run(),
        "open-loop" => open_loop::run(redis.port),
        "nested" => nested::hits(),
        "sizes" => wide::value_sizes(),
        "scale" => wide::scale(&redis),
        "cluster" => wide::cluster(),
        "postgres" => postgres::run(),
        "outage" => outage::run(),
    }
    if let Some(unknown) = picked.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("there is no section {unknown:?}; pick from {known:?}");
        std::process::exit(2);
    }
}
