//! A web framework's `Json<T>` is cached as its `T`.

use std::collections::HashMap;

use actix_web::web::{self, Json};
use cache_core::{TypedCache, cache_put, cacheable, cacheable_batch};
use cache_tests::Db;
use serde::{Deserialize, Serialize};

use crate::fleet::Fleet;

static ROWS: TypedCache<u64, u64> = TypedCache::new("rows");

#[cacheable(name = "json", key = id)]
async fn named(db: &Db, id: u64) -> actix_web::Result<web::Json<u64>> {
    Ok(Json(db.read(id).await.unwrap().unwrap()))
}

#[cacheable_batch(cache = ROWS, keys = ids)]
async fn batch(db: &Db, ids: &[u64]) -> HashMap<u64, Json<u64>> {
    db.read_many(ids).await.unwrap().into_iter().map(|(id, row)| (id, Json(row))).collect()
}

#[cache_put(cache = ROWS, key = id)]
async fn put(id: u64) -> Option<Json<u64>> {
    Some(Json(9))
}

#[cacheable(cache = ROWS, key = id)]
async fn through_axum(db: &Db, id: u64) -> axum::Json<u64> {
    axum::Json(db.read(id).await.unwrap().unwrap())
}

#[cacheable(name = "json", key = (), local = true)]
async fn local(db: &Db) -> Json<u64> {
    Json(db.read(3).await.unwrap().unwrap())
}

#[tokio::test]
async fn actix_json_works_as_axums_does() {
    for fleet in [Fleet::in_process(), Fleet::redis()] {
        let ([a, b], db) = (fleet.nodes().await, Db::default());
        a.scope(put(2)).await;
        for node in [&a, &b] {
            assert_eq!(node.scope(named(&db, 1)).await.unwrap().0, 1);
            assert_eq!(node.scope(batch(&db, &[1, 2])).await[&2].0, 9);
            assert_eq!(node.scope(through_axum(&db, 1)).await.0, 1);
            assert_eq!(a.scope(local(&db)).await.0, 1);
        }
        assert_eq!((b.cache("json").get(&1).await.unwrap(), db.loads()), (Some(1u64), 3));
    }
}

#[tokio::test]
async fn a_wrapper_may_point_to_its_target() {
    #[cacheable(name = "pointers")]
    async fn counted() -> std::rc::Rc<String> {
        "lamp".to_owned().into()
    }

    let [node] = Fleet::in_process().nodes().await;
    node.scope(counted()).await;
    assert_eq!(node.cache("pointers").get::<String>(&()).await.unwrap().unwrap(), "lamp");
}

#[tokio::test]
async fn another_type_of_that_name_is_cached_whole() {
    mod own {
        #[derive(Clone, super::Serialize, super::Deserialize)]
        pub(super) struct Json<T>(pub(super) T);
        #[derive(Clone, super::Serialize, super::Deserialize)]
        pub(super) struct Record<T> {
            pub(super) inner: T,
            pub(super) total: u8,
        }
    }
    type Json<T> = own::Record<T>;

    #[cacheable(name = "json")]
    async fn record() -> Json<u8> {
        Json { inner: 1, total: 2 }
    }
    #[cacheable(name = "json")]
    async fn newtype() -> own::Json<u8> {
        own::Json(3)
    }

    let [node] = Fleet::in_process().nodes().await;
    node.scope(async { (record().await, newtype().await) }).await;
    assert_eq!(node.cache("json").get::<Json<u8>>(&()).await.unwrap().unwrap().total, 2);
    assert_eq!(node.cache("json").get::<own::Json<u8>>(&()).await.unwrap().unwrap().0, 3);
}

#[tokio::test]
#[should_panic = "holds more than its `Deref` target"]
async fn a_wrapper_that_is_as_large_as_its_target_by_chance_is_refused() {
    struct Page(std::rc::Rc<String>, [usize; 2]);

    impl std::ops::Deref for Page {
        type Target = String;

        fn deref(&self) -> &String {
            &self.0
        }
    }

    impl From<String> for Page {
        fn from(text: String) -> Self {
            Self(text.into(), [0; 2])
        }
    }

    #[cacheable(name = "pages")]
    async fn page() -> Page {
        Page(Default::default(), [3, 20])
    }

    let [node] = Fleet::in_process().nodes().await;
    assert_eq!(node.scope(page()).await.1, [3, 20]);
}
