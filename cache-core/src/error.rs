use crate::writer::WriterError;

/// Why a manager could not be built, or a manual operation could not finish.
///
/// Annotated functions never return it: they run their body instead.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A cache name, prefix or setting cannot be used.
    #[error("invalid cache configuration: {0}")]
    Config(String),
    /// [`install`](crate::CacheManager::install) was called before.
    #[error("a cache manager is already installed; use `scope` to give one task another")]
    AlreadyInstalled,
    /// The key cannot be encoded.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The value cannot be stored. The entry was evicted instead.
    #[error(transparent)]
    Value(#[from] ValueError),
    /// The shared store failed. An eviction that it missed is replayed when it is back.
    #[error(transparent)]
    Writer(#[from] WriterError),
}

impl From<cache_syntax::SyntaxError> for Error {
    fn from(error: cache_syntax::SyntaxError) -> Self {
        Self::Config(error.to_string())
    }
}

/// Why a key cannot be encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// It is over the size limit.
    #[error("the key is longer than {} bytes", crate::key::MAX_BYTES)]
    TooLong,
    /// It is over the nesting limit.
    #[error("the key is nested deeper than {} levels", crate::key::MAX_DEPTH)]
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
    /// It is over the nesting limit.
    #[error("the value is nested deeper than {} levels", crate::value::MAX_DEPTH)]
    TooDeep,
    /// It has more tags than an entry can record.
    #[error("the value has more than {} tags", crate::value::MAX_LABELS)]
    TooManyTags,
    /// Its `Serialize` impl failed, or used a feature that the codec lacks.
    #[error("the value's `Serialize` impl failed, or needs something that the codec lacks")]
    Encode,
    /// Its type cannot read what it wrote.
    #[error("the value's type cannot decode its own encoding: {0}")]
    Decode(String),
    /// It would come back as another value.
    #[error("the value would come back changed, as `Some(None)` comes back as `None`")]
    Altered,
}

// A message from a user's impl may quote the data, so these drop it.
impl serde::ser::Error for KeyError {
    fn custom<T>(_message: T) -> Self {
        Self::Serialize
    }
}

impl serde::ser::Error for ValueError {
    fn custom<T>(_message: T) -> Self {
        Self::Encode
    }
}
