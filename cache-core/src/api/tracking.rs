use std::fmt::Display;
use std::pin::Pin;

use crate::engine::Context;
use crate::format::Labels;

/// Gives a tag to the entry whose body is running, and to all that are computed from it.
///
/// Use it for a tag that is known only part-way, and await it before reading what the tag covers.
/// Outside a cached body it does nothing.
///
/// ```
/// use cache_core::{cacheable, depends_on};
/// # async fn vendor_of(_: u64) -> u64 { 3 }
/// # async fn vendor_name(_: u64) -> String { String::new() }
///
/// #[cacheable(name = "bylines")]
/// async fn byline(product: u64) -> String {
///     let vendor = vendor_of(product).await;
///     depends_on(format!("vendor:{vendor}")).await;
///     format!("Sold by {}", vendor_name(vendor).await)
/// }
/// ```
#[must_use = "it does nothing until it is awaited"]
pub fn depends_on(tag: impl Display) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let tags = Labels::new().tag(&tag);
    Box::pin(async move {
        if let Some(body) = Context::dependent() {
            body.depend_on_tags(tags.as_slice().to_vec()).await;
        }
    })
}

/// Runs `future` so that no enclosing body depends on its cached calls.
///
/// They are cached as usual, but their evictions do not end the entry that is being loaded.
pub fn untracked<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Context::untracked(future)
}
