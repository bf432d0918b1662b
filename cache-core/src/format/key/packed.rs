//! A key as the process holds it, and the way between that and its text.
//!
//! In a key's text, the separators inside a string are percent-encoded, which is slow. In a packed
//! key, strings stand as they are, and each separator is a byte that UTF-8 never uses. The two forms
//! map one to one, so only a call that goes to the store pays for the text.

use smallvec::SmallVec;

use crate::format::limits::WHOLE_KEY_BYTES;

/// Stack space to encode a key in, so that a hit allocates nothing.
pub type KeyBuffer = SmallVec<u8, WHOLE_KEY_BYTES>;

/// In a packed key, these are the bytes from [`FIRST_SEPARATOR`] on.
const SEPARATORS: &[u8] = b"\"#(),:=[]";
const FIRST_SEPARATOR: u8 = 0xf5;
/// Another byte that is not in UTF-8, and that the encoder never writes.
pub(super) const UNUSED: u8 = 0xff;

/// The text of each packed byte: up to three bytes, and then how many.
static TEXTS: [[u8; 4]; 256] = {
    let (mut texts, mut at) = ([[0; 4]; 256], 0);
    while at < texts.len() {
        let (byte, [high, low]) = (at as u8, hex(at as u8));
        texts[at] = match byte.wrapping_sub(FIRST_SEPARATOR) as usize {
            index if index < SEPARATORS.len() => [SEPARATORS[index], 0, 0, 1],
            _ if is_reserved(byte) => [b'%', high, low, 3],
            _ => [byte, 0, 0, 1],
        };
        at += 1;
    }
    texts
};

/// Packs a byte of text that is no part of an escape.
pub(super) const fn packed(byte: u8) -> u8 {
    let mut index = 0;
    while index < SEPARATORS.len() {
        if SEPARATORS[index] == byte {
            return FIRST_SEPARATOR + index as u8;
        }
        index += 1;
    }
    byte
}

/// Whether a string's byte is percent-encoded in the text. It has no branch, so that a loop over it is vectorized.
#[inline(always)]
pub(super) const fn is_reserved(byte: u8) -> bool {
    let (mut is_reserved, mut separators) = (byte <= b' ', b"\"#%(),:=[]{}\x7f".as_slice());
    while let [separator, rest @ ..] = separators {
        (is_reserved, separators) = (is_reserved | (byte == *separator), rest);
    }
    is_reserved
}

/// Whether it has nothing but digits, after any minus sign. A string like that is quoted.
#[inline(always)]
pub(super) fn is_numeric(text: &[u8]) -> bool {
    text.strip_prefix(b"-").unwrap_or(text).iter().all(u8::is_ascii_digit)
}

pub(super) fn text_len(packed: &[u8]) -> usize {
    let count = |chunk: &[u8]| chunk.iter().fold(0, |count, &b| count + u8::from(is_reserved(b)));
    // A count that fits in a byte is vectorized best.
    packed.len() + 2 * packed.chunks(240).map(|chunk| usize::from(count(chunk))).sum::<usize>()
}

/// No branch depends on the key, because the spaces in a query or a phrase cannot be predicted.
pub(super) fn text_of(packed: &[u8], out: &mut KeyBuffer) {
    let mut text = [0; 256 + 4];
    for chunk in packed.chunks(usize::from(u8::MAX) / 3) {
        let mut len = 0u8;
        for &byte in chunk {
            let piece = &TEXTS[usize::from(byte)];
            text[len.into()..][..4].copy_from_slice(piece);
            len += piece[3];
        }
        out.extend_from_slice_copy(&text[..len.into()]);
    }
}

/// The reverse of [`text_of`].
pub(super) fn pack(mut text: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let Some((byte, rest)) = split_escape(text) else {
            return text.split_off_first().copied().map(packed);
        };
        text = rest;
        Some(byte)
    })
}

/// The reserved byte whose escape starts the text, and the rest.
pub(super) fn split_escape(text: &[u8]) -> Option<(u8, &[u8])> {
    let [b'%', high, low, rest @ ..] = text else { return None };
    let byte = u8::from_str_radix(str::from_utf8(&[*high, *low]).ok()?, 16).ok()?;
    (is_reserved(byte) && hex(byte) == [*high, *low]).then_some((byte, rest))
}

pub(super) const fn hex(byte: u8) -> [u8; 2] {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    [DIGITS[byte as usize >> 4], DIGITS[byte as usize & 15]]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn exactly_the_reserved_bytes_are_escaped(
            string in "[a-zé]{0,40}(?s:.)?[a-z]{0,40}|[ -\x7f]{0,300}|[ :]{80,600}",
        ) {
            let expected = string.chars().map(|c| match c {
                _ if c <= ' ' || "\"#%(),:=[]{}\x7f".contains(c) => format!("%{:02X}", c as u8),
                _ => c.into(),
            });
            let mut text = KeyBuffer::new();
            text_of(string.as_bytes(), &mut text);
            prop_assert_eq!(str::from_utf8(&text).unwrap(), expected.collect::<String>());
            prop_assert_eq!(text_len(string.as_bytes()), text.len());
            prop_assert_eq!(Vec::from_iter(pack(&text)), string.into_bytes());
        }
    }
}
