//! Cached copies of the blog, held against one that caches nothing.

use cache_tests::{Postgres, Redis, block_until, signal};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::service::Service;

const USERS: u32 = 40;
const POSTS: u32 = 120;

struct Blog {
    /// The second has a near cache.
    copies: [Service; 2],
    uncached: Service,
    servers: Servers,
}

struct Servers {
    postgres: Postgres,
    redis: Redis,
    folder: TempDir,
}

impl Servers {
    fn copy(&self, index: usize) -> Service {
        let near =
            [("CACHE__DEFAULTS__NEAR", ["no", "yes"][index]), ("CACHE__DEFAULTS__NEAR_TTL", "5m")];
        self.start(&[&near[..], &[("REDIS_URL", &self.redis.url())]].concat())
    }

    fn start(&self, variables: &[(&str, &str)]) -> Service {
        let mut command = Service::command(env!("CARGO_BIN_EXE_blog"), &self.folder, variables);
        Service::spawn(command.env("DATABASE_URL", self.postgres.url()).env("RUST_LOG", "off"))
    }
}

impl Blog {
    fn start() -> Self {
        let servers = Servers {
            postgres: Postgres::start(),
            redis: Redis::start(),
            folder: TempDir::new().unwrap(),
        };
        let (copies, uncached) =
            ([0, 1].map(|index| servers.copy(index)), servers.start(&[("CACHE__ENABLED", "no")]));
        servers.postgres.run(&format!(
            "INSERT INTO users (name) SELECT 'user ' || n FROM generate_series(1, {USERS}) n;
             INSERT INTO posts (author_id, title) SELECT 1 + n % {USERS}, 'post' FROM generate_series(1, {POSTS}) n;
             INSERT INTO follows SELECT n, 1 + (n * k) % {USERS} FROM generate_series(1, {USERS}) n, generate_series(2, 4) k
             ON CONFLICT DO NOTHING"
        ));
        let blog = Self { copies, uncached, servers };
        blog.catch_up();
        blog
    }

    fn catch_up(&self) {
        for copy in &self.copies {
            block_until(|| copy.send("POST", "/caught-up", &Value::Null).0 == 204);
        }
    }

    #[track_caller]
    fn compare(&self, path: &str) {
        let expected = self.uncached.send("GET", path, &Value::Null);
        assert!(matches!(expected.0, 200 | 404), "{path}: {expected:?}");
        for copy in &self.copies {
            assert_eq!(copy.send("GET", path, &Value::Null), expected, "{path}");
        }
    }

    #[track_caller]
    fn compare_all(&self) {
        self.catch_up();
        self.compare("/posts/count");
        for id in 1..=USERS {
            for path in [
                format!("/users/{id}"),
                format!("/users/{id}/posts"),
                format!("/users/{id}/feed"),
                format!("/posts/{id}"),
            ] {
                self.compare(&path);
            }
        }
    }

    fn write_at_random(&self, rng: &mut StdRng) {
        let ([user, other], post) =
            ([(); 2].map(|()| rng.random_range(1..=USERS)), rng.random_range(1..=2 * POSTS));
        let text = rng.random::<u32>().to_string();
        if rng.random_ratio(1, 3) {
            self.servers.postgres.run(&match rng.random_range(0..5) {
                0 => format!("UPDATE posts SET author_id = {user} WHERE id = {post}"),
                1 => format!("UPDATE posts SET title = '{text}' WHERE author_id = {user}; UPDATE users SET name = '{text}' WHERE id = {other}"),
                2 => format!("DELETE FROM follows WHERE followed_id = {user}"),
                3 => format!("DELETE FROM users WHERE id = {user}; INSERT INTO users VALUES ({user}, '{text}')"),
                _ => format!("UPDATE posts SET id = nextval('posts_id_seq') WHERE id = {post}"),
            });
        } else {
            let (method, path) = match rng.random_range(0..8) {
                0 => ("PUT", format!("/users/{user}")),
                1 | 2 => ("POST", format!("/users/{user}/posts")),
                3 | 4 => ("PUT", format!("/users/{user}/follows/{other}")),
                5 => ("DELETE", format!("/users/{user}/follows/{other}")),
                6 => ("PUT", format!("/posts/{post}")),
                _ => ("DELETE", format!("/posts/{post}")),
            };
            let (status, _) = self.copies[rng.random_range(0..2)].send(
                method,
                &path,
                &json!({ "name": text, "title": text }),
            );
            assert!(status < 500, "{method} {path}: {status}");
        }
    }

    fn leader(&self) -> usize {
        let leader =
            || self.copies.iter().position(|copy| copy.get("/health")["is_leader"] == true);
        let mut found = None;
        block_until(|| {
            found = leader();
            found.is_some()
        });
        found.unwrap()
    }
}

/// `BLOG_OPERATIONS=100000` makes it a long run.
#[test]
fn cached_copies_answer_as_the_uncached_one_does() {
    let operations = std::env::var("BLOG_OPERATIONS").map_or(3000, |count| count.parse().unwrap());
    let (blog, mut rng) = (Blog::start(), StdRng::seed_from_u64(1));
    for _ in 0..operations {
        let (user, post) = (rng.random_range(1..=USERS), rng.random_range(1..=2 * POSTS));
        match rng.random_range(0..100) {
            0..5 => {
                blog.write_at_random(&mut rng);
                blog.catch_up();
            }
            5..10 => blog.compare("/posts/count"),
            10..25 => blog.compare(&format!("/users/{user}")),
            25..45 => blog.compare(&format!("/users/{user}/posts")),
            45..70 => blog.compare(&format!("/posts/{post}")),
            _ => blog.compare(&format!("/users/{user}/feed")),
        }
    }
    let caches = blog.copies.iter().flat_map(|copy| copy.get("/stats").as_array().unwrap().clone());
    let stats = Vec::from_iter(caches.map(|cache| cache["stats"].clone()));
    let total = |field| stats.iter().map(|stats| stats[field].as_f64().unwrap()).sum::<f64>();
    let hits = total("local_hits") + total("remote_hits");
    let share = hits / (hits + total("misses"));
    println!("{operations} operations, {:.1}% hits", 100.0 * share);
    assert!(share > 0.8, "{share}");
}

#[test]
fn no_read_is_stale_after_crashes_and_outages() {
    let (mut blog, mut rng) = (Blog::start(), StdRng::seed_from_u64(2));
    let retitle_all = |blog: &Blog, title: &str| {
        blog.servers.postgres.run(&format!("UPDATE posts SET title = '{title}'"))
    };
    blog.compare_all();

    // The leader commits a write, and is killed while Redis has yet to take the eviction.
    for round in 0..2 {
        let (leader, name) = (blog.leader(), format!("killed {round}"));
        blog.servers.redis.freeze();
        std::thread::scope(|scope| {
            let writer = &blog.copies[leader];
            scope.spawn(|| {
                writer.try_send("PUT", "/users/1", &json!({ "name": name })).unwrap_err()
            });
            block_until(|| {
                blog.servers.postgres.run("SELECT name FROM users WHERE id = 1") == name
            });
            retitle_all(&blog, &name);
            signal(&writer.process, Signal::KILL);
        });
        blog.servers.redis.thaw();
        blog.copies[leader] = blog.servers.copy(leader);
        blog.compare_all();
    }

    // The leader dies, and a commit follows while nobody leads.
    let leader = blog.leader();
    signal(&blog.copies[leader].process, Signal::KILL);
    retitle_all(&blog, "leaderless");
    let survivor = &blog.copies[1 - leader];
    block_until(|| survivor.send("POST", "/caught-up", &Value::Null).0 == 204);
    assert_eq!(survivor.get("/posts/1")["title"], "leaderless");
    blog.copies[leader] = blog.servers.copy(leader);
    blog.compare_all();

    // PostgreSQL crashes with commits that Redis has not heard of.
    blog.servers.redis.freeze();
    retitle_all(&blog, "crashed");
    blog.servers.postgres.restart();
    blog.servers.postgres.run("UPDATE users SET name = 'restarted'");
    blog.servers.redis.thaw();
    blog.compare_all();

    (0..20).for_each(|_| blog.write_at_random(&mut rng));
    blog.compare_all();
    block_until(|| blog.copies.iter().all(|copy| copy.get("/health")["is_ok"] == true));
}
