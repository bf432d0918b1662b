//! Writes entries to the store, for loads and puts alike.

use std::sync::Arc;

use super::{Route, StampName, Stamps};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::value::{Envelope, Payload};
use crate::writer::{Op, Reply, Slot, Token, WriterError};

/// The id that matches no stamp.
const VOID: u64 = 0;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Write {
    Fill,
    Put,
}

#[derive(Debug)]
pub(crate) struct Deposit {
    pub(crate) slot: Slot,
    pub(crate) token: Token,
    /// As they were before the body ran.
    pub(crate) stamps: Arc<Stamps>,
    pub(crate) entry: Entry,
    pub(crate) payload: Payload<'static>,
}

impl Route {
    /// Writes `deposits`, in one round trip with `others`.
    ///
    /// Says of each whether it is now the valid entry: stored, with all its stamps matching.
    pub(crate) async fn deposit(
        &self,
        write: Write,
        deposits: &mut [Deposit],
        others: Vec<Op>,
    ) -> Result<Vec<bool>, WriterError> {
        let names = || deposits.iter().flat_map(|d| StampName::for_labels(d.entry.labels()));
        let sent = Moment::now();
        let longest = deposits.iter().map(|deposit| deposit.entry.life.kept_until_at_most()).max();
        let keep = longest.unwrap_or(sent).since(sent);
        let mut current: Stamps = names().collect();

        // A tag learnt from the result is read after the body, which is too late if it was evicted
        // meanwhile. Every tag eviction deletes the epoch first, so an unchanged epoch rules that out.
        let mut late: Stamps = (deposits.iter())
            .flat_map(|d| StampName::for_labels(d.entry.labels()).filter(|n| !d.stamps.contains(n)))
            .collect();
        let mut epoch = Stamps::from_iter([StampName::Epoch]);
        if late.len() > 0 {
            late.absorb(self.remote.execute(late.hold(self, keep).collect()).await?, sent)?;
            epoch.absorb(self.remote.execute(epoch.read(self).collect()).await?, sent)?;
        }

        let sent = Moment::now();
        let mut ops = Vec::with_capacity(deposits.len() + current.len() + others.len());
        let mut recorded = Vec::with_capacity(deposits.len());
        for Deposit { slot, token, stamps, entry, payload } in deposits.iter_mut() {
            let is_undisturbed = (epoch.id(&StampName::Epoch))
                .is_some_and(|id| stamps.id(&StampName::Epoch) == Some(id));
            // A void record still tells the next loader which tags to read before its body.
            let record = |name| {
                let id = stamps.id(&name).or_else(|| late.id(&name).filter(|_| is_undisturbed));
                (name, id.unwrap_or(VOID))
            };
            let envelope = Envelope {
                id: entry.id,
                terms: entry.life.terms,
                stamps: StampName::for_labels(entry.labels()).map(record).collect(),
                payload: std::mem::replace(payload, Payload::NotFound),
            };
            let (slot, token, bytes) = (slot.clone(), *token, envelope.to_bytes());
            let keep = entry.life.kept_until().since(sent).into();
            ops.push(match write {
                Write::Fill => Op::Fill { slot, token, bytes, keep },
                Write::Put => Op::Put { slot, token, bytes, keep },
            });
            recorded.push(envelope.stamps);
        }
        ops.extend(current.hold(self, keep).chain(others));

        let mut replies = self.remote.execute(ops).await?;
        current.absorb(replies.drain(deposits.len()..), sent)?;
        let outcomes = deposits.iter_mut().zip(recorded).zip(replies);
        Ok(outcomes
            .map(|((deposit, recorded), reply)| {
                reply == Reply::Done(true) && current.confirm(&recorded, &mut deposit.entry.life)
            })
            .collect())
    }
}
