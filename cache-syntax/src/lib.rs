//! The setting syntax that `cache-core`'s attributes and configuration files share.
//!
//! The macros check settings at compile time and the manager checks them at start-up. Both call
//! this crate, so they cannot disagree. Applications use the re-exports in `cache-core`.

mod duration;
mod error;
mod jitter;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

pub use duration::{format_duration, parse_duration};
pub use error::SyntaxError;
pub use jitter::{Jitter, Spread};

/// How long an entry lives when nothing sets `ttl`.
pub const DEFAULT_TTL: Duration = Duration::from_secs(300);

const MAX_SEGMENT_BYTES: usize = 128;

/// Checks that `name` can name a cache.
pub fn check_cache_name(name: &str) -> Result<(), SyntaxError> {
    check_segment(name).map_err(|cause| SyntaxError(format!("cache name {name:?} {cause}")))
}

/// As much of [`check_cache_name`] as a constant can check, which is all but non-ASCII spaces.
pub const fn may_be_cache_name(name: &str) -> bool {
    let mut rest = name.as_bytes();
    while let [b'!'..=b'9' | b';'..=b'}' | 0x80.., later @ ..] = rest {
        rest = later;
    }
    rest.is_empty() && !name.is_empty() && name.len() <= MAX_SEGMENT_BYTES
}

/// Takes the spaces off a prefix, and the colon that people often end it with.
pub fn trim_prefix(prefix: &str) -> &str {
    prefix.trim().trim_end_matches(':')
}

/// Checks that `prefix` can start every stored key. Single colons may divide it.
pub fn check_prefix(prefix: &str) -> Result<(), SyntaxError> {
    prefix
        .split(':')
        .try_for_each(check_segment)
        .map_err(|cause| SyntaxError(format!("prefix {prefix:?} has a part that {cause}")))
}

fn check_segment(segment: &str) -> Result<(), String> {
    let is_reserved = |c: &char| matches!(c, ':' | '~') || c.is_whitespace() || c.is_control();
    match segment.chars().find(is_reserved) {
        Some(reserved) => Err(format!("contains {reserved:?}; use '-' or '_' instead")),
        None if segment.is_empty() => Err("is empty".to_owned()),
        None if segment.len() > MAX_SEGMENT_BYTES => {
            Err(format!("is longer than {MAX_SEGMENT_BYTES} bytes"))
        }
        None => Ok(()),
    }
}

/// Checks that `idle` can end an entry before `ttl` does.
pub fn check_idle(idle: Duration, ttl: Duration) -> Result<(), SyntaxError> {
    if idle < ttl {
        return Ok(());
    }
    let [idle, ttl] = [idle, ttl].map(format_duration);
    Err(SyntaxError(format!(
        "an `idle` of {idle} has no effect, because `ttl` ends every entry after {ttl}; \
         set a longer `ttl`"
    )))
}

/// How an entry is reloaded shortly before it expires.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Refresh {
    /// One caller runs the body. The others get the current value.
    #[default]
    Inline,
    /// A spawned task runs the body, so no caller waits.
    ///
    /// Only a function whose attribute asks for it can do this. Others refresh inline.
    Background,
    /// Entries are loaded only after they expire.
    Off,
}

impl FromStr for Refresh {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        match text.trim().to_lowercase().as_str() {
            "inline" => Ok(Self::Inline),
            "background" => Ok(Self::Background),
            "off" => Ok(Self::Off),
            _ => Err(SyntaxError(format!(
                "{text:?} is not a refresh mode; use \"inline\", \"background\" or \"off\""
            ))),
        }
    }
}

impl fmt::Display for Refresh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Inline => "inline",
            Self::Background => "background",
            Self::Off => "off",
        })
    }
}

/// Parses a share from 0 to 1, such as `"0.01"` or `"1%"`.
pub fn parse_share(text: &str) -> Result<f64, SyntaxError> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |text| (text, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| {
        SyntaxError(format!("{text:?} is not a share from 0 to 1; write it like 0.01 or \"1%\""))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_ignore_case_and_spaces() {
        for text in ["5m", " 5 MIN ", "5M", "4m 60s", "5 Minutes"] {
            assert_eq!(parse_duration(text), Ok(DEFAULT_TTL), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_a_unit() {
        let error = parse_duration("300").unwrap_err().to_string();
        assert!(error.contains("\"300\" is not a duration"), "{error}");
    }

    #[test]
    fn names_cannot_imitate_other_keys() {
        for name in ["", "a:b", "~tag", "a b", "a\n"] {
            assert!(check_cache_name(name).is_err() && !may_be_cache_name(name), "{name:?}");
        }
        for prefix in ["", "a::b", "a:", "a:~tag"] {
            assert!(check_prefix(prefix).is_err(), "{prefix:?}");
        }
        assert_eq!(check_cache_name("상품-f*"), Ok(()));
        assert!(may_be_cache_name("상품-f*"));
        assert_eq!(check_prefix("shop:eu"), Ok(()));
    }
}
