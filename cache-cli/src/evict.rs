//! `cachectl evict`, `evict-tag`, `evict-group` and `clear`.

use anyhow::{Context, Result};
use cache_core::stored::Target;

use crate::output::{Output, describe};
use crate::store::{Store, with_hint};

/// The targets are all of one kind, and any entries are of one cache.
pub(crate) async fn evict(
    store: &Store,
    targets: Vec<Target>,
    is_forced: bool,
    output: Output,
) -> Result<()> {
    if let (false, Some(Target::Entry { cache, .. } | Target::Cache(cache))) =
        (is_forced, targets.first())
    {
        store
            .check_cache(cache)
            .await
            .context("nothing was evicted (for a `local` cache, add --force)")?;
    }
    let (manager, mut printed) = (&store.manager, Ok(()));
    for target in &targets {
        let (name, mut json) = describe(target);
        let was_stored = store.has(target).await?;
        let evicted = match target {
            Target::Entry { cache, key } => manager.cache(cache).evict_stored(key).await,
            Target::Cache(cache) => manager.cache(cache).clear().await,
            Target::Tag(tag) => manager.evict_tag(tag).await,
            Target::Group(group) => manager.evict_group(group).await,
            Target::AllTags => unreachable!("no command names it"),
        };
        evicted.map_err(with_hint).with_context(|| format!("{name} may not have been evicted"))?;
        json["was_stored"] = was_stored.into();
        let remark = if was_stored { "" } else { ", though Redis had nothing for it" };
        // A closed pipe must not leave the rest unevicted.
        printed = printed.and(output.print(format!("evicted {name}{remark}"), &json));
    }
    Ok(printed?)
}
