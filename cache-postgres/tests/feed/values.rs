//! Columns whose text is not what Rust would write.

use std::fmt::Debug;

use cache_postgres::rows;
use serde::Serialize;

use crate::blog::{Blog, Node};

const SCHEMA: &str = r#"
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('in_progress', 'done');
    CREATE DOMAIN code AS varchar(9);
    CREATE SCHEMA "Odd; Schema";
    CREATE TABLE "Odd; Schema"."it's ""a=b"" 100%" (
        flag bool, token uuid, email citext, padded char(9), mood mood, code code, "Mixed Case" int2, large text,
        at timestamptz, price numeric, list text[], doubled int4 GENERATED ALWAYS AS (2 * "Mixed Case") STORED,
        other int4
    );
    ALTER TABLE "Odd; Schema"."it's ""a=b"" 100%" REPLICA IDENTITY FULL, ALTER large SET STORAGE EXTERNAL;"#;
const TABLE: &str = r#""Odd; Schema"."it's ""a=b"" 100%""#;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Evicts {
    OnlyThatValue,
    AnyValue,
}

#[derive(Debug, Serialize)]
enum Mood {
    Working,
}

/// Checks that inserting, changing and deleting a row with `literal` each evict the tag of `value`.
async fn check(
    blog: &Blog,
    node: &Node,
    column: &str,
    value: impl Serialize + Debug,
    [literal, unequal]: [&str; 2],
) -> Evicts {
    let cache = node.manager.cache("values").tags([rows(TABLE, column, &value)]);
    let is_evicted_by = async |sql: String| {
        cache.put(&(), ()).await.unwrap();
        blog.postgres.run(&sql);
        node.feed.caught_up().await.unwrap();
        cache.get::<()>(&()).await.unwrap().is_none()
    };
    let stored = if column == "doubled" { "Mixed Case" } else { column };
    let insert = |literal| format!(r#"INSERT INTO {TABLE} ("{stored}") VALUES ({literal})"#);
    for sql in
        [insert(literal), format!("UPDATE {TABLE} SET other = 1"), format!("DELETE FROM {TABLE}")]
    {
        assert!(is_evicted_by(sql.clone()).await, "{sql} left {value:?}");
    }
    match is_evicted_by(format!("{}; DELETE FROM {TABLE}", insert(unequal))).await {
        true => Evicts::AnyValue,
        false => Evicts::OnlyThatValue,
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_value_is_matched_or_falls_back_to_a_wider_tag() {
    let blog = Blog::with(SCHEMA);
    let columns = [
        "flag",
        "token",
        "email",
        "padded",
        "mood",
        "code",
        "Mixed Case",
        "large",
        "at",
        "price",
        "list",
        "doubled",
    ];
    let node = blog.node_of(blog.feed().watch(TABLE, columns), blog.manager().await).await;
    let (token, tokens) = (
        uuid::Uuid::from_u128(0xAB),
        ["'00000000-0000-0000-0000-0000000000ab'", "gen_random_uuid()"],
    );
    let matched = [
        check(&blog, &node, "flag", true, ["true", "false"]).await,
        check(&blog, &node, "flag", None::<bool>, ["NULL", "false"]).await,
        check(&blog, &node, "token", token, tokens).await,
        check(&blog, &node, "token", format!("{{{:X}}}", token.simple()), tokens).await,
        check(&blog, &node, "email", "Ann@Example.com", ["'ann@example.COM'", "'bob@example.com'"])
            .await,
        check(&blog, &node, "padded", "a b", ["'a b'", "'a c'"]).await,
        check(&blog, &node, "mood", "in_progress", ["'in_progress'", "'done'"]).await,
        check(&blog, &node, "code", Some("상품:7"), ["'상품:7'", "'상품:8'"]).await,
        check(&blog, &node, "Mixed Case", -7, ["-7", "8"]).await,
        check(
            &blog,
            &node,
            "large",
            "ab".repeat(9000),
            ["repeat('ab', 9000)", "repeat('cd', 9000)"],
        )
        .await,
    ];
    assert_eq!(matched, [Evicts::OnlyThatValue; 10]);
    let widened = [
        check(&blog, &node, "mood", Mood::Working, ["'in_progress'", "'done'"]).await,
        check(&blog, &node, "at", "2027-01-08T12:00:00Z", ["'2027-01-08 13:00+01'", "now()"]).await,
        check(&blog, &node, "price", 7, ["7.00", "8"]).await,
        check(&blog, &node, "list", "rust", ["'{go,rust}'", "'{}'"]).await,
        check(&blog, &node, "doubled", 14, ["7", "8"]).await,
    ];
    assert_eq!(widened, [Evicts::AnyValue; 5]);
}
