use std::ops::Range;
use std::time::Duration;

use crate::clock::Moment;
use crate::config::{Loaded, Policy};
use crate::entry::Entry;
use crate::expiry::Life;
use crate::key::Labels;
use crate::value::Value;

/// What the options that read `result` say about a value.
#[derive(Debug, Default)]
pub struct Verdict {
    /// The value of `unless`.
    pub is_vetoed: bool,
    /// The value of `ttl_from`.
    pub ttl: Option<Duration>,
    /// The value of `result_tags`.
    pub tags: Labels,
}

/// What a body gave for one key.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// `None` is "not found".
    pub(crate) value: Option<Value>,
    pub(crate) verdict: Verdict,
}

impl Outcome {
    /// The entry to store, or `None` if the value is vetoed or has no lifetime.
    pub(crate) fn entry(
        &self,
        declared: &Labels,
        body: Range<Moment>,
        policy: &Policy,
    ) -> Option<Entry> {
        let loaded = Loaded {
            is_found: self.value.is_some(),
            is_grouped: declared.has_group(),
            ttl_from: self.verdict.ttl,
            load_time: body.end.since(body.start),
        };
        let terms = policy.terms(loaded).filter(|_| !self.verdict.is_vetoed)?;
        let labels = declared.as_slice().iter().chain(self.verdict.tags.as_slice()).cloned();
        Some(Entry::new(rand::random(), self.value.clone(), Life::begin(terms, body.end), labels))
    }
}
