//! Runs `cachectl` as a process, beside an application on the same Redis.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use cache_core::{CacheManager, cacheable};
use cache_redis::{RedisCacheWriter, Server};
use cache_tests::{Cluster, Db, HUNG, Redis, Running, Sentinels, Tls, near_manager, until, writer};
use serde_json::{Value, json};

/// Arguments that name a deployment.
struct Cachectl(Vec<String>);

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
struct Product {
    name: String,
}

#[cacheable(name = "products", key = id, tags = [format!("vendor:{}", id % 2)])]
async fn product(db: &Db, id: u64) -> Product {
    Product { name: format!("secret {}", db.read(id).await.unwrap().unwrap()) }
}

#[cacheable(name = "pages", key = (language, id))]
async fn page(db: &Db, language: &str, id: u64) -> String {
    product(db, id).await.name
}

impl Cachectl {
    fn of(arguments: &[&str]) -> Self {
        Self(arguments.iter().map(ToString::to_string).collect())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cachectl"));
        command.env_clear().args(&self.0).args(["--timeout", "30 S"]).args(arguments);
        command
    }

    #[track_caller]
    fn text(&self, arguments: &[&str]) -> String {
        let ended = self.command(arguments).output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        String::from_utf8(ended.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Vec<Value> {
        let lines = self.text(&[arguments, &["--json"]].concat());
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn fails(&self, arguments: &[&str], cause: &str) -> String {
        let ended = self.command(arguments).output().unwrap();
        let error = String::from_utf8(ended.stderr).unwrap();
        assert!(!ended.status.success() && error.contains(cause), "{error}");
        error
    }

    /// Gives the lines of a `watch` that has begun.
    fn watch(&self, arguments: &[&str]) -> (Running, impl Iterator<Item = String> + use<>) {
        let mut command = self.command(&[&["watch"], arguments].concat());
        let mut process = Running::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        let mut notes = BufReader::new(process.stderr.take().unwrap()).lines();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(notes.next().unwrap().unwrap(), "watching");
        (process, lines)
    }
}

async fn application(server: Server) -> CacheManager {
    near_manager(RedisCacheWriter::new(server).timeout(HUNG)).await
}

async fn every_command_works(server: Server, cachectl: &Cachectl) {
    let (app, db) = (application(server).await, Db::default());
    for id in 0..30 {
        app.scope(page(&db, "en", id)).await;
    }
    let listed = cachectl.json(&["list"]);
    let counts = Vec::from_iter(listed.iter().map(|row| json!([row["cache"], row["entries"]])));
    assert_eq!(counts, [json!(["pages", 30]), json!(["products", 30])]);
    assert!(listed[0]["bytes"].as_u64() > Some(30 * 100), "{listed:?}");

    let explained = cachectl.text(&["explain", "pages", "en:7"]);
    assert!(
        explained.starts_with("pages::en:7 is fresh") && !explained.contains("secret"),
        "{explained}"
    );
    let record = &cachectl.json(&["explain", "products", "7", "--value"])[0]["records"][0];
    assert_eq!(
        (&record["value"], &record["tags"]),
        (&json!({ "name": "secret 1" }), &json!(["vendor:1"]))
    );

    let (_watching, mut evictions) = cachectl.watch(&["--json"]);
    let commands = [
        (
            &["evict", "products", "7"][..],
            json!({ "cause": "dependency", "name": "products::7" }),
            "entry",
        ),
        (&["evict-tag", "vendor:1"], json!({ "cause": "tag", "name": "vendor:1" }), "tag"),
        (
            &["clear", "products"],
            json!({ "cause": "dependency_clear", "name": "products" }),
            "cache",
        ),
    ];
    for (command, cause, kind) in commands {
        let name = format!("secret {}", db.write(7));
        assert_eq!(cachectl.json(command)[0]["was_stored"], true);
        let explained = &cachectl.json(&["explain", "pages", "en:7"])[0];
        assert_eq!(
            (&explained["state"], &explained["records"][0]["voided_by"]),
            (&json!("void"), &json!([cause]))
        );
        assert_eq!(
            serde_json::from_str::<Value>(&evictions.next().unwrap()).unwrap()["kind"],
            kind
        );
        until(async || app.scope(page(&db, "en", 7)).await == name).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_command_works_on_one_server() {
    let redis = Redis::start();
    every_command_works(
        Server::single(&redis.url()).unwrap(),
        &Cachectl::of(&["--url", &redis.url()]),
    )
    .await;
    Cachectl::of(&["--url", &redis.url(), "--cluster"]).fails(&["list"], "leave out --cluster");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_command_works_on_a_cluster() {
    let cluster = Cluster::without_replicas();
    let (server, url) = (Server::cluster(cluster.urls()).unwrap(), &cluster.urls()[0]);
    every_command_works(server, &Cachectl::of(&["--url", url, "--cluster"])).await;
    let elsewhere =
        (0..).find(|id| cluster.shard_of(&format!("cache:products::{id}")) != 0).unwrap();
    for command in [&["list"][..], &["explain", "products", &elsewhere.to_string()]] {
        Cachectl::of(&["--url", url]).fails(command, "add --cluster");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_command_works_with_sentinels() {
    let sentinels = Sentinels::start();
    let cachectl =
        Cachectl::of(&["--url", Sentinels::PRIMARY, "--sentinel", &sentinels.urls().join(", ")]);
    every_command_works(Server::sentinel(sentinels.urls(), Sentinels::PRIMARY).unwrap(), &cachectl)
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_command_works_over_tls() {
    let (tls, folder) = (Tls::start(), tempfile::tempdir().unwrap());
    let (client, root) = (
        tls.certificates.client_tls.as_ref().unwrap(),
        tls.certificates.root_cert.as_ref().unwrap(),
    );
    let mut cachectl = Cachectl::of(&["--url", &tls.url()]);
    for (name, pem) in [("ca", root), ("cert", &client.client_cert), ("key", &client.client_key)] {
        std::fs::write(folder.path().join(name), pem).unwrap();
        cachectl.0.push(format!("--tls-{name}={}", folder.path().join(name).display()));
    }
    every_command_works(
        Server::single(&tls.url()).unwrap().tls(tls.certificates.clone()).unwrap(),
        &cachectl,
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_mistake_is_an_error_that_says_what_to_write() {
    let (mut redis, db) = (Redis::start(), Db::default());
    let (app, cachectl) = (
        application(Server::single(&redis.url()).unwrap()).await,
        Cachectl::of(&["--url", &redis.url()]),
    );
    app.scope(product(&db, 7)).await;
    for command in [
        &["clear", "product"][..],
        &["evict", "Products", "7"],
        &["explain", "prodcts", "7"],
        &["watch", "p"],
    ] {
        cachectl.fails(command, "did you mean \"products\"?");
    }
    cachectl.fails(&["evict", "products", "7", "red lamp"], "write a space as %20");
    cachectl.fails(&["explain", "products::7", "7"], "as in `products 7`");
    cachectl.fails(&["explain", "products", "7", "--value=JSON"], "another codec");
    cachectl.fails(&["--prefix", "shop:", "clear", "products"], "under the prefix `shop`");
    Cachectl::of(&[]).fails(&["list"], "REDIS_URL");
    assert_eq!(cachectl.json(&["explain", " products", "7 "])[0]["state"], "fresh");
    assert!(cachectl.text(&["evict-tag", "vendor 1"]).contains("Redis had nothing for it"));
    assert!(cachectl.text(&["clear", "sessions", "--force"]).starts_with("evicted"));

    let mut from_environment = Cachectl::of(&[]).command(&["list"]);
    let listed = from_environment.env("REDIS_URL", redis.url()).output().unwrap().stdout;
    assert!(String::from_utf8(listed).unwrap().contains("products"));
    redis.kill();
    let with_password = Cachectl::of(&["--url", &redis.url().replace("//", "//:hunter2@")]);
    for command in [&["list"][..], &["watch"], &["evict-tag", "all"]] {
        assert!(!with_password.fails(command, "unreachable").contains("hunter2"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn users_text_cannot_drive_the_terminal() {
    const TEXT: &str = "a\x1b[2J\nb\u{9b}\u{202e}:7";
    let redis = Redis::start();
    let (app, cachectl) = (
        application(Server::single(&redis.url()).unwrap()).await,
        Cachectl::of(&["--url", &redis.url()]),
    );
    let (_watching, mut evictions) = cachectl.watch(&[]);
    app.cache("notes").tags([TEXT]).put(TEXT, TEXT.to_owned()).await.unwrap();
    app.evict_tag(TEXT).await.unwrap();
    let explain = ["explain", "notes", "--string", TEXT, "--value"];
    let printed = [cachectl.text(&explain), cachectl.text(&[&explain[..], &["--json"]].concat())];
    for text in printed.into_iter().chain(evictions.by_ref().take(2)) {
        assert!(
            text.is_ascii()
                && !text.contains('\x1b')
                && !text.contains("\nb")
                && text.contains("2J"),
            "{text:?}"
        );
    }
    assert_eq!(cachectl.json(&explain)[0]["records"][0]["value"], TEXT);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn it_lists_a_million_keys_while_hits_go_on() {
    let (redis, db) = (Redis::start(), Db::default());
    let fill = "for id = ARGV[1], ARGV[1] + 99999 do redis.call('HSET', 'cache:bulk::' .. id, 'field', 'value') end";
    for first in (0..1_000_000).step_by(100_000) {
        redis::cmd("EVAL").arg((fill, 0, first)).exec(&mut redis.connect().unwrap()).unwrap();
    }
    let app = CacheManager::builder().writer(writer(&redis.url())).build().unwrap();
    app.scope(product(&db, 7)).await;
    redis.take_command_counts();

    let mut command = Cachectl::of(&["--url", &redis.url()]).command(&["list", "--json"]);
    let mut listing = Running::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    let mut steps = 0;
    for progress in BufReader::new(listing.stderr.take().unwrap()).lines() {
        assert!(progress.unwrap().starts_with("scanned "));
        app.scope(product(&db, 7)).await;
        steps += 1;
    }
    let first: Value = serde_json::from_str(
        &BufReader::new(listing.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
    )
    .unwrap();
    assert_eq!((&first["cache"], &first["entries"]), (&json!("bulk"), &json!(1_000_000)));
    assert_eq!((steps, app.cache("products").stats().remote_hits, db.loads()), (10, 10, 1));
    let counts = redis.take_command_counts();
    assert!(counts["scan"] > 900 && !counts.contains_key("keys"), "{counts:?}");
}
