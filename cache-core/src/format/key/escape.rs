//! Percent-encodes the bytes that would otherwise give a key's text another structure.

use smallvec::SmallVec;

use crate::format::limits::{KeyError, MAX_KEY_BYTES, WHOLE_KEY_BYTES};

/// Stack space to encode a key in, so that a hit allocates nothing.
pub type KeyBuffer = SmallVec<u8, WHOLE_KEY_BYTES>;

/// What each byte becomes: up to three bytes, and then how many.
static FORMS: [[u8; 4]; 256] = {
    let (mut forms, mut at) = ([[0; 4]; 256], 0);
    while at < forms.len() {
        let (byte, [high, low]) = (at as u8, hex(at as u8));
        forms[at] = if is_reserved(byte) { [b'%', high, low, 3] } else { [byte, 0, 0, 1] };
        at += 1;
    }
    forms
};

/// Written without branches, so that a search for it is vectorized.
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

#[inline(always)]
fn has_reserved(bytes: &[u8]) -> bool {
    let is_in = |chunk: &[u8; 16]| chunk.iter().fold(false, |has, &byte| has | is_reserved(byte));
    // Whole chunks are checked at once. The last overlaps the one before, or is two halves that do.
    match (bytes.last_chunk(), bytes.first_chunk().zip(bytes.last_chunk())) {
        (Some(last), _) => is_in(last) || bytes.as_chunks().0.iter().any(is_in),
        (None, Some((first, last))) => {
            let [low, high] = [first, last].map(|half| u128::from(u64::from_ne_bytes(*half)));
            is_in(&(low | high << 64).to_ne_bytes())
        }
        (None, None) => bytes.iter().any(|&byte| FORMS[usize::from(byte)][3] > 1),
    }
}

pub(super) fn escape(out: &mut KeyBuffer, text: &str) -> Result<(), KeyError> {
    if out.len() + text.len() > MAX_KEY_BYTES {
        return Err(KeyError::TooLong);
    }
    if has_reserved(text.as_bytes()) {
        escape_each(out, text.as_bytes());
    } else {
        out.extend_from_slice_copy(text.as_bytes());
    }
    Ok(())
}

/// No branch depends on the text, because the spaces in a query or a phrase cannot be predicted.
#[inline(never)]
fn escape_each(out: &mut KeyBuffer, bytes: &[u8]) {
    let mut escaped = [0; 256 + 4];
    for chunk in bytes.chunks(usize::from(u8::MAX) / 3) {
        let mut len = 0u8;
        for &byte in chunk {
            let form = &FORMS[usize::from(byte)];
            escaped[len.into()..][..4].copy_from_slice(form);
            len += form[3];
        }
        out.extend_from_slice_copy(&escaped[..len.into()]);
    }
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
            text in "[a-zé]{0,40}(?s:.)?[a-z]{0,40}|[ -\x7f]{0,300}|[ :]{80,200}",
        ) {
            let expected = text.chars().map(|c| match c {
                _ if c <= ' ' || "\"#%(),:=[]{}\x7f".contains(c) => format!("%{:02X}", c as u8),
                _ => c.into(),
            });
            let mut out = KeyBuffer::new();
            escape(&mut out, &text).unwrap();
            prop_assert_eq!(str::from_utf8(&out).unwrap(), expected.collect::<String>());
        }
    }
}
