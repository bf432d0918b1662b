//! Canonical keys: equal arguments give equal keys in every process, and others never do.

mod encoder;
mod escape;
mod fingerprint;
mod forms;
mod hashed;
mod lookalikes;
mod stored;
#[cfg(test)]
mod tests;
mod text;

pub use self::escape::KeyBuffer;
pub(crate) use self::fingerprint::{Fingerprint, hides_nothing};
pub(crate) use self::forms::KeyForms;
pub use self::hashed::Hashed;
pub(crate) use self::lookalikes::Lookalikes;
pub use self::stored::{MalformedKey, StoredKey};
pub(super) use self::text::shorten;
pub(crate) use self::text::{Field, Key, KeyRef};
