//! The bytes of a stored record. `docs/storage.md` describes the layout.

use std::borrow::Cow;
use std::num::NonZeroU64;

use bytes::{Buf, BufMut, Bytes};

use super::entry::{Basis, Entry};
use super::expiry::{Expiry, Lifetimes};
use super::key::Fingerprint;
use super::keyspace::{QuotedStamps, StampName};
use super::label::{Label, LabelKind};
use super::limits::{MAX_VALUE_BYTES, ValueError};
use super::loader::{Loader, LoaderKind, Origin};
use super::value::{FORMAT, Value};
use crate::clock::{Moment, Nanos};

/// Comes before the origin, where a record of format 1 has its payload's kind.
const ORIGIN: u8 = 3;
/// Added to the loader's kind, for each kind of [`Deadline`].
const AT_END: u8 = 16;
const AFTER: u8 = 32;
/// After the format, the id and five durations.
const STAMP_COUNT_AT: usize = 1 + 8 + 5 * 5;

/// A record, parsed: a value with all that is needed to tell whether it is still valid.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Envelope<'a> {
    /// Random, so that a claim can name the record that it replaces.
    pub(crate) id: u64,
    pub(crate) lifetimes: Lifetimes,
    pub(crate) stamps: QuotedStamps,
    pub(crate) origin: Origin,
    pub(crate) deadline: Deadline,
    pub(crate) payload: Payload<'a>,
}

/// When a value stops being true, so that nothing computed from it may outlive that.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Deadline {
    None,
    /// When its record ends.
    AtEnd,
    /// This long after it was written.
    After(Nanos),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Payload<'a> {
    NotFound,
    Plain(Cow<'a, [u8]>),
    Compressed(Cow<'a, [u8]>),
}

/// The first bytes of the record with this id.
pub(crate) fn record_prefix(id: u64) -> Bytes {
    [FORMAT].into_iter().chain(id.to_be_bytes()).collect()
}

impl<'a> Envelope<'a> {
    /// As many of a record's first bytes as tell it from others, whether or not it parses.
    pub(crate) fn prefix(record: &[u8]) -> Bytes {
        Bytes::copy_from_slice(&record[..record.len().min(9)])
    }

    /// Whether a record quotes other stamps than its cache's, which is quicker to see than to parse.
    pub(crate) fn is_labelled(record: &[u8]) -> bool {
        record.get(STAMP_COUNT_AT..STAMP_COUNT_AT + 2) != Some(&1u16.to_be_bytes())
    }

    pub(crate) fn labels(&self) -> Vec<Label> {
        self.stamps.iter().filter_map(|(name, _)| name.label().cloned()).collect()
    }

    /// The entry of a record that the store keeps until `kept_until`.
    pub(crate) fn into_entry(
        self,
        value: Option<Value>,
        expiry: Expiry,
        kept_until: Moment,
    ) -> Entry {
        let deadline = match self.deadline {
            Deadline::None => None,
            Deadline::AtEnd => Some(kept_until),
            Deadline::After(time) => Some(expiry.born() + time),
        };
        let basis =
            Basis { labels: self.labels(), stamps: self.stamps, deadline, ..Basis::default() };
        let mut entry = Entry::new(self.id, value, expiry, basis, self.origin);
        entry.is_stamped = true;
        entry
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        let (kind, payload): (_, &[u8]) = match &self.payload {
            Payload::NotFound => (0, &[]),
            Payload::Plain(bytes) => (1, bytes),
            Payload::Compressed(bytes) => (2, bytes),
        };
        let mut out = Vec::with_capacity(96 + payload.len());
        out.put_u8(FORMAT);
        out.put_u64(self.id);
        let Lifetimes { lifetime, max_age, grace, idle, load_time } = self.lifetimes;
        for millis in [lifetime, max_age, grace, idle] {
            out.put_uint(millis.0 / 1_000_000, 5);
        }
        out.put_uint((load_time.0 / 1000).min((1 << 40) - 1), 5);
        out.put_u16(self.stamps.len() as u16);
        for (name, id) in &self.stamps {
            out.put_u64(*id);
            match name {
                StampName::Cache => out.put_u8(0),
                StampName::Labelled => out.put_u8(1),
                StampName::Label(Label { kind, text }) => {
                    out.put_u8(2 + *kind as u8);
                    out.put_u16(text.len() as u16);
                    out.put_slice(text.as_bytes());
                }
                StampName::Log => unreachable!("the log guards loads and is not recorded"),
            }
        }
        put_origin(&self.origin, self.deadline, &mut out);
        out.put_u8(kind);
        out.put_slice(payload);
        out.into()
    }

    pub(crate) fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        if bytes.try_get_u8().ok()? != FORMAT {
            return None;
        }
        let id = bytes.try_get_u64().ok()?;
        let mut time = |unit: u64| Some(Nanos(bytes.try_get_uint(5).ok()? * unit));
        let lifetimes = Lifetimes {
            lifetime: time(1_000_000)?,
            max_age: time(1_000_000)?,
            grace: time(1_000_000)?,
            idle: time(1_000_000)?,
            load_time: time(1000)?,
        };
        let mut stamps = QuotedStamps::new();
        for _ in 0..bytes.try_get_u16().ok()? {
            let id = bytes.try_get_u64().ok()?;
            let name = match bytes.try_get_u8().ok()? {
                0 => StampName::Cache,
                1 => StampName::Labelled,
                2 => parse_label(LabelKind::Tag, &mut bytes)?,
                3 => parse_label(LabelKind::Group, &mut bytes)?,
                4 => parse_label(LabelKind::Entry, &mut bytes)?,
                5 => parse_label(LabelKind::Cache, &mut bytes)?,
                _ => return None,
            };
            stamps.push((name, id));
        }
        let (origin, deadline) = parse_origin(&mut bytes)?;
        let payload = match bytes.try_get_u8().ok()? {
            0 if bytes.is_empty() => Payload::NotFound,
            1 => Payload::Plain(bytes.into()),
            2 => Payload::Compressed(bytes.into()),
            _ => return None,
        };
        Some(Self { id, lifetimes, stamps, origin, deadline, payload })
    }
}

/// Writes only the numbers that are not zero, after a byte with a bit for each.
fn put_origin(Origin { loader, key }: &Origin, deadline: Deadline, out: &mut Vec<u8>) {
    let names =
        [loader.id, loader.source, loader.typed_cache, loader.result_tags, loader.generic_self]
            .map(u64::from);
    let hashes = [key.debug, key.hash].map(|hash| hash.map_or(0, u64::from));
    let deadline_kind = match deadline {
        Deadline::None => 0,
        Deadline::AtEnd => AT_END,
        Deadline::After(_) => AFTER,
    };
    out.extend([ORIGIN, loader.kind as u8 + deadline_kind, 0]);
    let present = out.len() - 1;
    for (bit, number) in names.into_iter().chain(hashes).enumerate().filter(|(_, n)| *n != 0) {
        out[present] |= 1 << bit;
        out.put_uint(number, if bit < names.len() { 4 } else { 8 });
    }
    if let Deadline::After(Nanos(nanos)) = deadline {
        out.put_uint(nanos / 1_000_000, 5);
    }
}

fn parse_origin(bytes: &mut &[u8]) -> Option<(Origin, Deadline)> {
    use LoaderKind::*;

    let &[ORIGIN, kinds, present, ref rest @ ..] = *bytes else {
        let loader = Loader { kind: Unknown, ..Loader::default() };
        return Some((Origin { loader, key: Fingerprint::NONE }, Deadline::None));
    };
    *bytes = rest;
    let kind = *[Anonymous, Single, Batch, Typed].get(usize::from(kinds % AT_END))?;
    let mut next = |bit: u8, width| match present >> bit & 1 {
        0 => Some(0),
        _ => bytes.try_get_uint(width).ok(),
    };
    let [id, source, typed_cache, result_tags, generic_self] =
        [next(0, 4)?, next(1, 4)?, next(2, 4)?, next(3, 4)?, next(4, 4)?].map(|name| name as u32);
    let [debug, hash] = [next(5, 8)?, next(6, 8)?].map(NonZeroU64::new);
    let loader = Loader { kind, id, source, typed_cache, result_tags, generic_self };
    let deadline = match kinds - kinds % AT_END {
        0 => Deadline::None,
        AT_END => Deadline::AtEnd,
        AFTER => Deadline::After(Nanos(bytes.try_get_uint(5).ok()? * 1_000_000)),
        _ => return None,
    };
    Some((Origin { loader, key: Fingerprint { debug, hash } }, deadline))
}

fn parse_label(kind: LabelKind, bytes: &mut &[u8]) -> Option<StampName> {
    let len = bytes.try_get_u16().ok()?;
    let text = str::from_utf8(bytes.split_off(..len.into())?).ok()?.into();
    Some(StampName::Label(Label { kind, text }))
}

/// A compressed payload that is damaged or over the size limit.
#[derive(Debug, PartialEq)]
pub(crate) struct Damaged;

impl Payload<'_> {
    pub(crate) fn pack(encoded: Vec<u8>, compress_above: Option<u64>) -> Self {
        if compress_above.is_some_and(|threshold| encoded.len() as u64 > threshold) {
            let compressed = lz4_flex::block::compress_prepend_size(&encoded);
            if compressed.len() < encoded.len() {
                return Self::Compressed(compressed.into());
            }
        }
        Self::Plain(encoded.into())
    }

    pub(crate) fn within(self, limit: u64) -> Result<Self, ValueError> {
        match &self {
            Self::Plain(bytes) | Self::Compressed(bytes) if bytes.len() as u64 > limit => {
                Err(ValueError::TooLargeToStore { limit })
            }
            _ => Ok(self),
        }
    }

    /// The encoded value, or `None` for "not found".
    pub(crate) fn unpack(&self) -> Result<Option<Cow<'_, [u8]>>, Damaged> {
        match self {
            Self::NotFound => Ok(None),
            Self::Plain(bytes) if bytes.len() > MAX_VALUE_BYTES => Err(Damaged),
            Self::Plain(bytes) => Ok(Some(Cow::Borrowed(bytes))),
            Self::Compressed(bytes) => {
                let (size, block) = lz4_flex::block::uncompressed_size(bytes).or(Err(Damaged))?;
                // LZ4 expands by at most 255, so a short record cannot ask for much memory.
                if size > MAX_VALUE_BYTES.min(block.len().saturating_mul(255)) {
                    return Err(Damaged);
                }
                Ok(Some(lz4_flex::block::decompress(block, size).or(Err(Damaged))?.into()))
            }
        }
    }
}

/// Parses `bytes` as a stored record, for the fuzzer.
#[cfg(fuzzing)]
pub fn parse_envelope(bytes: &[u8]) {
    if let Some(envelope) = Envelope::parse(bytes) {
        let _ = envelope.payload.unpack();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample(tag: &str, encoded: Vec<u8>) -> Envelope<'static> {
        let tag = StampName::Label(Label::new(LabelKind::Tag, &tag));
        let [lifetime, max_age, grace, idle] = [1, 2, 3, 4].map(Nanos::from_millis);
        Envelope {
            id: 9,
            lifetimes: Lifetimes { lifetime, max_age, grace, idle, load_time: Nanos(5000) },
            stamps: [(StampName::Cache, 6), (tag, 7)].into_iter().collect(),
            origin: Origin {
                loader: Loader {
                    kind: LoaderKind::Batch,
                    id: 8,
                    result_tags: 9,
                    ..Loader::default()
                },
                key: Fingerprint { debug: NonZeroU64::new(10), hash: None },
            },
            deadline: Deadline::After(Nanos::from_millis(11)),
            payload: Payload::pack(encoded, Some(16)),
        }
    }

    const START: &[u8] = b"\x01\0\0\0\0\0\0\0\x09\
        \0\0\0\0\x01\0\0\0\0\x02\0\0\0\0\x03\0\0\0\0\x04\0\0\0\0\x05\
        \0\x02\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0\0\x07\x02\0\x01t";

    #[test]
    fn format_1_is_read() {
        let mut expected = sample("t", b"v".into());
        (expected.origin, expected.deadline) = (Origin::default(), Deadline::None);
        expected.origin.loader.kind = LoaderKind::Unknown;
        assert_eq!(Envelope::parse(&[START, b"\x01v"].concat()), Some(expected));
    }

    #[test]
    fn format_2_is_stable() {
        let stored =
            [START, b"\x03\x22\x29\0\0\0\x08\0\0\0\x09\0\0\0\0\0\0\0\x0a\0\0\0\0\x0b\x01v"]
                .concat();
        assert_eq!(sample("t", b"v".into()).to_bytes(), stored);
        assert_eq!(Envelope::prefix(&stored), record_prefix(9));
    }

    #[test]
    fn labels_show_without_parsing() {
        let mut envelope = sample("t", b"v".into());
        assert!(Envelope::is_labelled(&envelope.to_bytes()));
        envelope.stamps.truncate(1);
        assert!(!Envelope::is_labelled(&envelope.to_bytes()));
    }

    #[test]
    fn a_compression_bomb_is_refused() {
        let bomb = Payload::pack(vec![0; MAX_VALUE_BYTES + 1], Some(0));
        assert_eq!(bomb.unpack(), Err(Damaged));
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn envelopes_round_trip(tag in ".{0,20}", encoded in prop::collection::vec(0..3u8, 0..99)) {
            let envelope = sample(&tag, encoded.clone());
            let bytes = envelope.to_bytes();
            let parsed = Envelope::parse(&bytes).unwrap();
            prop_assert_eq!(parsed.payload.unpack(), Ok(Some(encoded.into())));
            prop_assert_eq!(parsed, envelope);
        }

        #[test]
        fn damaged_bytes_cost_no_more_than_their_length(
            edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..6),
            cut in 0..30usize,
        ) {
            let mut bytes = sample("tag", vec![1; 200]).to_bytes().to_vec();
            for (at, byte) in edits {
                *at.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(bytes.len() - cut);
            if let Some(envelope) = Envelope::parse(&bytes) {
                prop_assert!(envelope.stamps.capacity() <= bytes.len());
                let size = envelope.payload.unpack().ok().flatten().map_or(0, |bytes| bytes.len());
                prop_assert!(size <= 255 * bytes.len());
            }
        }
    }
}
