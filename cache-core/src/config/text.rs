//! Settings as text. From files and the environment, any scalar may arrive as that.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use cache_syntax::{Jitter, Refresh};
use serde::de::{Deserializer, Error, Visitor};
use serde::{Serialize, Serializer};

use crate::error::Error as CacheError;
use crate::format::Codec;

type Setting<'de, T, D> = Result<Option<T>, <D as Deserializer<'de>>::Error>;

pub(super) fn duration<'de, D: Deserializer<'de>>(source: D) -> Setting<'de, Duration, D> {
    read(source, cache_syntax::parse_duration)
}

pub(super) fn parsed<'de, D, T>(source: D) -> Setting<'de, T, D>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    read(source, str::parse)
}

pub(super) fn share<'de, D: Deserializer<'de>>(source: D) -> Setting<'de, f64, D> {
    read(source, cache_syntax::parse_share)
}

pub(super) fn size<'de, D: Deserializer<'de>>(source: D) -> Setting<'de, u64, D> {
    read(source, |text| match text.parse::<bytesize::ByteSize>() {
        Ok(size) => Ok(size.as_u64()),
        Err(_) => Err(format!("{text:?} is not a size; write it like \"64 MiB\"")),
    })
}

pub(super) fn flag<'de, D: Deserializer<'de>>(source: D) -> Setting<'de, bool, D> {
    read(source, |text| match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    })
}

fn read<'de, D: Deserializer<'de>, T, E: Display>(
    source: D,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Setting<'de, T, D> {
    let text = source.deserialize_any(Scalar)?;
    // Pasted text may have no-break spaces.
    let text = text.map(|text| text.trim().replace(char::is_whitespace, " "));
    text.map(|text| parse(&text).map_err(Error::custom)).transpose()
}

/// A setting's type, which is written as it is read.
pub(super) trait Written {
    fn written(&self) -> impl Serialize;
}

macro_rules! written {
    ($($($type:ty),+ => $write:expr;)*) => {$($(
        impl Written for $type {
            fn written(&self) -> impl Serialize {
                $write(*self)
            }
        }
    )+)*};
}

written! {
    bool, u32, u64, f64 => std::convert::identity;
    Duration => cache_syntax::format_duration;
    Jitter, Refresh => |value: Self| value.to_string();
    Codec => |codec: Self| format!("{codec:?}").to_lowercase();
}

pub(super) fn write<S: Serializer>(
    setting: &Option<impl Written>,
    to: S,
) -> Result<S::Ok, S::Error> {
    setting.as_ref().map(Written::written).serialize(to)
}

struct Scalar;

macro_rules! as_text {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Self::Value, E> {
            Ok(Some(value.to_string()))
        }
    )*};
}

impl Visitor<'_> for Scalar {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, number or boolean")
    }

    as_text!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}

impl FromStr for Codec {
    type Err = CacheError;

    fn from_str(text: &str) -> Result<Self, CacheError> {
        match text.trim().to_lowercase().as_str() {
            "messagepack" | "msgpack" => Ok(Self::MessagePack),
            #[cfg(feature = "bincode")]
            "bincode" => Ok(Self::Bincode),
            #[cfg(feature = "json")]
            "json" => Ok(Self::Json),
            _ => Err(CacheError::Config(format!(
                "{text:?} is not a codec of this build; use \"messagepack\", \
                 or \"bincode\" or \"json\" with the Cargo feature of that name"
            ))),
        }
    }
}
