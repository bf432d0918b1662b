//! Counts heap bytes. It is a binary of its own, because counting slows every allocation.

use std::time::Duration;

use allocation_counter::measure;
use cache_core::{CacheConfig, CacheManager};
use futures_util::FutureExt;

const COUNT: u64 = 100_000;

fn report(what: &str, work: impl FnOnce()) {
    println!("  {what:<38} {:>6} bytes", measure(work).bytes_current / COUNT as i64);
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let manager = CacheManager::builder()
        .defaults(CacheConfig::default().max_entries(2 * COUNT))
        .build()
        .unwrap();
    let moka = moka::future::Cache::builder()
        .max_capacity(2 * COUNT)
        .time_to_live(Duration::from_secs(300))
        .build();
    let cache = manager.cache("memory");

    println!("\n## memory\n\nPer u64 entry, at 100,000");
    report("ours", || {
        (0..COUNT).for_each(|id| cache.put(&id, id).now_or_never().unwrap().unwrap())
    });
    report("moka", || {
        (0..COUNT).for_each(|id| runtime.block_on(moka.insert(id, id)));
        runtime.block_on(moka.run_pending_tasks());
    });

    println!("\nPer waiter with its task, at 100,000 on one key");
    let settle = || {
        runtime.block_on(async {
            runtime.spawn(async {}).await.unwrap();
            tokio::time::sleep(Duration::from_millis(200)).await;
        })
    };
    report("ours", || {
        for cache in std::iter::repeat_n(cache.clone(), COUNT as usize) {
            runtime.spawn(async move {
                cache.get_or_load(&(), std::future::pending::<Result<u64, ()>>).await
            });
        }
        settle();
    });
    report("moka", || {
        for moka in std::iter::repeat_n(moka.clone(), COUNT as usize) {
            runtime.spawn(async move { moka.get_with(u64::MAX, std::future::pending()).await });
        }
        settle();
    });
}
