//! What is cached and how it is stored, as plain data: keys, values, records and invalidations.

mod codec;
mod entry;
mod envelope;
mod expiry;
mod explanation;
mod feed_tag;
mod footprint;
mod function_name;
mod inspect;
mod key;
mod keyspace;
mod label;
mod limits;
mod loader;
mod prefix;
mod shape;
mod value;
mod views;

pub use self::codec::Codec;
pub(crate) use self::entry::{Basis, Entry};
#[cfg(fuzzing)]
pub use self::envelope::parse_envelope;
pub(crate) use self::envelope::{Deadline, Envelope, Payload, record_prefix};
pub(crate) use self::expiry::{Expiry, GroupTerm, Lifetimes};
pub use self::explanation::{EntryState, Explanation, LeaseInfo, RecordInfo, Tier, VoidedBy};
pub use self::feed_tag::FeedTag;
pub(crate) use self::function_name::FunctionName;
pub(crate) use self::key::{Field, Fingerprint, Key, KeyForms, KeyRef, Lookalikes, hides_nothing};
pub use self::key::{Hashed, KeyBuffer, MalformedKey, StoredKey};
pub(crate) use self::keyspace::{CacheKeys, Invalidation, Keyspace, StampName};
pub(crate) use self::label::{Label, LabelKind};
pub use self::label::{Labels, NO_LABELS};
pub use self::limits::{KeyError, ValueError};
pub(crate) use self::limits::{MAX_BATCH_LABELS, MAX_LABELS};
pub use self::loader::Sharing;
pub(crate) use self::loader::{Loader, Origin};
pub use self::prefix::{Prefix, Target};
pub use self::value::Shape;
pub(crate) use self::value::{Encoding, Value, ValueType, typed};
pub use self::views::Views;
pub(crate) use self::views::{EqualFn, ONE_TYPE};
