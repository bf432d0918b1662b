//! Prints results and notes. Keys, tags and values come from users, and must not drive a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use cache_core::stored::Target;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) is_json: bool,
}

impl Output {
    /// One result, in whichever form was asked for.
    pub(crate) fn print(self, text: impl Display, json: &Value) -> io::Result<()> {
        let lines = if self.is_json { json.to_string() } else { text.to_string() };
        writeln!(io::stdout(), "{}", escaped(&lines))
    }

    pub(crate) fn note(self, text: &str) {
        self.end_progress();
        let _ = writeln!(io::stderr(), "{}", escaped(text));
    }

    /// On a terminal, the next one replaces it.
    pub(crate) fn progress(self, text: &str) {
        let end = if io::stderr().is_terminal() { "\r" } else { "\n" };
        let _ = write!(io::stderr(), "{text}{end}");
    }

    pub(crate) fn end_progress(self) {
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}

/// A target for people, and as JSON.
pub(crate) fn describe(target: &Target) -> (String, Value) {
    match target {
        Target::Entry { cache, key } => (
            format!("{cache}::{key}").replace('\n', "\\n"),
            json!({ "kind": "entry", "cache": cache, "key": key.to_string() }),
        ),
        Target::Cache(cache) => {
            (format!("the cache {cache:?}"), json!({ "kind": "cache", "cache": cache }))
        }
        Target::Tag(tag) => (format!("the tag {tag:?}"), json!({ "kind": "tag", "tag": tag })),
        Target::Group(group) => {
            (format!("the group {group:?}"), json!({ "kind": "group", "group": group }))
        }
        Target::AllTags => ("all tags".to_owned(), json!({ "kind": "all_tags" })),
    }
}

/// Writes control characters, but for the ends of lines, and those that reorder text, as JSON does.
fn escaped(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() && c != '\n' || reorders(c) {
            true => safe.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => safe.push(c),
        }
    }
    safe
}
