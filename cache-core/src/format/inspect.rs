//! Walks a value through its `Serialize` impl without writing anything.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;
use serde::ser::{self, Serialize};

use super::footprint::{Footprint, is_set};
use super::limits::{MAX_VALUE_BYTES, MAX_VALUE_DEPTH, ValueError};

type Walked = Result<(), ValueError>;

/// What the tag of an enum is taken to occupy, with its padding.
const TAG: usize = 4;

/// Estimates the bytes that `value` holds in memory.
pub(super) fn weigh<T: Serialize>(value: &T) -> Result<usize, ValueError> {
    let mut walker = Walker::<false>::default();
    match value.serialize(&mut walker) {
        // The process can hold a value that cannot be serialized.
        Ok(()) | Err(ValueError::Encode) => Ok(walker.footprint.total::<T>()),
        Err(over_a_limit) => Err(over_a_limit),
    }
}

/// Whether there is a `Result::Err` anywhere in `value`.
pub(super) fn holds_error<T: Serialize>(value: &T) -> bool {
    let mut walker = Walker::<false>::default();
    let _ = value.serialize(&mut walker);
    walker.holds_error
}

pub(super) fn survey<T: Serialize>(value: &T) -> Result<Survey, ValueError> {
    let mut walker = Walker::<true>::default();
    value.serialize(&mut walker)?;
    Ok(walker.survey)
}

/// A hash of what `value` serializes, in which only the order within maps and sets does not count.
pub(super) fn digest<T: Serialize>(value: &T) -> Option<u64> {
    let mut walker = Walker::<true> { open: Some(Vec::new()), ..Walker::default() };
    value.serialize(&mut walker).ok().map(|()| walker.survey.digest)
}

/// What a value serializes, to tell whether a codec gives it back unchanged, and if not, why.
#[derive(Default)]
pub(super) struct Survey {
    /// The order of parts does not count, because hash maps and sets come back in another.
    pub(super) digest: u64,
    pub(super) has_none_in_some: bool,
    pub(super) has_unit_in_some: bool,
    pub(super) has_non_finite: bool,
}

#[derive(Default)]
struct Walker<const DIGESTS: bool> {
    footprint: Footprint,
    /// The least that any codec needs for what was walked.
    encoded_bytes: usize,
    depth: usize,
    /// Whether nothing has been written since a `Some` began.
    is_in_some: bool,
    holds_error: bool,
    /// For [`digest`], how each compound that is open takes its next part.
    open: Option<Vec<Place>>,
    survey: Survey,
}

#[derive(Clone, Copy)]
enum Place {
    /// With the number of parts so far.
    List(u64),
    Set,
    /// With the digest of the key, once that has been walked.
    Map(Option<u64>),
}

#[derive(Hash)]
enum Part {
    Integer,
    Float,
    Text,
    Null,
    Some,
    Variant,
    Compound,
}

impl<const DIGESTS: bool> Walker<DIGESTS> {
    #[inline]
    fn note(&mut self, part: Part, content: impl Hash, encoded_bytes: usize) -> Walked {
        if DIGESTS {
            self.encoded_bytes += encoded_bytes;
            if self.encoded_bytes > MAX_VALUE_BYTES {
                return Err(ValueError::TooLarge { limit: MAX_VALUE_BYTES });
            }
            self.is_in_some = matches!(part, Part::Some);
            let hash = FixedState::default().hash_one((part, self.depth as u8, content));
            self.survey.digest = self.survey.digest.wrapping_add(hash);
        }
        Ok(())
    }

    #[inline]
    fn open(&mut self, part: Part, variant: &str) -> Result<&mut Self, ValueError> {
        self.note(part, variant, 0)?;
        self.depth += 1;
        self.open.iter_mut().filter(|_| DIGESTS).for_each(|open| open.push(Place::List(0)));
        if self.depth > MAX_VALUE_DEPTH { Err(ValueError::TooDeep) } else { Ok(self) }
    }

    #[inline]
    fn float(&mut self, number: f64, bytes: usize) -> Walked {
        self.footprint.add_scalar(bytes);
        self.survey.has_non_finite |= !number.is_finite();
        self.note(Part::Float, (!number.is_nan()).then_some(number.to_bits()), 1)
    }

    fn null(&mut self) -> Walked {
        self.note(Part::Null, (), 0)
    }

    #[inline]
    fn close(&mut self) -> Walked {
        self.depth -= 1;
        self.open.iter_mut().filter(|_| DIGESTS).for_each(|open| _ = open.pop());
        Ok(())
    }

    #[inline]
    fn place(&mut self) -> Option<&mut Place> {
        self.open.as_mut().filter(|_| DIGESTS)?.last_mut()
    }

    /// Ties what was digested since `before` to its place.
    fn end_part(&mut self, before: u64, name: &str) {
        let (part, hasher) = (self.survey.digest.wrapping_sub(before), FixedState::default());
        self.survey.digest = before.wrapping_add(match self.place() {
            None => part,
            Some(Place::List(index)) => {
                *index += 1;
                hasher.hash_one((index, name, part))
            }
            Some(Place::Set) => hasher.hash_one(part),
            Some(Place::Map(key)) => match key.take() {
                Some(key) => hasher.hash_one((key, part)),
                None => *key.insert(part),
            },
        });
    }
}

macro_rules! integers {
    ($($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Walked {
            self.footprint.add_scalar(size_of::<$type>());
            self.note(Part::Integer, number as i128, 1)
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($type:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $(_: $type),*) -> Result<Self, ValueError> {
            self.footprint.add_typed(0);
            self.open(Part::Compound, "")
        }
    )*};
}

macro_rules! variants {
    ($($method:ident),*) => {$(
        fn $method(self, _: &str, _: u32, name: &str, _: usize) -> Result<Self, ValueError> {
            self.footprint.add_typed(TAG);
            self.open(Part::Variant, name)
        }
    )*};
}

impl<const DIGESTS: bool> ser::Serializer for &mut Walker<DIGESTS> {
    type Ok = ();
    type Error = ValueError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    integers!(serialize_i128: i128, serialize_u128: u128, serialize_bool: bool);
    integers!(serialize_char: char);
    variants!(serialize_tuple_variant, serialize_struct_variant);
    compounds! {
        serialize_tuple(usize);
        serialize_tuple_struct(&str, usize);
        serialize_struct(&str, usize);
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self, ValueError> {
        self.footprint.open_list(len);
        self.open(Part::Compound, "")
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Self, ValueError> {
        self.footprint.open_table(len);
        self.open(Part::Compound, "")?
            .place()
            .into_iter()
            .for_each(|place| *place = Place::Map(None));
        Ok(self)
    }

    #[inline]
    fn collect_seq<C: IntoIterator<Item: Serialize>>(self, collection: C) -> Walked {
        let mut elements = collection.into_iter();
        let len = elements.size_hint().1;
        let mut list = if !DIGESTS && is_set::<C>() {
            self.serialize_map(len)
        } else {
            self.serialize_seq(len)
        }?;
        list.place().filter(|_| is_set::<C>()).into_iter().for_each(|place| *place = Place::Set);
        elements
            .try_for_each(|element| ser::SerializeSeq::serialize_element(&mut list, &element))?;
        list.close()
    }

    fn serialize_f32(self, number: f32) -> Walked {
        self.float(number.into(), size_of::<f32>())
    }

    fn serialize_f64(self, number: f64) -> Walked {
        self.float(number, size_of::<f64>())
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Walked {
        self.serialize_bytes(text.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> Walked {
        self.footprint.add_text(bytes.len());
        self.note(Part::Text, bytes, bytes.len())
    }

    fn serialize_none(self) -> Walked {
        self.footprint.add_typed(size_of::<String>());
        self.survey.has_none_in_some |= self.is_in_some;
        self.null()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Walked {
        self.footprint.add_typed(TAG);
        self.note(Part::Some, (), 0)?;
        value.serialize(self)
    }

    fn serialize_unit(self) -> Walked {
        self.survey.has_unit_in_some |= self.is_in_some;
        self.null()
    }

    fn serialize_unit_struct(self, _: &str) -> Walked {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> Walked {
        self.footprint.add_typed(TAG);
        self.note(Part::Variant, name, 1)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Walked {
        self.footprint.add_typed(0);
        // Codecs write nothing for a newtype.
        let is_in_some = self.is_in_some;
        self.open(Part::Compound, "")?.is_in_some = is_in_some;
        value.serialize(&mut *self)?;
        self.close()
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        enum_name: &str,
        _: u32,
        name: &str,
        value: &T,
    ) -> Walked {
        self.footprint.add_typed(TAG);
        self.holds_error |= (enum_name, name) == ("Result", "Err");
        value.serialize(self.open(Part::Variant, name)?)?;
        self.close()
    }
}

macro_rules! compound {
    ($($trait:ident $end:ident { $($method:ident($($name:ident)?)),* })*) => {$(
        impl<const DIGESTS: bool> ser::$trait for &mut Walker<DIGESTS> {
            type Ok = ();
            type Error = ValueError;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Walked {
                let (outer, before) = (self.footprint.begin_part(), self.survey.digest);
                value.serialize(&mut **self)?;
                if !DIGESTS {
                    self.footprint.$end(outer, value);
                } else if self.open.is_some() {
                    self.end_part(before, [$($name,)? ""][0]);
                }
                Ok(())
            })*

            #[inline]
            fn end(self) -> Walked {
                self.close()
            }
        }
    )*};
}

compound! {
    SerializeSeq end_element { serialize_element() }
    SerializeTuple end_field { serialize_element() }
    SerializeTupleStruct end_field { serialize_field() }
    SerializeTupleVariant end_field { serialize_field() }
    SerializeMap end_element { serialize_key(), serialize_value() }
    SerializeStruct end_field { serialize_field(name) }
    SerializeStructVariant end_field { serialize_field(name) }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use serde_json::json;

    use super::digest;

    #[test]
    fn a_digest_ignores_only_the_order_of_maps_and_sets() {
        let nested = || {
            HashMap::<_, _>::from_iter(
                (0..20).map(|key| (key, (key, HashSet::<_>::from_iter(0..key)))),
            )
        };
        assert_eq!(digest(&nested()), digest(&nested()));
        assert_ne!(digest(&json!({ "from": 1, "to": 2 })), digest(&json!({ "from": 2, "to": 1 })));
        assert_ne!(digest(&vec![1, 2]), digest(&vec![2, 1]));
        assert_ne!(digest(&(1..2)), digest(&std::ops::Range { start: 2, end: 1 }));
    }
}
