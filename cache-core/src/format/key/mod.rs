//! Canonical keys: equal arguments give equal keys in every process, and others never do.

mod encoder;
mod fingerprint;
mod forms;
mod hashed;
mod long;
mod lookalikes;
mod packed;
mod stored;
#[cfg(test)]
mod tests;
mod text;

pub(crate) use self::fingerprint::{Fingerprint, hides_nothing};
pub(crate) use self::forms::KeyForms;
pub use self::hashed::Hashed;
pub(super) use self::long::shorten;
pub(crate) use self::lookalikes::Lookalikes;
pub use self::packed::KeyBuffer;
pub use self::stored::{MalformedKey, StoredKey};
pub(crate) use self::text::{Field, Key, KeyRef};
