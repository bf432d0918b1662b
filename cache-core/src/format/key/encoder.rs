//! Writes a key in its [packed](super::packed) form, which stands for this text:
//!
//! | Data | Text |
//! |---|---|
//! | integer | `7` |
//! | string | `abc`, with separators as `%3A`; `"7"` and `""` in quotes |
//! | tuple | `a:b` as the whole key, `(a,b)` inside one; `(a,)` is `a` |
//! | sequence | `[a,b]`, sorted if it is a hash set |
//! | struct, map | `#(a=1,b=2)`, sorted if it is a map |
//! | enum | `@Name`, `@Name(a)` |
//! | the rest | `#none`, `#unit`, `#true`, `#f1.5`, `#x00ff` |

use std::fmt::Arguments;
use std::io::Write;

use serde::ser::{self, Serialize};

use super::packed::{KeyBuffer, hex, is_numeric, packed, text_of};
use crate::format::limits::{KeyError, MAX_KEY_BYTES, MAX_KEY_DEPTH};
use crate::format::views::sort_items;

/// The whole key, if it is a plain number. Nothing was written then.
type Encoded = Result<Option<u64>, KeyError>;

pub(super) struct Encoder<'a> {
    out: &'a mut KeyBuffer,
    /// Levels of nesting, also those that leave no text.
    depth: u8,
    /// The `Some`s directly around this value, which tell `Some(None)` from `None`.
    somes: u8,
    is_whole_key: bool,
}

impl<'a> Encoder<'a> {
    #[inline(always)]
    pub(super) fn new(out: &'a mut KeyBuffer) -> Self {
        Self { out, depth: 0, somes: 0, is_whole_key: true }
    }

    #[inline(always)]
    fn deeper(mut self) -> Result<Self, KeyError> {
        self.depth += 1;
        if self.depth > MAX_KEY_DEPTH { Err(KeyError::TooDeep) } else { Ok(self) }
    }

    #[inline(always)]
    fn string(&mut self, text: &str) -> Encoded {
        if self.out.len() + text.len() > MAX_KEY_BYTES {
            return Err(KeyError::TooLong);
        }
        self.out.extend_from_slice_copy(text.as_bytes());
        Ok(None)
    }

    #[inline(always)]
    fn separator(&mut self, separator: u8) -> &mut Self {
        self.out.push(packed(separator));
        self
    }

    /// `#` and a word.
    fn formatted(mut self, word: Arguments<'_>) -> Encoded {
        self.separator(b'#').out.write_fmt(word).map_err(|_| KeyError::Serialize)?;
        Ok(None)
    }

    #[inline(always)]
    fn integer(mut self, number: impl itoa::Integer + TryInto<u64>) -> Encoded {
        match number.try_into() {
            Ok(number) if self.is_whole_key => Ok(Some(number)),
            _ => self.string(itoa::Buffer::new().format(number)),
        }
    }

    fn variant(mut self, name: &str) -> Result<Self, KeyError> {
        self.out.push(b'@');
        self.string(name)?;
        Ok(self)
    }

    #[inline(always)]
    fn open(self, brackets: Brackets) -> Result<Parts<'a>, KeyError> {
        let mut encoder = self.deeper()?;
        brackets.open().bytes().for_each(|opening| _ = encoder.separator(opening));
        Ok(Parts { encoder, brackets, is_empty: true, number: None, unsorted: None })
    }

    fn open_sorted(self, brackets: Brackets) -> Result<Parts<'a>, KeyError> {
        Ok(Parts { unsorted: Some(Vec::new()), ..self.open(brackets)? })
    }
}

macro_rules! integers {
    ($($method:ident: $type:ty),*) => {$(
        #[inline(always)]
        fn $method(self, number: $type) -> Encoded {
            self.integer(number)
        }
    )*};
}

impl<'a> ser::Serializer for Encoder<'a> {
    type Ok = Option<u64>;
    type Error = KeyError;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    integers!(serialize_i128: i128, serialize_u128: u128);

    #[inline(always)]
    fn serialize_bool(mut self, value: bool) -> Encoded {
        self.separator(b'#').string(if value { "true" } else { "false" })
    }

    fn serialize_f32(self, number: f32) -> Encoded {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Encoded {
        self.formatted(format_args!("f{number:?}"))
    }

    fn serialize_char(self, value: char) -> Encoded {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_str(mut self, text: &str) -> Encoded {
        if !text.starts_with('@') && !is_numeric(text.as_bytes()) {
            return self.string(text);
        }
        // Bare, it would read as a number, a variant or nothing.
        self.separator(b'"').string(text)?;
        self.separator(b'"');
        Ok(None)
    }

    fn serialize_bytes(mut self, bytes: &[u8]) -> Encoded {
        if bytes.len() > MAX_KEY_BYTES / 2 {
            return Err(KeyError::TooLong);
        }
        self.separator(b'#').string("x")?;
        self.out.extend(bytes.iter().copied().flat_map(hex));
        Ok(None)
    }

    #[inline(always)]
    fn serialize_none(mut self) -> Encoded {
        match self.somes {
            0 => self.separator(b'#').string("none"),
            somes => self.formatted(format_args!("none{somes}")),
        }
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Encoded {
        self.somes += 1;
        value.serialize(self.deeper()?)
    }

    fn serialize_unit(mut self) -> Encoded {
        self.separator(b'#').string("unit")
    }

    fn serialize_unit_struct(self, name: &'static str) -> Encoded {
        self.variant(name).map(|_| None)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, name: &'static str) -> Encoded {
        self.variant(name).map(|_| None)
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Encoded {
        value.serialize(self.deeper()?)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        value: &T,
    ) -> Encoded {
        let mut parts = self.variant(name)?.open(Brackets::Round)?;
        parts.element(value)?;
        parts.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'a>, KeyError> {
        self.open(Brackets::Square)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Encoded {
        // Serde calls a hash set a sequence, though equal sets differ in order. Unsorted, an
        // eviction would miss the entry.
        let collection = std::any::type_name::<I>().split('<').next().unwrap_or_default();
        let mut parts = if collection.ends_with("HashSet") {
            self.open_sorted(Brackets::Square)?
        } else {
            self.open(Brackets::Square)?
        };
        items.into_iter().try_for_each(|item| parts.element(&item))?;
        parts.close()
    }

    #[inline(always)]
    fn serialize_tuple(self, len: usize) -> Result<Parts<'a>, KeyError> {
        let brackets = match len {
            1 => Brackets::Transparent,
            2.. if self.is_whole_key => Brackets::Colons,
            _ => Brackets::Round,
        };
        self.open(brackets)
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> Result<Parts<'a>, KeyError> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> Result<Parts<'a>, KeyError> {
        self.variant(name)?.open(Brackets::Round)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<'a>, KeyError> {
        self.open_sorted(Brackets::Named)
    }

    #[inline(always)]
    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Parts<'a>, KeyError> {
        self.open(Brackets::Named)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> Result<Parts<'a>, KeyError> {
        self.variant(name)?.open(Brackets::Named)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Brackets {
    Transparent,
    Colons,
    Round,
    Square,
    Named,
}

impl Brackets {
    #[inline(always)]
    fn open(self) -> &'static str {
        match self {
            Self::Transparent | Self::Colons => "",
            Self::Round => "(",
            Self::Square => "[",
            Self::Named => "#(",
        }
    }

    #[inline(always)]
    fn close(self) -> Option<u8> {
        match self {
            Self::Transparent | Self::Colons => None,
            Self::Round | Self::Named => Some(b')'),
            Self::Square => Some(b']'),
        }
    }
}

/// An open tuple, sequence, struct or map.
pub(super) struct Parts<'a> {
    encoder: Encoder<'a>,
    brackets: Brackets,
    is_empty: bool,
    number: Option<u64>,
    /// Where each part starts, if they must be sorted.
    unsorted: Option<Vec<usize>>,
}

impl Parts<'_> {
    #[inline(always)]
    fn separate(&mut self) -> Result<(), KeyError> {
        let out = &mut *self.encoder.out;
        if !std::mem::take(&mut self.is_empty) {
            out.push(if self.brackets == Brackets::Colons { packed(b':') } else { packed(b',') });
        }
        if let Some(starts) = &mut self.unsorted {
            starts.push(out.len());
        }
        if out.len() > MAX_KEY_BYTES { Err(KeyError::TooLong) } else { Ok(()) }
    }

    #[inline(always)]
    fn write<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), KeyError> {
        let outer = &mut self.encoder;
        let is_transparent = self.brackets == Brackets::Transparent;
        self.number = value.serialize(Encoder {
            out: outer.out,
            depth: outer.depth,
            somes: if is_transparent { outer.somes } else { 0 },
            is_whole_key: is_transparent && outer.is_whole_key,
        })?;
        Ok(())
    }

    #[inline(always)]
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), KeyError> {
        self.separate()?;
        self.write(value)
    }

    /// Calling the encoder directly lets the compiler settle all that depends on the name.
    #[inline(always)]
    fn field(&mut self, name: &'static str) -> Result<(), KeyError> {
        self.separate()?;
        ser::Serializer::serialize_str(Encoder::new(self.encoder.out), name).map(drop)
    }

    #[inline(always)]
    fn assign<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), KeyError> {
        self.encoder.separator(b'=');
        self.write(value)
    }

    #[inline(always)]
    fn close(mut self) -> Encoded {
        if let Some(starts) = self.unsorted.filter(|starts| starts.len() > 1) {
            sort_by_text(self.encoder.out, &starts);
        }
        if let Some(closing) = self.brackets.close() {
            self.encoder.separator(closing);
        }
        Ok(self.number)
    }
}

/// The order of a map's items is part of the stored format.
fn sort_by_text(packed_key: &mut [u8], starts: &[usize]) {
    sort_items(packed_key, starts, &[packed(b',')], |item| {
        let mut text = KeyBuffer::new();
        text_of(item, &mut text);
        text.to_vec()
    });
}

macro_rules! compound {
    ($($trait:ident { $($method:ident($($name:ident)?) => $write:ident),* })*) => {$(
        impl ser::$trait for Parts<'_> {
            type Ok = Option<u64>;
            type Error = KeyError;

            $(#[inline(always)]
            fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($name: &'static str,)?
                value: &T,
            ) -> Result<(), KeyError> {
                $(self.field($name)?;)?
                self.$write(value)
            })*

            #[inline(always)]
            fn end(self) -> Encoded {
                self.close()
            }
        }
    )*};
}

compound! {
    SerializeSeq { serialize_element() => element }
    SerializeTuple { serialize_element() => element }
    SerializeTupleStruct { serialize_field() => element }
    SerializeTupleVariant { serialize_field() => element }
    SerializeMap { serialize_key() => element, serialize_value() => assign }
    SerializeStruct { serialize_field(name) => assign }
    SerializeStructVariant { serialize_field(name) => assign }
}
