//! Values with their types erased, so that the engine is compiled once.

use std::any::{Any, TypeId, type_name};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::Codec;
use super::key::hides_nothing;
use super::limits::{MAX_VALUE_BYTES, ValueError};
use super::views::{ONE_TYPE, Views};
use super::{inspect, shape};

/// The first byte of a record, in stored formats 1 and 2 alike.
pub(super) const FORMAT: u8 = 1;

/// Identifies a value type and its encoding. One entry holds a record and a lease per shape.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape(pub u64);

/// A cached value of any type.
pub(crate) type Value = Arc<dyn Any + Send + Sync>;

/// What the engine needs to know about a value type.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ValueType {
    pub(crate) id: TypeId,
    pub(crate) name: &'static str,
    pub(crate) holds_error: fn(&Value) -> bool,
    /// Estimates the memory that a value holds.
    pub(crate) weigh: fn(&Value) -> Result<usize, ValueError>,
    /// A hash of what a value serializes, if it does.
    digest: fn(&Value) -> Option<u64>,
    /// Absent if values stay in the process.
    pub(crate) encoding: Option<Encoding>,
}

/// How a value type travels to the store and back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Encoding {
    outline: fn() -> String,
    /// Encodes a value, having checked that it decodes. Given views, it must decode to the same.
    pub(crate) encode: fn(&Value, Codec, Option<&Views>) -> Encoded,
    pub(crate) decode: fn(&[u8], Codec) -> Result<Value, ValueError>,
}

type Encoded = Result<Vec<u8>, ValueError>;

impl ValueType {
    pub(crate) fn opaque<T: 'static>() -> Self {
        Self {
            id: TypeId::of::<T>(),
            name: type_name::<T>(),
            holds_error: |_| false,
            weigh: |_| Ok(size_of::<T>()),
            digest: |_| None,
            encoding: None,
        }
    }

    pub(crate) fn opaque_result<T: 'static, E: 'static>() -> Self {
        let holds_error = |value: &Value| typed::<Result<T, E>>(value).is_err();
        Self { holds_error, ..Self::opaque::<Result<T, E>>() }
    }

    pub(crate) fn measurable<T: Serialize + 'static>() -> Self {
        Self {
            holds_error: |value| inspect::holds_error(typed::<T>(value)),
            weigh: |value| inspect::weigh(typed::<T>(value)),
            digest: |value| inspect::digest(typed::<T>(value)),
            ..Self::opaque::<T>()
        }
    }

    pub(crate) fn measured_by_target<W: std::ops::Deref<Target: Serialize + Sized> + 'static>()
    -> Self {
        Self {
            holds_error: |value| inspect::holds_error(&**typed::<W>(value)),
            weigh: |value| inspect::weigh(&**typed::<W>(value)),
            digest: |value| inspect::digest(&**typed::<W>(value)),
            ..Self::opaque::<W>()
        }
    }

    pub(crate) fn portable<T: Serialize + DeserializeOwned + Send + Sync + 'static>() -> Self {
        let encoding = Encoding {
            outline: || format!("{}\n{}", type_name::<T>(), shape::outline::<T>()),
            encode: |value, codec, views| encode_checked(typed::<T>(value), codec, views),
            decode: |bytes, codec| Ok(Arc::new(codec.decode::<T>(bytes)?)),
        };
        Self { encoding: Some(encoding), ..Self::measurable::<T>() }
    }

    /// Whether two answers differ, or `None` if their type gives no way to tell.
    pub(crate) fn differ(
        &self,
        new: Option<&Value>,
        old: Option<&Value>,
        views: &Views,
    ) -> Option<bool> {
        let Some((new, old)) = new.zip(old) else { return Some(new.is_some() != old.is_some()) };
        let by_serde = (self.digest)(new).zip((self.digest)(old)).map(|(new, old)| new != old);
        by_serde.max(views.has_any().then(|| views.tell_apart(&**new, &**old)))
    }
}

/// A value type's path, with the names and types of its parts.
pub(crate) struct Outline(String);

impl Encoding {
    pub(crate) fn outline(&self) -> Outline {
        Outline((self.outline)())
    }
}

impl Outline {
    pub(crate) fn shape(&self, version: u32, codec: Codec) -> Shape {
        let text = format!("{FORMAT} {version} {codec:?} {}", self.0);
        let hash = blake3::hash(text.as_bytes());
        Shape(u64::from_be_bytes(std::array::from_fn(|at| hash.as_bytes()[at])))
    }
}

#[inline]
pub(crate) fn typed<T: 'static>(value: &Value) -> &T {
    value.downcast_ref().expect(ONE_TYPE)
}

fn encode_checked<T: Serialize + DeserializeOwned + 'static>(
    value: &T,
    codec: Codec,
    views: Option<&Views>,
) -> Encoded {
    let survey = inspect::survey(value)?;
    let bytes = codec.encode(value)?;
    if bytes.len() > MAX_VALUE_BYTES {
        return Err(ValueError::TooLarge { limit: MAX_VALUE_BYTES });
    }
    let blame = |otherwise| codec.cannot_hold(&survey).unwrap_or(otherwise);
    let copy = codec.decode::<T>(&bytes).map_err(blame)?;
    // Printing a large text or buffer takes longer than all the rest, and would show no more than serde.
    match views
        .map(|views| Views { debug: views.debug.filter(|_| !hides_nothing::<T>()), ..*views })
    {
        Some(_) if inspect::survey(&copy)?.digest != survey.digest => {
            Err(blame(ValueError::Unstable))
        }
        Some(views) if views.tell_apart(value, &copy) => Err(ValueError::Lossy),
        _ => Ok(bytes),
    }
}
