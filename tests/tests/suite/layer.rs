use axum::Router;
use axum::body::Body;
use axum::extract::{Json, Path, State};
use axum::http::{Request, StatusCode};
use axum::routing::get;
use cache_core::{CacheLayer, CacheManager, cacheable};
use cache_tests::Db;
use tower::ServiceExt;

#[cacheable(name = "pages", key = id)]
async fn handler(State(db): State<Db>, Path(id): Path<u64>) -> Result<Json<u64>, StatusCode> {
    db.read(id).await.unwrap().map(Json).ok_or(StatusCode::NOT_FOUND)
}

#[tokio::test]
async fn a_handler_is_cached_in_the_manager_of_its_own_router() {
    let db = Db::default();
    for version in ["1", "2"] {
        let manager = CacheManager::in_process();
        let router = Router::new().route("/{id}", get(handler)).with_state(db.clone());
        let router = router.layer(CacheLayer::new(manager.clone()));
        for _ in 0..2 {
            let response = router.clone().oneshot(Request::get("/7").body(Body::empty()).unwrap());
            let body = response.await.unwrap().into_body();
            assert_eq!(axum::body::to_bytes(body, 10).await.unwrap(), version);
        }
        assert_eq!(manager.cache("pages").get(&7).await.unwrap(), Some(db.write(7) - 1));
    }
    assert_eq!(db.loads(), 2);
}
