//! The limits on keys and values, and the errors for those that cannot be cached.

pub(super) const MAX_KEY_BYTES: usize = 1 << 20;
pub(super) const MAX_KEY_DEPTH: u8 = 64;
/// The longest key or label that is stored whole. A longer one ends in a hash.
pub(super) const WHOLE_KEY_BYTES: usize = 1024;
/// Before compression.
pub(super) const MAX_VALUE_BYTES: usize = 32 << 20;
pub(super) const MAX_VALUE_DEPTH: usize = 128;
/// The most tags and dependencies on one entry.
pub(crate) const MAX_LABELS: usize = 10_000;
/// The most dependencies on all the entries of one run of a batch, which each have them all.
pub(crate) const MAX_BATCH_LABELS: usize = 1_000_000;

/// Why a key cannot be encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// It is over the size limit.
    #[error("the key is longer than {MAX_KEY_BYTES} bytes")]
    TooLong,
    /// It is over the nesting limit.
    #[error("the key is nested deeper than {MAX_KEY_DEPTH} levels")]
    TooDeep,
    /// Its own `Serialize` impl failed.
    #[error("the key's `Serialize` impl failed")]
    Serialize,
}

/// Why a value cannot be stored. It never quotes the value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ValueError {
    /// It is over the size limit of the tier that would hold it.
    #[error("the value is larger than {limit} bytes")]
    TooLarge {
        /// The limit in bytes.
        limit: usize,
    },
    /// It is over the cache's `max_stored_bytes`.
    #[error(
        "the value is larger than `max_stored_bytes`, which is {limit}; raise that, or set `compress_above`"
    )]
    TooLargeToStore {
        /// The limit in bytes.
        limit: u64,
    },
    /// It is over the nesting limit.
    #[error("the value is nested deeper than {MAX_VALUE_DEPTH} levels")]
    TooDeep,
    /// It has more tags and dependencies than an entry can record.
    #[error(
        "the value has more than {MAX_LABELS} tags and dependencies, or its batch over {MAX_BATCH_LABELS}"
    )]
    TooManyTags,
    /// It has a [`FeedTag`](crate::feed::FeedTag) of this topic, which nothing would evict.
    #[error(
        "the value has a tag for {0:?}, and no change feed of this manager is following that; \
         check its spelling, and that the feed watches it and has been started"
    )]
    Unwatched(String),
    /// It has an `Err` in it, as in `Ok(Err(e))`.
    #[error("the value holds an `Err`, and errors are never cached")]
    HoldsError,
    /// Its own `Serialize` impl failed.
    #[error("the value's `Serialize` impl failed")]
    Encode,
    /// It uses a feature that the codec lacks.
    #[error("the codec cannot encode the value: {0}")]
    Unsupported(String),
    /// Its type cannot read what it wrote.
    #[error("the value's type cannot decode its own encoding: {0}")]
    Decode(String),
    /// The codec would turn a `Some` in it into `None`.
    #[error("the value has a null inside `Some`, as in `Some(None)`, which the codec makes `None`")]
    Altered,
    /// The codec has no way to write one of its numbers.
    #[error("the value has a NaN or an infinity, which JSON cannot hold")]
    NotFinite,
    /// It would come back as a value that serializes differently.
    #[error(
        "the value's `Deserialize` impl does not give back what its `Serialize` impl wrote; \
         if that is harmless, set `lossy`"
    )]
    Unstable,
    /// It would come back as a value that `Debug`, `PartialEq` or `Hash` tells from it.
    #[error(
        "serde does not carry all of the value, as with a skipped or masked field; \
         if that is harmless, set `lossy`"
    )]
    Lossy,
}

// A message from a user's impl may quote the data, so these drop it.
impl serde::ser::Error for KeyError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        // `Hashed` passes on the errors of the key inside it.
        let is_named = |own: &Self| own.to_string() == message.to_string();
        [Self::TooLong, Self::TooDeep].into_iter().find(is_named).unwrap_or(Self::Serialize)
    }
}

impl serde::ser::Error for ValueError {
    fn custom<T>(_message: T) -> Self {
        Self::Encode
    }
}
