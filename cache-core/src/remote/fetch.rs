//! Reads entries from the store and checks them against their stamps.

use bytes::Bytes;
use smallvec::SmallVec;

use super::{Route, StampName, Stamps, mismatch};
use crate::Codec;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::expiry::Life;
use crate::key::{Key, Label};
use crate::value::{Envelope, Value};
use crate::writer::{Op, Record, Reply, WriterError};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub(crate) key: &'a Key,
    pub(crate) labels: &'a [Label],
    /// A copy that the caller has. If the store still has the same, it is not decoded again.
    pub(crate) copy: Option<&'a Entry>,
}

#[derive(Debug)]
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

impl Route {
    /// One round trip, or two if a record has tags that its reader does not declare.
    pub(crate) async fn fetch(
        &self,
        wanted: &[Wanted<'_>],
        codec: Codec,
        sent: Moment,
    ) -> Result<SmallVec<[Fetched; 1]>, WriterError> {
        let mut stamps: Stamps =
            wanted.iter().flat_map(|wanted| StampName::for_labels(wanted.labels)).collect();
        let reads = wanted.iter().map(|wanted| Op::Read(self.slot(wanted.key)));
        let mut replies = self.remote.execute(reads.chain(stamps.read(self)).collect()).await?;
        stamps.absorb(replies.drain(wanted.len()..), sent)?;

        let envelopes: SmallVec<[_; 1]> = (replies.iter())
            .map(|reply| match reply {
                Reply::Record(record) => Envelope::parse(&record.bytes),
                _ => None,
            })
            .collect();
        let mut undeclared: Stamps = (envelopes.iter().flatten())
            .flat_map(|envelope| &envelope.stamps)
            .filter(|(name, _)| !stamps.contains(name))
            .map(|(name, _)| name.clone())
            .collect();
        if undeclared.len() > 0 {
            let replies = Box::pin(self.remote.execute(undeclared.read(self).collect())).await?;
            undeclared.absorb(replies, sent)?;
            stamps.merge(undeclared);
        }

        let judge = |((reply, envelope), wanted): ((_, &Option<_>), &Wanted<'_>)| match reply {
            &Reply::Missing => Ok(Fetched::Missing),
            Reply::Corrupt => Ok(Fetched::Unreadable(None)),
            Reply::Record(record) => {
                let opened = envelope.as_ref().and_then(|envelope| {
                    self.open((record, sent), envelope, &stamps, wanted.copy, codec)
                });
                let unreadable = || Fetched::Unreadable(Some(Envelope::version(&record.bytes)));
                Ok(opened.unwrap_or_else(unreadable))
            }
            _ => Err(mismatch()),
        };
        replies.iter().zip(&envelopes).zip(wanted).map(judge).collect()
    }

    fn open(
        &self,
        (record, sent): (&Record, Moment),
        envelope: &Envelope<'_>,
        stamps: &Stamps,
        copy: Option<&Entry>,
        codec: Codec,
    ) -> Option<Fetched> {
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
                Some(encoded) => Some((self.wire.decode)(&encoded, codec).ok()?),
                None => None,
            },
        };
        Some(Fetched::Intact(Entry::new(id, value, life, labels)))
    }
}
