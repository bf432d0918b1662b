//! What a body gave, and the entry that it becomes.

use std::ops::Range;
use std::time::Duration;

use foldhash::HashSet;

use super::binding::Binding;
use super::dependencies::Dependencies;
use crate::clock::{Moment, Nanos};
use crate::config::{Policy, ValueFacts};
use crate::format::{
    Basis, Entry, Expiry, FeedTag, Fingerprint, Label, LabelKind, Labels, MAX_LABELS, Origin,
    StampName, Value, ValueError, Views,
};
use crate::runtime::random;
use crate::store::Stamps;

/// The values of the options that read `result`.
#[derive(Debug, Default)]
pub struct ResultOptions {
    /// Whether the value must not be stored.
    pub unless: bool,
    /// The lifetime that the value gives.
    pub ttl_from: Option<Duration>,
    /// The tags that the value gives.
    pub result_tags: Labels,
}

/// Clones a value. A clone has no spare capacity, which serde does not show, so the process keeps
/// the clone and the caller gets the original.
pub(crate) type Trim = Option<fn(&Value) -> Value>;

/// What a body gave for one key.
#[derive(Debug, Default)]
pub(crate) struct Loaded {
    /// `None` is "not found".
    pub(crate) value: Option<Value>,
    pub(crate) views: Views,
    pub(crate) trim: Trim,
    pub(crate) options: ResultOptions,
    /// Whether a batch gave more rows for the key than this one.
    pub(crate) has_further_rows: bool,
}

/// What is known of a load besides its value.
pub(super) struct Circumstances<'a> {
    pub(super) declared: &'a [Label],
    pub(super) key: Fingerprint,
    pub(super) body: Range<Moment>,
    /// The stamps that were taken before the body, if any were.
    pub(super) before: Option<&'a Stamps>,
    pub(super) dependencies: &'a Dependencies,
}

impl Loaded {
    /// When the value itself says that it stops being true.
    pub(super) fn deadline(&self, now: Moment) -> Option<Moment> {
        self.options.ttl_from.map(|ttl| now + ttl.into())
    }

    /// The entry to store, or `None` if `unless` holds or the value has no lifetime.
    pub(super) fn entry(
        &self,
        load: &Circumstances<'_>,
        binding: &Binding,
        policy: &Policy,
    ) -> Result<Option<Entry>, ValueError> {
        let Circumstances { declared, body, dependencies, .. } = load;
        let facts = ValueFacts {
            is_found: self.value.is_some(),
            is_grouped: declared.iter().any(|label| label.kind == LabelKind::Group),
            ttl_from: self.options.ttl_from,
            load_time: body.end.since(body.start),
        };
        let left =
            dependencies.deadline.map_or(Nanos(u64::MAX), |deadline| deadline.since(body.end));
        let lifetimes =
            policy.lifetimes(facts).filter(|_| !self.options.unless && left > Nanos::ZERO);
        let Some(lifetimes) = lifetimes.map(|lifetimes| lifetimes.within(left)) else {
            return Ok(None);
        };
        let own_deadline = self.options.ttl_from.map(|_| body.end + lifetimes.max_age);
        let (basis, is_consistent) = self.basis(load, own_deadline.or(dependencies.deadline));
        let (expiry, origin) = (
            Expiry::begin(lifetimes, body.end),
            Origin { loader: binding.reader.loader, key: load.key },
        );
        let may_be_kept = policy.uses_memory || binding.namespace.outage.is_on();
        let value =
            self.value.as_ref().map(self.trim.filter(|_| may_be_kept).unwrap_or(Value::clone));
        let mut entry = Entry::new(random(), value, expiry, basis, origin);
        entry.is_stamped = load.before.is_some() && is_consistent && !dependencies.is_unstamped;
        let refusal = if self.value.as_ref().is_some_and(binding.value_type.holds_error) {
            ValueError::HoldsError
        } else if dependencies.has_overflowed || entry.labels().len() > MAX_LABELS {
            ValueError::TooManyTags
        } else if let Some(topic) = binding.memory.labels.first_uncovered(entry.labels()) {
            ValueError::Unwatched(FeedTag::name_in(topic).to_owned())
        } else {
            return Ok(Some(entry));
        };
        binding.note_refusal(&refusal);
        Err(refusal)
    }

    /// Also returns whether no stamp has changed between the start of the body and a call in it.
    fn basis(&self, load: &Circumstances<'_>, deadline: Option<Moment>) -> (Basis, bool) {
        let Circumstances { declared, before, dependencies, .. } = load;
        let result_tags = self.options.result_tags.as_slice();
        let inherited = dependencies
            .stamps
            .keys()
            .filter_map(StampName::label)
            .filter(|_| !dependencies.has_overflowed);
        let labels = Vec::from_iter(declared.iter().chain(result_tags).chain(inherited).cloned());
        let (mut basis, mut is_consistent) = (Basis { deadline, ..Basis::default() }, true);
        if let Some(before) = before.filter(|_| !labels.is_empty()) {
            let result_tags = HashSet::from_iter(result_tags);
            for name in StampName::for_labels(&labels) {
                let (early, inner) =
                    (before.id(&name), dependencies.stamps.get(&name).copied().unwrap_or_default());
                is_consistent &= early.zip(inner.id).is_none_or(|(early, inner)| early == inner);
                // The body may have read what a result tag covers before any call took its stamp.
                let is_late = early.is_none()
                    && (inner.is_late || name.label().is_some_and(|tag| result_tags.contains(tag)));
                let stamps = if is_late { &mut basis.late_stamps } else { &mut basis.stamps };
                stamps.extend(early.or(inner.id).map(|id| (name, id)));
            }
        }
        (Basis { labels, ..basis }, is_consistent)
    }
}
