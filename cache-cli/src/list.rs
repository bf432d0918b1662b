//! `cachectl list`.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use cache_core::stored::Target;
use serde_json::json;

use crate::output::Output;
use crate::store::Store;

#[derive(Default)]
struct Usage {
    entries: u64,
    bytes: u64,
}

pub(crate) async fn list(store: &Store, output: Output) -> anyhow::Result<()> {
    let (mut walk, mut caches) = (store.scan().await?, BTreeMap::<_, Usage>::new());
    while let Some(keys) = walk.next_keys().await? {
        let with_cache = |key: cache_core::writer::Bytes| match store.prefix.target(&key)? {
            Target::Entry { cache, .. } => Some((key, cache)),
            _ => None,
        };
        let (keys, names): (Vec<_>, Vec<_>) = keys.into_iter().filter_map(with_cache).unzip();
        for (name, bytes) in names.into_iter().zip(walk.scan.sizes(&keys).await?) {
            let usage = caches.entry(name).or_default();
            usage.entries += u64::from(bytes.is_some());
            usage.bytes += bytes.unwrap_or(0);
        }
    }
    let width = caches.keys().map(|name| name.chars().count()).fold("CACHE".len(), usize::max);
    if caches.is_empty() {
        output.note(&store.nothing_here());
    } else if !output.is_json {
        output.print(
            format!("{:width$}  {:>10}  {:>10}", "CACHE", "ENTRIES", "BYTES"),
            &json!(null),
        )?;
    }
    for (cache, Usage { entries, bytes }) in caches {
        let row = format!("{cache:width$}  {entries:>10}  {:>10}", ByteSize(bytes).to_string());
        output.print(row, &json!({ "cache": cache, "entries": entries, "bytes": bytes }))?;
    }
    Ok(())
}
