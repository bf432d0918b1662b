//! A key as the tiers hold it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::Serialize;

use super::encoder::Encoder;
use super::long::shorten_if_long;
use super::packed::{KeyBuffer, UNUSED, pack, text_of};
use crate::format::limits::{KeyError, WHOLE_KEY_BYTES};

/// An encoded key. Plain numbers, the most common keys, skip the text form.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Number(u64),
    /// [Packed](super::packed), or if it is over [`WHOLE_KEY_BYTES`], its shortened text.
    Text(Arc<[u8]>),
}

/// A borrowed [`Key`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyRef<'a> {
    Number(u64),
    Text(&'a [u8]),
}

/// Which of an entry's records for one value type: the common one, or one function's own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Field(pub(crate) u32);

/// Starts a key that names a [`Field`].
const FIELD_MARK: u8 = UNUSED;

impl Key {
    pub(crate) fn encode<K: Serialize + ?Sized>(key: &K) -> Result<Self, KeyError> {
        KeyRef::encode(key, &mut KeyBuffer::new()).map(KeyRef::to_key)
    }

    /// The reverse of [`Key::with_text`].
    pub(crate) fn from_text(text: &[u8]) -> Self {
        let number = str::from_utf8(text).ok().filter(|text| !text.starts_with('+'));
        match number.and_then(|number| number.parse().ok()) {
            Some(number) => Self::Number(number),
            None if text.len() > WHOLE_KEY_BYTES => Self::Text(text.into()),
            None => Self::Text(pack(text).collect()),
        }
    }

    /// Shows `read` the text that the store has it under.
    pub(crate) fn with_text<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        self.with_bytes(|bytes| {
            if matches!(self, Self::Number(_)) || bytes.len() > WHOLE_KEY_BYTES {
                return read(bytes);
            }
            let mut text = KeyBuffer::new();
            text_of(bytes, &mut text);
            read(&text)
        })
    }

    /// A key of the same entry, which the tiers hold and lock apart from this one.
    pub(crate) fn in_field(&self, Field(field): Field) -> Self {
        let mark = [[FIELD_MARK].as_slice(), &field.to_be_bytes()].concat();
        Self::Text(self.with_bytes(|bytes| [&mark, bytes].concat().into()))
    }

    fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Number(number) => read(itoa::Buffer::new().format(*number).as_bytes()),
            Self::Text(bytes) => read(split_field(bytes).1),
        }
    }

    pub(crate) fn field(&self) -> Field {
        if let Self::Text(text) = self { split_field(text).0 } else { Field::default() }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        if let Self::Text(text) = self { text.len() } else { 0 }
    }

    #[inline]
    pub(crate) fn borrowed(&self) -> KeyRef<'_> {
        match self {
            Self::Number(number) => KeyRef::Number(*number),
            Self::Text(text) => KeyRef::Text(text),
        }
    }
}

impl<'a> KeyRef<'a> {
    #[inline(always)]
    pub(crate) fn encode<K: Serialize + ?Sized>(
        key: &K,
        buffer: &'a mut KeyBuffer,
    ) -> Result<Self, KeyError> {
        if let Some(number) = key.serialize(Encoder::new(buffer))? {
            return Ok(Self::Number(number));
        }
        shorten_if_long(buffer)?;
        Ok(Self::Text(buffer))
    }

    pub(crate) fn to_key(self) -> Key {
        match self {
            Self::Number(number) => Key::Number(number),
            Self::Text(text) => Key::Text(text.into()),
        }
    }
}

impl Hash for KeyRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Number(number) => state.write_u64(*number),
            Self::Text(text) => state.write(text),
        }
    }
}

pub(super) fn split_field(text: &[u8]) -> (Field, &[u8]) {
    match text {
        [FIELD_MARK, a, b, c, d, rest @ ..] => (Field(u32::from_be_bytes([*a, *b, *c, *d])), rest),
        _ => (Field::default(), text),
    }
}
