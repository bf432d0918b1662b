use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::duration::{format_duration, parse_duration};
use crate::error::SyntaxError;

/// A random change to each entry's lifetime, so that entries filled together expire apart.
///
/// It parses from `"-10%"`, `"+-10%"`, `"+3m"` or `"none"`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Jitter {
    /// Every entry lives for exactly `ttl`.
    None,
    /// Up to this much shorter, so `ttl` stays an upper bound.
    Shorten(Spread),
    /// Up to this much longer.
    Lengthen(Spread),
    /// Up to this much shorter or longer.
    Around(Spread),
}

/// The most that [`Jitter`] moves a lifetime.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spread {
    /// A share of the lifetime, from 0 to 1.
    Ratio(f64),
    /// A fixed time. It never takes away more than half of a lifetime.
    Fixed(Duration),
}

impl Default for Jitter {
    fn default() -> Self {
        Self::Shorten(Spread::Ratio(0.1))
    }
}

impl Jitter {
    /// The shortest and longest lifetime of an entry with this `ttl`.
    pub fn bounds(self, ttl: Duration) -> RangeInclusive<Duration> {
        let width = |spread| match spread {
            Spread::Ratio(ratio) => {
                Duration::try_from_secs_f64(ttl.as_secs_f64() * ratio).unwrap_or(ttl)
            }
            Spread::Fixed(width) => width,
        };
        let shortest = |spread| match spread {
            Spread::Ratio(_) => ttl.saturating_sub(width(spread)),
            // One setting also covers the much shorter lifetime of "not found".
            Spread::Fixed(width) => ttl - width.min(ttl / 2),
        };
        let longest = |spread| ttl.saturating_add(width(spread));
        match self {
            Self::None => ttl..=ttl,
            Self::Shorten(spread) => shortest(spread)..=ttl,
            Self::Lengthen(spread) => ttl..=longest(spread),
            Self::Around(spread) => shortest(spread)..=longest(spread),
        }
    }

    /// Checks that a ratio lies between 0 and 1.
    pub fn check(self) -> Result<Self, SyntaxError> {
        match self {
            Self::Shorten(Spread::Ratio(ratio))
            | Self::Lengthen(Spread::Ratio(ratio))
            | Self::Around(Spread::Ratio(ratio))
                if !(0.0..=1.0).contains(&ratio) =>
            {
                Err(SyntaxError(format!(
                    "a jitter of {}% is not between 0% and 100%",
                    ratio * 100.0
                )))
            }
            _ => Ok(self),
        }
    }
}

impl fmt::Display for Jitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (direction, spread) = match *self {
            Self::None => return f.write_str("none"),
            Self::Shorten(spread) => ("-", spread),
            Self::Lengthen(spread) => ("+", spread),
            Self::Around(spread) => ("+-", spread),
        };
        match spread {
            // As an `f32`, 7% does not print as 7.000000000000001%.
            Spread::Ratio(ratio) => write!(f, "{direction}{}%", (ratio * 100.0) as f32),
            Spread::Fixed(width) => write!(f, "{direction}{}", format_duration(width)),
        }
    }
}

impl FromStr for Jitter {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let malformed = || {
            SyntaxError(format!(
                "{text:?} is not a jitter; write it like \"-10%\", \"+-10%\", \"+3m\" or \"none\""
            ))
        };
        let compact: String = text.to_lowercase().split_whitespace().collect();
        if compact == "none" {
            return Ok(Self::None);
        }
        let amount = compact.trim_start_matches(['+', '-', '/', '±']);
        let direction = match &compact[..compact.len() - amount.len()] {
            "-" => Self::Shorten,
            "+" => Self::Lengthen,
            "+-" | "+/-" | "±" => Self::Around,
            _ => return Err(malformed()),
        };
        let spread = match amount.strip_suffix('%') {
            Some(percent) => Spread::Ratio(percent.parse::<f64>().map_err(|_| malformed())? / 100.),
            None => Spread::Fixed(parse_duration(amount).map_err(|_| malformed())?),
        };
        direction(spread).check()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_has_its_bounds() {
        for (text, shortest, longest) in [
            ("-10%", 90, 100),
            (" +- 10 % ", 90, 110),
            ("±20s", 80, 120),
            ("+3M", 100, 280),
            ("-1h", 50, 100),
            ("None", 100, 100),
        ] {
            let bounds = text.parse::<Jitter>().unwrap().bounds(Duration::from_secs(100));
            let expected = Duration::from_secs(shortest)..=Duration::from_secs(longest);
            assert_eq!(bounds, expected, "{text}");
        }
    }

    #[test]
    fn malformed_jitter_is_refused() {
        for text in ["10%", "-150%", "-nan%", "--1%", "+3", ""] {
            assert!(text.parse::<Jitter>().is_err(), "{text}");
        }
    }
}
