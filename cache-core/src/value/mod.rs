//! Values with their types erased, so that the load path is compiled once.

mod codec;
mod envelope;
mod inspect;
mod shape;

use std::any::{Any, TypeId, type_name};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::codec::Codec;
pub(crate) use self::envelope::{Envelope, Payload, Recorded, version_of};
use crate::ValueError;
use crate::writer::Shape;

/// The largest encoding that is stored, before compression.
pub(crate) const MAX_BYTES: usize = 32 << 20;
/// The deepest nesting that is stored.
pub(crate) const MAX_DEPTH: usize = 128;
/// The most tags on one stored entry.
pub(crate) const MAX_LABELS: usize = 10_000;

/// A cached value of any type.
pub(crate) type Value = Arc<dyn Any + Send + Sync>;

/// What the load path needs to know about a value type.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ValueType {
    pub(crate) id: TypeId,
    /// Estimates the memory that a value holds.
    pub(crate) weigh: fn(&Value) -> Result<usize, ValueError>,
    /// Absent if values stay in the process.
    pub(crate) wire: Option<Wire>,
}

/// How a value type travels to the store and back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wire {
    outline: fn() -> String,
    /// Encodes a value, having checked that it decodes to the same.
    pub(crate) encode: fn(&Value, Codec) -> Result<Vec<u8>, ValueError>,
    pub(crate) decode: fn(&[u8], Codec) -> Result<Value, ValueError>,
}

impl ValueType {
    pub(crate) fn opaque<T: 'static>() -> Self {
        Self { id: TypeId::of::<T>(), weigh: |_| Ok(size_of::<T>()), wire: None }
    }

    pub(crate) fn measurable<T: Serialize + 'static>() -> Self {
        Self { weigh: |value| inspect::weigh(typed::<T>(value)), ..Self::opaque::<T>() }
    }

    pub(crate) fn measured_by_target<W: std::ops::Deref<Target: Serialize + Sized> + 'static>()
    -> Self {
        Self { weigh: |value| inspect::weigh(&**typed::<W>(value)), ..Self::opaque::<W>() }
    }

    pub(crate) fn portable<T: Serialize + DeserializeOwned + Send + Sync + 'static>() -> Self {
        let wire = Wire {
            outline: || format!("{}\n{}", type_name::<T>(), shape::outline::<T>()),
            encode: |value, codec| encode_checked(typed::<T>(value), codec),
            decode: |bytes, codec| Ok(Arc::new(codec.decode::<T>(bytes)?)),
        };
        Self { wire: Some(wire), ..Self::measurable::<T>() }
    }
}

impl Wire {
    pub(crate) fn shape(&self, version: u32, codec: Codec) -> Shape {
        let text = format!("{} {version} {codec:?} {}", envelope::FORMAT, (self.outline)());
        let hash = blake3::hash(text.as_bytes());
        Shape(u64::from_be_bytes(std::array::from_fn(|at| hash.as_bytes()[at])))
    }
}

/// Why a downcast cannot fail.
pub(crate) const ONE_TYPE: &str = "each store holds values of one type";

#[inline]
pub(crate) fn typed<T: 'static>(value: &Value) -> &T {
    value.downcast_ref().expect(ONE_TYPE)
}

fn encode_checked<T: Serialize + DeserializeOwned>(
    value: &T,
    codec: Codec,
) -> Result<Vec<u8>, ValueError> {
    let digest = inspect::digest(value)?;
    let bytes = codec.encode(value)?;
    if bytes.len() > MAX_BYTES {
        return Err(ValueError::TooLarge { limit: MAX_BYTES });
    }
    if inspect::digest(&codec.decode::<T>(&bytes)?)? != digest {
        return Err(ValueError::Altered);
    }
    Ok(bytes)
}

/// Parses `bytes` as a stored record, for the fuzzer.
#[cfg(fuzzing)]
pub fn parse_envelope(bytes: &[u8]) {
    if let Some(envelope) = Envelope::parse(bytes) {
        let _ = envelope.payload.unpack();
    }
}
