//! Reads entries from the store and checks them against their stamps.

use bytes::Bytes;

use super::{Route, StampName, Stamps, mismatch};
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

impl Route {
    /// One round trip, or two if a record has tags that its reader does not declare.
    pub(crate) async fn fetch(
        &self,
        wanted: &[Wanted<'_>],
        sent: Moment,
    ) -> Result<Vec<Fetched>, WriterError> {
        let labelled =
            wanted.iter().map(|wanted| wanted.labels).filter(|labels| !labels.is_empty());
        let mut stamps: Stamps =
            labelled.flat_map(StampName::for_labels).chain([StampName::Cache]).collect();
        let reads = wanted.iter().map(|wanted| Op::Read(self.slot(wanted.key)));
        let mut ops = Vec::with_capacity(wanted.len() + stamps.len());
        ops.extend(reads.chain(stamps.read(self)));
        let mut replies = self.remote.execute(ops).await?;
        stamps.absorb(replies.drain(wanted.len()..), sent)?;

        let envelopes: Vec<_> = (replies.iter())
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

        let judge =
            |((reply, envelope), wanted): ((&Reply, &Option<Envelope<'_>>), &Wanted<'_>)| {
                match reply {
                    Reply::Missing => Ok(Fetched::Missing),
                    Reply::Corrupt => Ok(Fetched::Unreadable(None)),
                    Reply::Record(record) => {
                        let opened = envelope.as_ref().and_then(|envelope| {
                            self.open((record, sent), envelope, &stamps, wanted.copy)
                        });
                        let unreadable =
                            || Fetched::Unreadable(Some(Envelope::version(&record.bytes)));
                        Ok(opened.unwrap_or_else(unreadable))
                    }
                    _ => Err(mismatch()),
                }
            };
        let mut fetched = Vec::with_capacity(wanted.len());
        for answer in replies.iter().zip(&envelopes).zip(wanted) {
            fetched.push(judge(answer)?);
        }
        Ok(fetched)
    }

    fn open(
        &self,
        (record, sent): (&Record, Moment),
        envelope: &Envelope<'_>,
        stamps: &Stamps,
        copy: Option<&Entry>,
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
                Some(encoded) => Some((self.wire.decode)(&encoded, self.codec).ok()?),
                None => None,
            },
        };
        Some(Fetched::Intact(Entry::new(id, value, life, labels)))
    }
}
