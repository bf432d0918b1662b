//! What `start` does, and what it says when it cannot.

use cache_core::CacheManager;
use cache_postgres::{ChangeFeed, Error};
use cache_tests::{Authority, HUNG, Postgres, Redis, logs, near_manager, until, writer};
use futures_util::future::join_all;

use crate::blog::{Blog, SCHEMA};

async fn refusal(feed: ChangeFeed) -> String {
    feed.start(&CacheManager::in_process()).await.unwrap_err().to_string()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_error_gives_the_sql_that_fixes_it() {
    logs::collect();
    let postgres =
        Postgres::configured("fsync = off\nwal_level = replica\nmax_replication_slots = 1", &[]);
    postgres.run(&format!(
        "{SCHEMA} ALTER TABLE post REPLICA IDENTITY DEFAULT; CREATE ROLE \"my app\" LOGIN PASSWORD 'hunter2/@#'"
    ));
    let mut blog = Blog { postgres, redis: Redis::start() };
    let url = format!(
        " postgresql://my%20app:hunter2%2F%40%23@127.0.0.1:{}/postgres?sslpassword=hunter2\n",
        blog.postgres.port
    );
    let feed =
        ChangeFeed::new(url).timeout(HUNG).watch(" Post ", ["ID"]).watch("post", ["author_id"]);
    for fix in [
        "wal_level",
        "REPLICATION",
        "REPLICA IDENTITY FULL",
        "CREATE PUBLICATION",
        "max_replication_slots",
    ] {
        let Err(Error::Setup { sql, .. }) = feed.clone().start(&blog.manager().await).await else {
            panic!("nothing asked for {fix}");
        };
        assert!(sql.contains(fix), "{sql}");
        blog.postgres.run(&sql);
        if sql.contains("ALTER SYSTEM") {
            blog.postgres.restart();
        }
    }
    let node = blog.node_of(feed.clone(), blog.manager().await).await;
    node.read().await;
    blog.postgres.run("UPDATE post SET title = 'z' WHERE id = 1");
    assert_eq!((node.read().await, node.loads()), (["z", "b"].map(String::from), 3));
    assert!(!format!("{feed:?} {:?}", node.feed).contains("hunter2"));
    assert_eq!(logs::lines(&["hunter2"]), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mistake_is_an_error_that_names_it_and_changes_nothing() {
    let blog = Blog::with(&format!(
        "{SCHEMA} CREATE VIEW recent AS TABLE post; CREATE TABLE keyless (id int)"
    ));
    let at = |url: &str| ChangeFeed::new(url).watch("post", []);
    for (feed, cause) in [
        (blog.feed(), "watches no table"),
        (blog.feed().watch("psot", []), "no table \"psot\""),
        (blog.feed().watch("post; DROP TABLE post", []), "no table"),
        (
            blog.feed().watch("post", ["autor_id"]),
            "no column \"autor_id\", only [\"id\", \"author_id\"",
        ),
        (blog.feed().watch("recent", []), "for a view, watch its tables"),
        (blog.feed().watch("keyless", []), "ALTER TABLE public.keyless REPLICA IDENTITY FULL"),
        (blog.posts().name("my-feed'"), "cannot name a slot"),
        (blog.posts().name("2027"), "with a letter first"),
        (at("redis://:hunter2@127.0.0.1"), "expected a URL like"),
        (at("postgres://app:12/hunter2@127.0.0.1/blog"), "percent-encode"),
        (
            at(&blog.postgres.url().replace("postgres@", "app:hunter2@")),
            "password authentication failed",
        ),
    ] {
        let error = refusal(feed).await;
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    assert_eq!(blog.postgres.run("SELECT count(*) FROM pg_publication"), "0");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn processes_that_start_together_share_one_slot() {
    let blog = Blog::start();
    let nodes = join_all((0..5).map(|_| blog.node())).await;
    assert_eq!(nodes.iter().filter(|node| node.feed.health().is_leader).count(), 1);
    assert_eq!(
        blog.postgres.run("SELECT slot_name FROM pg_replication_slots"),
        nodes[0].feed.health().slot.unwrap()
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_application_with_another_redis_cannot_share_the_slot() {
    let (blog, other) = (Blog::start(), Redis::start());
    let _leader = blog.node().await;
    let manager = near_manager(writer(&other.url())).await;
    let error = blog.posts().start(&manager).await.unwrap_err().to_string();
    assert!(error.contains("give each a `name`"), "{error}");
    let node = blog.node_of(blog.posts().name(" Other "), manager).await;
    node.read().await;
    blog.postgres.run("UPDATE post SET title = 'z'");
    assert_eq!(node.read().await, ["z", "z"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_write_that_began_before_its_table_was_published_is_not_missed() {
    let blog = Blog::with(&format!("{SCHEMA} CREATE TABLE other (id int PRIMARY KEY)"));
    let old = blog.node_of(blog.feed().watch("other", []), blog.manager().await).await;
    let mut write = old.db.begin().await.unwrap();
    sqlx::query("UPDATE post SET title = 'z'").execute(&mut *write).await.unwrap();
    let commit = async {
        until(async || blog.postgres.run("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1")
            .await;
        write.commit().await.unwrap();
    };
    let (new, ()) = tokio::join!(blog.node(), commit);
    assert_eq!(new.cached().await, ["z", "z"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_works_over_tls_with_a_client_certificate_and_over_a_socket() {
    let authority = Authority::generate();
    let ((certificate, key), ca, stranger) =
        (authority.issue(), authority.pem(), Authority::generate().pem());
    let access = "local all all trust\nhostssl all all 127.0.0.1/32 trust clientcert=verify-ca\n";
    let files = [
        ("server.crt", &*certificate),
        ("server.key", &key),
        ("ca", &ca),
        ("stranger", &stranger),
        ("pg_hba.conf", access),
    ];
    let postgres = Postgres::configured("fsync = off\nssl = on\nssl_ca_file = 'ca'", &files);
    postgres.run(SCHEMA);
    let blog = Blog { postgres, redis: Redis::start() };
    let (url, folder) = (blog.postgres.url(), blog.postgres.folder().display());
    let trusting = |ca| {
        format!(
            "{url}?sslmode=verify-full&sslrootcert={folder}/{ca}&sslcert={folder}/server.crt&sslkey={folder}/server.key"
        )
    };
    let error = refusal(ChangeFeed::new(trusting("stranger")).watch("post", [])).await;
    assert!(error.contains("certificate"), "{error}");
    for (url, title) in [(trusting("ca"), "y"), (format!("{url}?host={folder}"), "z")] {
        let mut node = blog
            .node_of(
                ChangeFeed::new(&url).timeout(HUNG).watch("post", ["author_id"]),
                blog.manager().await,
            )
            .await;
        node.db = sqlx::PgPool::connect_lazy(&url).unwrap();
        node.read().await;
        blog.postgres.run(&format!("UPDATE post SET title = '{title}'"));
        assert_eq!(node.read().await, [title; 2]);
    }
}
