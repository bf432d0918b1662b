use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use cache_tests::{Redis, block_until, signal};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::service::Service;

fn command(folder: &TempDir, variables: &[(&str, &str)]) -> Command {
    Service::command(env!("CARGO_BIN_EXE_catalogue"), folder, variables)
}

fn start(folder: &TempDir, variables: &[(&str, &str)]) -> Service {
    Service::spawn(&mut command(folder, variables))
}

impl Service {
    fn queries(&self) -> u64 {
        self.get("/stats")["database_queries"].as_u64().unwrap()
    }
}

#[test]
fn two_copies_on_one_redis_share_a_query_and_see_each_others_writes() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let [a, b] = [(); 2].map(|()| start(&folder, &[("REDIS_URL", &redis.url())]));
    block_until(|| [&a, &b].iter().all(|copy| copy.get("/health")["notices"] == true));
    std::thread::scope(|burst| {
        for copy in [&a, &b].into_iter().cycle().take(60) {
            burst.spawn(|| assert_eq!(copy.get("/products/7")["name"], "Product 7"));
        }
    });
    assert_eq!(a.queries() + b.queries(), 1);

    assert_eq!(a.send("PUT", "/products/7", &json!({ "name": "Lamp" })).0, 200);
    assert_eq!(b.get("/products/7")["name"], "Lamp");
    assert_eq!(b.get("/products?ids=7,%208,9999").as_array().unwrap().len(), 2);
    assert_eq!(a.queries() + b.queries(), 3);

    assert_eq!(a.send("PUT", "/prices", &json!({ "7": 1, "9999": 2 })).0, 404);
    assert_ne!(b.get("/products/7")["price_cents"], 1);
    assert_eq!(a.send("PUT", "/prices", &json!({ "7": 1, "8": 2 })).0, 204);
    assert_eq!(b.get("/products/7")["price_cents"], 1);
    assert_eq!(b.send("DELETE", "/products/7", &Value::Null).0, 204);
    assert_eq!(a.send("GET", "/products/7", &Value::Null).0, 404);
}

#[test]
fn a_shelf_follows_its_products_without_an_eviction_of_its_own() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let [a, b] = [(); 2].map(|()| start(&folder, &[("REDIS_URL", &redis.url())]));
    block_until(|| [&a, &b].iter().all(|copy| copy.get("/health")["notices"] == true));
    assert_eq!(a.get("/shelves/0"), b.get("/shelves/0"));
    assert_eq!((b.queries(), b.get("/stats")["caches"][0]["name"].as_str()), (0, Some("shelves")));
    assert_eq!(a.send("PUT", "/products/1", &json!({ "name": "Lamp" })).0, 200);
    assert_eq!(b.get("/shelves/0")["products"][0]["name"], "Lamp");
    assert_eq!(b.send("DELETE", "/products/2", &Value::Null).0, 204);
    assert_eq!(a.get("/shelves/0")["products"].as_array().unwrap().len(), 9);
}

#[test]
fn alone_it_caches_in_the_process_reports_metrics_and_stops_cleanly() {
    let folder = TempDir::new().unwrap();
    let mut service = start(&folder, &[]);
    (0..3).for_each(|_| drop(service.get("/products/1")));
    assert_eq!((service.get("/stats")["requests"].as_u64(), service.queries()), (Some(3), 1));
    let (_, metrics) = service.send("GET", "/metrics", &Value::Null);
    for line in [
        r#"cache_hits_total{cache="products",tier="local"} 2"#,
        r#"cache_load_duration_seconds_count{cache="products"} 1"#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
    signal(&service.process, Signal::TERM);
    assert!(service.process.wait().unwrap().success());
}

#[test]
fn settings_come_from_a_file_and_the_environment() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("cache.toml"), "[caches.products]\nenabled = false\n")
        .unwrap();
    for (variables, queries) in [(&[][..], 2), (&[("CACHE__CACHES__PRODUCTS__ENABLED", "TRUE")], 1)]
    {
        let service = start(&folder, variables);
        (0..2).for_each(|_| drop(service.get("/products/1")));
        assert_eq!(service.queries(), queries);
    }
    for (variable, cause) in
        [(("CACHE__DEFAULTS__TLL", "5m"), "tll"), (("REDIS_URL", "localhost"), "redis://")]
    {
        let ended = command(&folder, &[variable]).output().unwrap();
        let error = String::from_utf8_lossy(&ended.stderr);
        assert!(!ended.status.success() && error.contains(cause), "{error}");
    }
}

#[test]
fn a_hangup_rereads_the_settings_and_bad_ones_change_nothing() {
    let folder = TempDir::new().unwrap();
    let mut process = command(&folder, &[]);
    let mut service = Service::spawn(process.stderr(Stdio::piped()));
    let mut log = BufReader::new(service.process.stderr.take().unwrap()).lines();
    let mut reload = |settings: &str, outcome: &str| {
        std::fs::write(folder.path().join("cache.toml"), settings).unwrap();
        signal(&service.process, Signal::HUP);
        assert!(log.any(|line| line.unwrap().contains(outcome)));
        service.get("/products/1");
        (service.get("/stats")["caches"][0]["settings"]["ttl"].clone(), service.queries())
    };
    assert_eq!(reload("[caches.products]\nttl = '1 H'", "new settings"), (json!("1h"), 1));
    assert_eq!(reload("enabled = false\n[defaults]\nwait = '0s'", "`wait`"), (json!("1h"), 1));
    assert_eq!(reload("enabled = false", "new settings"), (json!("10m"), 2));
}
