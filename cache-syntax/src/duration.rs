use std::time::Duration;

use crate::error::SyntaxError;

/// Parses a duration such as `"500ms"` or `"1h 30m"`, in any letter case.
pub fn parse_duration(text: &str) -> Result<Duration, SyntaxError> {
    // Lower case also keeps "5M" from meaning five months.
    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|cause| {
        SyntaxError(format!(
            "{text:?} is not a duration ({cause}); write it like \"500ms\" or \"1h 30m\""
        ))
    })
}

/// Writes a duration as [`parse_duration`] reads it.
pub fn format_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}
