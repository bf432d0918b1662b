//! A key that is known only by its stored text, as a person types it.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::long::shorten;
use super::packed::{is_numeric, is_reserved, split_escape};
use super::text::Key;
use crate::format::limits::{KeyError, MAX_KEY_BYTES, MAX_KEY_DEPTH, WHOLE_KEY_BYTES};

/// A key in the form in which it is stored, such as `7`, `acme:7` or `#(page=1,query=red%20lamp)`.
///
/// Parsing refuses any text that no key has, because evicting that would remove nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredKey(pub(crate) Key);

/// Why a text is no [`StoredKey`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "not a key: {cause}. Write a number as 7, a string as lamp, a string of digits as \"7\", \
     a tuple as acme:7, a sequence as [1,2], a struct as #(page=1,query=lamp) and a variant as \
     @Newest. In a string, write a space as %20, and any of \"#%(),:=[]{{}} likewise"
)]
pub struct MalformedKey {
    cause: String,
}

/// What is left to parse. An error is that too, from where the text goes wrong.
type Parsed<'a> = Result<&'a [u8], &'a [u8]>;

impl StoredKey {
    /// The stored form of this key.
    pub fn of(key: &(impl Serialize + ?Sized)) -> Result<Self, KeyError> {
        Key::encode(key).map(Self)
    }
}

impl FromStr for StoredKey {
    type Err = MalformedKey;

    fn from_str(text: &str) -> Result<Self, MalformedKey> {
        let text = text.trim_ascii();
        if text.len() > MAX_KEY_BYTES {
            return Err(MalformedKey { cause: KeyError::TooLong.to_string() });
        }
        let is_long = text.len() > WHOLE_KEY_BYTES;
        let hash = text.rsplit_once('#').map(|(_, hash)| hash).filter(|hash| hash.len() == 64);
        if is_long && hash.is_some_and(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit())) {
            return Ok(Self(Key::from_text(text.as_bytes())));
        }
        let cause = match whole(text.as_bytes()) {
            Ok([]) if is_long => return Ok(Self(Key::from_text(shorten(text).as_bytes()))),
            Ok([]) => return Ok(Self(Key::from_text(text.as_bytes()))),
            Err([]) => "it ends too soon".to_owned(),
            Ok(rest) | Err(rest) => {
                let shown = String::from_iter(String::from_utf8_lossy(rest).chars().take(20));
                format!("it goes wrong at {shown:?}")
            }
        };
        Err(MalformedKey { cause })
    }
}

impl fmt::Display for StoredKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.with_text(|text| String::from_utf8_lossy(text).fmt(f))
    }
}

fn whole(text: &[u8]) -> Parsed<'_> {
    let mut rest = value(text, 0)?;
    // A tuple that is the whole key has no brackets.
    if rest.is_empty() && matches!(text, [b'(', _, _, ..]) {
        return Err(text);
    }
    while let [b':', next @ ..] = rest {
        rest = value(next, 0)?;
    }
    Ok(rest)
}

fn value(text: &[u8], depth: u8) -> Parsed<'_> {
    match text {
        _ if depth > MAX_KEY_DEPTH => Err(text),
        [b'#', b'(', rest @ ..] => parts(rest, b')', |field| match value(field, depth + 1)? {
            [b'=', rest @ ..] => value(rest, depth + 1),
            rest => Err(rest),
        }),
        [b'(', rest @ ..] => parts(rest, b')', |part| value(part, depth + 1)),
        [b'[', rest @ ..] => parts(rest, b']', |part| value(part, depth + 1)),
        [b'@', name @ ..] => match word(name) {
            (_, rest @ ([b'(', ..] | [b'#', b'(', ..])) => value(rest, depth),
            (_, rest) => Ok(rest),
        },
        [b'#', name @ ..] => match word(name) {
            (b"true" | b"false" | b"unit" | [b'n', b'o', b'n', b'e', ..], rest) => Ok(rest),
            ([b'f', number @ ..], rest)
                if String::from_utf8_lossy(number).parse::<f64>().is_ok() =>
            {
                Ok(rest)
            }
            ([b'x', digits @ ..], rest)
                if digits.iter().all(|d| matches!(d, b'0'..=b'9' | b'A'..=b'F')) =>
            {
                Ok(rest)
            }
            _ => Err(text),
        },
        [b'"', quoted @ ..] => match word(quoted) {
            (string, [b'"', rest @ ..]) if string.starts_with(b"@") || is_numeric(string) => {
                Ok(rest)
            }
            _ => Err(text),
        },
        _ => match word(text) {
            (odd @ ([] | [b'-'] | [b'0', _, ..] | [b'-', b'0', ..]), _) if is_numeric(odd) => {
                Err(text)
            }
            (_, rest) => Ok(rest),
        },
    }
}

/// Parts with commas between them, and the closing bracket.
fn parts<'a>(mut text: &'a [u8], close: u8, part: impl Fn(&'a [u8]) -> Parsed<'a>) -> Parsed<'a> {
    if let Some(rest) = text.strip_prefix(&[close]) {
        return Ok(rest);
    }
    loop {
        match part(text)? {
            [b',', rest @ ..] => text = rest,
            rest => return rest.strip_prefix(&[close]).ok_or(rest),
        }
    }
}

/// Splits off plain bytes and escapes.
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let mut rest = text;
    loop {
        rest = match rest {
            _ if let Some((_, later)) = split_escape(rest) => later,
            [byte, later @ ..] if !is_reserved(*byte) => later,
            _ => return text.split_at(text.len() - rest.len()),
        };
    }
}
