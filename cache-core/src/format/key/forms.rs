//! The form of a key: how many parts it has, and whether each is a number, a text or neither.

use std::ops::{BitAnd, BitOr};

use super::packed::{is_numeric, packed};
use super::text::{KeyRef, split_field};
use crate::format::limits::WHOLE_KEY_BYTES;

/// The forms with up to three parts each have a bit of their own.
const EXACT_BITS: u64 = 3 + 9 + 27;

/// A set of forms. Those with more than three parts share bits, so some seem alike that are not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct KeyForms(pub(crate) u64);

impl KeyForms {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self(u64::MAX);

    /// One form, or several if a part is `None` and so could stand for anything.
    #[inline]
    pub(crate) fn of(key: KeyRef<'_>) -> Self {
        match key {
            KeyRef::Number(_) => Self(1),
            KeyRef::Text(text) => Self::of_text(split_field(text).1),
        }
    }

    fn of_text(text: &[u8]) -> Self {
        if text.len() > WHOLE_KEY_BYTES {
            return Self::ALL;
        }
        let (mut parts, mut number, mut is_open) = (0, 0u64, false);
        for part in text.split(|&byte| byte == const { packed(b':') }) {
            let class = match part {
                [first, ..] if b"#@([".map(packed).contains(first) => 3,
                _ if is_numeric(part) => 1,
                _ => 2,
            };
            (parts, number) = (parts + 1, number.wrapping_mul(3).wrapping_add(class));
            is_open |= part.starts_with(&b"#none".map(packed));
        }
        Self(match (is_open, parts) {
            (false, ..=3) => 1 << (number - 1),
            (false, _) => 1 << (EXACT_BITS + number % (64 - EXACT_BITS)),
            (true, 1) => 0b111,
            (true, 2) => 0x1ff << 3,
            (true, 3) => 0x7ff_ffff << 12,
            (true, _) => u64::MAX << EXACT_BITS,
        })
    }
}

impl BitAnd for KeyForms {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for KeyForms {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Key;

    fn forms(key: impl serde::Serialize) -> KeyForms {
        KeyForms::of(Key::encode(&key).unwrap().borrowed())
    }

    #[test]
    fn keys_share_a_form_if_their_parts_are_alike() {
        let groups = [
            [forms(7), forms(-7), forms(Some(8))],
            [forms("7"), forms("a:b"), forms("")],
            [forms(()), forms(vec![1]), forms(true)],
            [forms((7, "en")), forms((-1, "7")), forms((7, None::<&str>))],
            [forms((7, 7, "en")), forms((1, 2, "")), forms((None::<u8>, 1, "a"))],
            [forms((7, 7, 7, 7)), forms((1, 2, 3, 4)), forms((1, 2, 3, None::<u8>))],
        ];
        for (at, group) in groups.iter().enumerate() {
            for (other_at, other) in groups.iter().enumerate() {
                for form in other {
                    assert_eq!(group[0] & *form != KeyForms::NONE, at == other_at);
                }
            }
        }
        assert_eq!(forms((7, "en")) & forms(("en", 7)), KeyForms::NONE);
    }
}
