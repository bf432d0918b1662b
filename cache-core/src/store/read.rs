//! Reads records from the store and checks them against their stamps.
//!
//! Concurrent reads share one request. It has each key and each stamp once, and a record that
//! several callers want is decoded once.

use std::sync::{Arc, OnceLock};

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::batcher::{Batch, Batcher, Shared};
use super::client::{Store, unexpected_reply};
use super::hints::Hints;
use super::stamps::Stamps;
use super::streak::MissStreak;
use crate::clock::Moment;
use crate::config::LivePolicy;
use crate::format::{
    CacheKeys, Codec, Encoding, Entry, Envelope, Key, Label, LabelKind, StampName,
};
use crate::stats::MissReason;
use crate::writer::{Op, OpResult, Record, Reply, Shape, Slot, WriterError};

/// The records of one cache name and one value type.
pub(crate) struct Records {
    pub(crate) store: Arc<Store>,
    pub(crate) misses: MissStreak,
    pub(super) keys: CacheKeys,
    pub(super) encoding: Encoding,
    pub(super) codec: Codec,
    pub(super) policy: Arc<LivePolicy>,
    shape: Shape,
    hints: Hints,
    reads: Batcher<Reads>,
}

/// What the store has for one key.
#[derive(Debug, Clone)]
pub(crate) enum Stored {
    Missing,
    /// Its stamps match. It may have expired.
    Valid(Entry),
    /// One of its stamps is gone.
    Void {
        id: u64,
        labels: Vec<Label>,
        reason: MissReason,
    },
    /// With its first bytes, unless the writer could not read it either.
    Unreadable(Option<Bytes>),
}

/// The answer to one caller's [`Records::read`].
pub(crate) struct ReadResults {
    batch: Arc<Shared<Reads>>,
    /// Where each of the caller's keys is in the batch.
    indices: smallvec::IntoIter<usize, 2>,
}

#[derive(Default)]
struct Reads {
    indices: HashMap<Key, usize>,
    /// Each key, with room for its decoded record if several callers want it.
    keys: Vec<(Key, Option<Box<Decoded>>)>,
    labels: Vec<Label>,
}

type Decoded = OnceLock<Result<Stored, WriterError>>;

struct ReadReplies {
    keys: Vec<(Key, Option<Box<Decoded>>)>,
    records: Vec<OpResult>,
    stamps: Stamps,
    sent: Moment,
    encoding: Encoding,
    codec: Codec,
}

impl Records {
    pub(crate) fn new(
        store: Arc<Store>,
        name: &str,
        (encoding, shape): (Encoding, Shape),
        policy: Arc<LivePolicy>,
    ) -> Self {
        let (keys, codec) = (store.keys.cache(name), policy.get().codec);
        let (misses, reads) = (MissStreak::default(), Batcher::new());
        Self { store, misses, keys, encoding, codec, policy, shape, hints: Hints::default(), reads }
    }

    pub(crate) fn slot(&self, key: &Key) -> Slot {
        Slot { key: self.keys.entry(key), shape: shape_of(key, self.shape) }
    }

    /// The entry's key or its cache's stamp, if the part of the store that has it is unreachable.
    pub(crate) fn unreachable_part(&self, key: &Key) -> Option<Bytes> {
        let parts = [self.keys.entry(key), self.keys.stamp(&StampName::Cache)];
        parts.into_iter().find(|part| !self.store.writer.is_reachable(part))
    }

    /// Reads these keys, and the stamps of the labels that their caller declares.
    pub(crate) fn read<'a, I: Iterator<Item = (&'a Key, &'a [Label])>>(
        self: &Arc<Self>,
        wanted: I,
    ) -> impl Future<Output = ReadResults> + Send + use<'a, I> {
        let add = |reads: &mut Reads| {
            let most = wanted.size_hint().1.unwrap_or_default();
            reads.indices.reserve(most);
            reads.keys.reserve(most);
            wanted.map(|(key, labels)| reads.add(key, labels)).collect()
        };
        let (indices, answered) = self.reads.submit(self, add);
        async { ReadResults { batch: answered.await, indices: SmallVec::into_iter(indices) } }
    }
}

/// To the store, a function's own field is one more shape.
fn shape_of(key: &Key, common: Shape) -> Shape {
    Shape(common.0 ^ u64::from(key.field().0))
}

impl ReadResults {
    /// What was found for the caller's next key. If that is its `copy`, it is not decoded again.
    pub(crate) fn next(&mut self, copy: Option<&Entry>) -> Result<Stored, WriterError> {
        let index = self.indices.next().expect("one for each key that was read");
        let replies = self.batch.replies()?;
        let decode = || match &replies.records[index] {
            Ok(Reply::Record(record)) => (replies.open(record, copy))
                .unwrap_or_else(|| Ok(Stored::Unreadable(Some(Envelope::prefix(&record.bytes))))),
            Ok(Reply::Corrupt) => Ok(Stored::Unreadable(None)),
            Ok(Reply::Missing) => Ok(Stored::Missing),
            Ok(_) => Err(unexpected_reply()),
            Err(error) => Err(error.clone()),
        };
        match &replies.keys[index].1 {
            Some(decoded) => decoded.get_or_init(decode).clone(),
            None => decode(),
        }
    }
}

impl ReadReplies {
    /// `None` if the record is damaged.
    fn open(&self, record: &Record, copy: Option<&Entry>) -> Option<Result<Stored, WriterError>> {
        let Self { stamps, sent, .. } = self;
        let envelope = Envelope::parse(&record.bytes)?;
        let (id, mut expiry) = (envelope.id, record.expiry(envelope.lifetimes, *sent));
        match stamps.first_void(&envelope.stamps, &mut expiry) {
            Ok(None) => {}
            Ok(Some(void)) => {
                return Some(Ok(Stored::Void {
                    id,
                    labels: envelope.labels(),
                    reason: void.miss_reason(),
                }));
            }
            Err(error) => return Some(Err(error)),
        }
        let value = match copy.filter(|copy| copy.id == id) {
            Some(copy) => copy.value.clone(),
            None => match envelope.payload.unpack().ok()? {
                Some(encoded) => Some((self.encoding.decode)(&encoded, self.codec).ok()?),
                None => None,
            },
        };
        Some(Ok(Stored::Valid(envelope.into_entry(value, expiry, *sent + record.remaining.into()))))
    }
}

impl Reads {
    fn add(&mut self, key: &Key, labels: &[Label]) -> usize {
        let index = *self.indices.entry(key.clone()).or_insert(self.keys.len());
        match self.keys.get_mut(index) {
            Some((_, decoded)) => _ = decoded.get_or_insert_default(),
            None => self.keys.push((key.clone(), None)),
        }
        self.labels.extend_from_slice(labels);
        index
    }
}

impl Batch for Reads {
    type Sender = Records;
    type Replies = ReadReplies;

    /// One round trip, or two if a record has labels that were neither declared nor seen on it before.
    async fn send(
        mut self,
        &Records { ref store, ref keys, ref hints, ref policy, shape, encoding, codec, .. }: &Records,
    ) -> ReadReplies {
        let outage_ttl = policy.get().outage_ttl;
        let hinted = Vec::from_iter(self.keys.iter().filter_map(|(key, _)| hints.get(key)));
        hinted.iter().for_each(|labels| self.labels.extend_from_slice(labels));
        let mut stamps: Stamps = StampName::for_labels(&self.labels).collect();
        let mut buffer = BytesMut::with_capacity(64 * self.keys.len());
        let slot = |(key, _): &_| Slot {
            key: keys.entry_in(&mut buffer, key),
            shape: shape_of(key, shape),
        };
        let ops = self.keys.iter().map(slot).map(Op::Read).chain(stamps.read(keys)).collect();
        let sent = Moment::now();
        let mut records = store.execute(ops).await;
        stamps.take_results(&mut records, sent, outage_ttl);

        let mut undeclared = Vec::new();
        for (result, (key, _)) in records.iter().zip(&self.keys) {
            let Ok(Reply::Record(Record { bytes, .. })) = result else { continue };
            let envelope = Envelope::is_labelled(bytes).then(|| Envelope::parse(bytes)).flatten();
            let Some(Envelope { stamps: quoted, .. }) = envelope else { continue };
            let labels = quoted.iter().filter_map(|(name, _)| name.label());
            // That their stamps were read may be thanks to another key of this request.
            let is_dependent = || labels.clone().any(|label| label.kind == LabelKind::Entry);
            let is_hinted = || hints.get(key).is_some_and(|hint| hint.iter().eq(labels.clone()));
            if quoted.iter().any(|(name, _)| !stamps.contains(name))
                || is_dependent() && !is_hinted()
            {
                hints.set(key.clone(), labels.cloned().collect());
            }
            undeclared.extend(
                quoted.into_iter().map(|(name, _)| name).filter(|name| !stamps.contains(name)),
            );
        }
        let mut undeclared = Stamps::from_iter(undeclared);
        if !undeclared.is_empty() {
            let mut results = store.execute(undeclared.read(keys).collect()).await;
            undeclared.take_results(&mut results, sent, outage_ttl);
            stamps.merge(undeclared);
        }
        ReadReplies { keys: self.keys, records, stamps, sent, encoding, codec }
    }
}
