//! What 64 callers see when Redis is frozen, or killed, for three seconds.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cache_core::CacheManager;
use cache_redis::RedisCacheWriter;
use cache_tests::{Redis, until};
use tokio::time::sleep;

pub async fn run() {
    for is_frozen in [true, false] {
        let mut redis = Redis::start();
        let writer = RedisCacheWriter::open(&redis.url()).unwrap();
        let cache = CacheManager::builder().writer(writer).build().unwrap().cache("outage");
        let calls = Arc::new(Mutex::new(Vec::new()));
        let callers = Vec::from_iter((0..64u64).map(|id| {
            let (cache, calls) = (cache.clone(), calls.clone());
            tokio::spawn(async move {
                loop {
                    let start = Instant::now();
                    assert_eq!(cache.get_or_load(&id, || async { Ok::<_, ()>(id) }).await, Ok(id));
                    calls.lock().unwrap().push((start, start.elapsed()));
                    sleep(Duration::from_millis(1)).await;
                }
            })
        }));
        sleep(Duration::from_millis(500)).await;
        let away = Instant::now();
        if is_frozen {
            redis.freeze()
        } else {
            redis.kill()
        }
        sleep(Duration::from_secs(3)).await;
        let (back, hits) = (Instant::now(), cache.stats().hits());
        if is_frozen {
            redis.thaw()
        } else {
            redis.restart()
        }
        until(async || cache.stats().hits() > hits).await;
        let resumed = back.elapsed();
        assert!(callers.iter().all(|caller| !caller.is_finished()), "a call failed");
        callers.iter().for_each(|caller| caller.abort());

        let calls = calls.lock().unwrap();
        let slowest = |from| {
            calls.iter().filter(|(start, _)| *start >= from).map(|call| call.1).max().unwrap()
        };
        println!(
            "\nRedis {}: no call failed; the slowest took {:.1?}; of those begun 300 ms later or more, {:.1?}; \
             hits resumed {resumed:.0?} after its return",
            if is_frozen { "frozen" } else { "killed" },
            slowest(calls[0].0),
            slowest(away + Duration::from_millis(300)),
        );
    }
}
