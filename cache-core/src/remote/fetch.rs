//! Reads entries from the store and checks them against their stamps.

use bytes::{Bytes, BytesMut};

use super::{Route, StampName, Stamps, mismatch};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::expiry::Life;
use crate::key::{Key, Label};
use crate::value::{Envelope, Value};
use crate::writer::{Op, Record, Reply, Slot, WriterError};

#[derive(Debug, Clone)]
pub(crate) enum Fetched {
    Missing,
    /// Its stamps match. It may have expired.
    Intact(Entry),
    /// One of its stamps is gone.
    Void {
        id: u64,
        labels: Vec<Label>,
    },
    /// With its first bytes, unless the writer could not read it either.
    Unreadable(Option<Bytes>),
}

/// The stamps that came with some records, and when they were asked for.
#[derive(Debug)]
pub(crate) struct Evidence {
    stamps: Stamps,
    sent: Moment,
}

impl Route {
    pub(crate) fn reads<'a>(&self, keys: impl ExactSizeIterator<Item = &'a Key>) -> Vec<Op> {
        // With room for the cache's stamp.
        let mut ops = Vec::with_capacity(keys.len() + 1);
        let mut buffer = BytesMut::with_capacity(64 * keys.len());
        ops.extend(keys.map(|key| {
            Op::Read(Slot { key: self.keys.entry_in(&mut buffer, key), shape: self.shape })
        }));
        ops
    }

    /// One round trip, or two if a record has tags that are not among `labels`.
    pub(crate) async fn request(
        &self,
        mut ops: Vec<Op>,
        labels: Vec<Label>,
    ) -> Result<(Vec<Reply>, Evidence), WriterError> {
        let (reads, sent) = (ops.len(), Moment::now());
        let mut stamps: Stamps = StampName::for_labels(&labels).collect();
        ops.extend(stamps.read(self));
        let mut replies = self.remote.execute(ops).await?;
        stamps.absorb(replies.drain(reads..), sent)?;

        let mut undeclared = Vec::new();
        for reply in &replies {
            let recorded = match reply {
                Reply::Record(record) if Envelope::is_labelled(&record.bytes) => {
                    Envelope::parse(&record.bytes).map(|parsed| parsed.stamps)
                }
                Reply::Record(_) | Reply::Missing | Reply::Corrupt => continue,
                _ => return Err(mismatch()),
            };
            let names = recorded.iter().flatten().map(|(name, _)| name);
            undeclared.extend(names.filter(|name| !stamps.contains(name)).cloned());
        }
        if !undeclared.is_empty() {
            let mut undeclared = Stamps::from_iter(undeclared);
            let replies = Box::pin(self.remote.execute(undeclared.read(self).collect())).await?;
            undeclared.absorb(replies, sent)?;
            stamps.merge(undeclared);
        }
        Ok((replies, Evidence { stamps, sent }))
    }

    /// If the store still has the caller's `copy`, it is not decoded again.
    pub(crate) fn judge(
        &self,
        reply: &Reply,
        evidence: &Evidence,
        copy: Option<&Entry>,
    ) -> Fetched {
        match reply {
            Reply::Record(record) => self
                .open(record, evidence, copy)
                .unwrap_or_else(|| Fetched::Unreadable(Some(Envelope::version(&record.bytes)))),
            Reply::Corrupt => Fetched::Unreadable(None),
            _ => Fetched::Missing,
        }
    }

    fn open(&self, record: &Record, evidence: &Evidence, copy: Option<&Entry>) -> Option<Fetched> {
        let (envelope, &Evidence { ref stamps, sent }) =
            (Envelope::parse(&record.bytes)?, evidence);
        let id = envelope.id;
        // Counting from when the read was sent can only end the entry early.
        let (born, kept_until) = (sent - record.age.into(), sent + record.remaining.into());
        let mut life = Life::resume(envelope.terms, born, kept_until);
        let labels = envelope.stamps.iter().filter_map(|(name, _)| match name {
            StampName::Label(label) => Some(label.clone()),
            _ => None,
        });
        if !stamps.confirm(&envelope.stamps, &mut life) {
            return Some(Fetched::Void { id, labels: labels.collect() });
        }
        let value: Option<Value> = match copy.filter(|copy| copy.id == id) {
            Some(copy) => copy.value.clone(),
            None => match envelope.payload.unpack().ok()? {
                Some(encoded) => Some((self.wire.decode)(&encoded, self.codec).ok()?),
                None => None,
            },
        };
        Some(Fetched::Intact(Entry::new(id, value, life, labels)))
    }
}
