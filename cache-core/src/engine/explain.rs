//! Gathers what both tiers hold for one key.

use std::sync::Arc;

use super::binding::Binding;
use super::manager::Manager;
use crate::clock::Moment;
use crate::format::{Entry, EntryState, Explanation, Key, Label, RecordInfo, StampName, Tier};
use crate::writer::WriterError;

impl Manager {
    pub(crate) async fn explain(&self, cache: &str, key: &Key) -> Result<Explanation, WriterError> {
        let (mut examined, lease) = match self.store() {
            Some(store) => store.examine(cache, key).await?,
            None => Default::default(),
        };
        let (named, mut is_loading) = (self.known_cache(cache), false);
        for memory in named.iter().flat_map(|named| named.namespace.memories()) {
            for key in memory.in_own_fields(key).chain([key.clone()]) {
                is_loading |= memory.flights.is_loading(&key);
                examined.extend(memory.examine(&key).map(|(item, void)| {
                    let (mut entry, mut info) =
                        (item.to_entry(), RecordInfo::unreadable(Tier::Process, item.bytes));
                    entry.expiry.end_by(item.trusted_until);
                    info.is_found = entry.value.is_some();
                    (info, Some((entry, void)))
                }));
            }
        }
        let (bindings, own) = (self.bindings_of(cache), Label::of_entry(cache, key));
        let mut records = Vec::from_iter(examined.into_iter().map(|(info, parsed)| match parsed {
            Some((entry, void)) => judge(info, (entry, &void), &own, &bindings),
            None => info,
        }));
        records.sort_by_key(|record| (record.state, record.age));
        Ok(Explanation {
            cache: cache.to_owned(),
            key: key.with_text(|text| String::from_utf8_lossy(text).into_owned()),
            state: records.first().map_or(EntryState::Missing, |best| best.state),
            records,
            lease,
            is_loading,
        })
    }
}

/// As the function that loaded it would see it, under the present settings.
fn judge(
    mut info: RecordInfo,
    (mut entry, void): (Entry, &[StampName]),
    own: &Label,
    bindings: &[Arc<Binding>],
) -> RecordInfo {
    let loader = bindings.iter().find(|binding| binding.reader.loader.id == entry.loader.id);
    info.function = loader.and_then(|binding| binding.function.as_deref()).map(str::to_owned);
    if let Some(reader) = loader.or(bindings.first()) {
        entry.expiry.limit_age(reader.policy.get().age_limit(info.is_found, loader.is_some()));
    }
    // A `local` entry has its own label.
    let labels = Vec::from_iter(entry.labels().iter().filter(|&label| label != own).cloned());
    info.judged(&entry.expiry, &labels, void, Moment::now())
}
