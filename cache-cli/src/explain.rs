//! `cachectl explain`.

use anyhow::{Context, Result};
use cache_core::EntryState;
use cache_core::stored::StoredKey;
use serde_json::Value;

use crate::arguments::Codec;
use crate::output::Output;
use crate::store::{Store, with_hint};

pub(crate) async fn explain(
    store: &Store,
    cache: &str,
    key: &StoredKey,
    codec: Option<Codec>,
    output: Output,
) -> Result<()> {
    let explanation = store.manager.cache(cache).explain_stored(key).await.map_err(with_hint)?;
    if explanation.state == EntryState::Missing && explanation.lease.is_none() {
        store.check_cache(cache).await?;
    }
    let (mut text, mut json) = (explanation.to_string(), serde_json::to_value(&explanation)?);
    for (index, record) in explanation.records.iter().enumerate() {
        let Some((codec, encoded)) = codec.zip(record.encoded_value()) else { continue };
        let value = decode(encoded, codec)
            .context("the value is in another codec; name it, as in --value=json")?;
        text.push_str(&format!("\nvalue, read as {codec:?}: {value}"));
        json["records"][index]["value"] = value;
    }
    Ok(output.print(text, &json)?)
}

fn decode(mut encoded: &[u8], codec: Codec) -> Option<Value> {
    match codec {
        Codec::Messagepack => {
            let value =
                rmpv::decode::read_value(&mut encoded).ok().filter(|_| encoded.is_empty())?;
            // JSON has no maps with compound keys.
            Some(serde_json::to_value(&value).unwrap_or_else(|_| value.to_string().into()))
        }
        Codec::Json => serde_json::from_slice(encoded).ok(),
        Codec::Bincode => {
            Some(String::from_iter(encoded.iter().map(|byte| format!("{byte:02x}"))).into())
        }
    }
}
