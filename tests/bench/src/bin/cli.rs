//! Times `cachectl`, whose binary the argument names, from its start to its exit.

use std::process::Command;
use std::time::Instant;

use cache_tests::Redis;
use futures_util::{StreamExt, stream};

#[tokio::main]
async fn main() {
    let (binary, redis) = (std::env::args().nth(1).unwrap(), Redis::start());
    let writer = cache_tests::writer(&redis.url());
    let manager = cache_tests::manager(writer, cache_core::CacheConfig::new()).await;
    let cache = manager.cache("products");
    for entries in [1_000, 1_000_000] {
        let fill = async |id| cache.put(&id, "x".repeat(200)).await.unwrap();
        stream::iter(0..entries).for_each_concurrent(256, fill).await;
        println!("\n{entries} entries");
        for line in
            ["list", "explain products 7", "evict products 8 --force", "clear products --force"]
        {
            let mut times = [(); 5].map(|()| {
                let (mut command, start) = (Command::new(&binary), Instant::now());
                command.env_clear().env("REDIS_URL", redis.url()).args(line.split(' '));
                let output = command.output().unwrap();
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                start.elapsed()
            });
            times.sort();
            println!("  {line:<38} {:>10.1?}", times[times.len() / 2]);
        }
    }
}
