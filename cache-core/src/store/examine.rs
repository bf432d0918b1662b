//! Reads all that the store has under one key, with every stamp that it quotes.

use std::sync::Arc;

use super::client::{Store, unexpected_reply};
use super::stamps::Stamps;
use crate::clock::{Moment, Nanos};
use crate::format::{Entry, Envelope, Key, LeaseInfo, RecordInfo, StampName, Tier};
use crate::writer::{Contents, Op, Record, Reply, WriterError};

/// A record, and if it parses, its entry without the value and the stamps that no longer match.
pub(crate) type Examined = (RecordInfo, Option<(Entry, Vec<StampName>)>);

impl Store {
    pub(crate) async fn examine(
        self: &Arc<Self>,
        cache: &str,
        key: &Key,
    ) -> Result<(Vec<Examined>, Option<LeaseInfo>), WriterError> {
        let (keys, sent) = (self.keys.cache(cache), Moment::now());
        let unreadable = |bytes: usize| RecordInfo::unreadable(Tier::Store, bytes as u64);
        let Contents { records, leases } =
            match self.execute(vec![Op::ReadEntry(keys.entry(key))]).await.remove(0)? {
                Reply::Entry(contents) => *contents,
                Reply::Missing => Contents::default(),
                Reply::Corrupt => return Ok((vec![(unreadable(0), None)], None)),
                _ => return Err(unexpected_reply()),
            };
        let envelopes =
            Vec::from_iter(records.iter().map(|(_, record)| Envelope::parse(&record.bytes)));
        let quoted = envelopes.iter().flatten().flat_map(|envelope| &envelope.stamps);
        let mut stamps = Stamps::from_iter(quoted.map(|(name, _)| name.clone()));
        let mut results = self.execute(stamps.read(&keys).collect()).await;
        stamps.take_results(&mut results, sent, Nanos::ZERO);
        stamps.check()?;

        let examine = |((_, record), envelope): (&(_, Record), Option<Envelope<'_>>)| {
            let mut info = unreadable(record.bytes.len());
            let Some(envelope) = envelope else { return (info, None) };
            let Ok(value) = envelope.payload.unpack() else { return (info, None) };
            info.is_found = value.is_some();
            let info = info.with_encoded(value.map(|value| value.into_owned().into()));
            let mut expiry = record.expiry(envelope.lifetimes, sent);
            let void = envelope
                .stamps
                .chunks(1)
                .filter_map(|one| stamps.first_void(one, &mut expiry).ok()?);
            let void = void.cloned().collect();
            (info, Some((envelope.into_entry(None, expiry, sent + record.remaining.into()), void)))
        };
        let lease = leases.into_iter().max().map(|(age, time_left)| LeaseInfo { age, time_left });
        Ok((records.iter().zip(envelopes).map(examine).collect(), lease))
    }
}
