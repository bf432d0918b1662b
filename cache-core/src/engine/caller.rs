//! What the keys of one call have in common, and the rules that depend only on that.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::binding::{Binding, Maintenance};
use super::body::Body;
use super::dependencies::Dependencies;
use super::limiter::Permit;
use super::loaded::Loaded;
use super::pressure::Outcome;
use super::reader::Want;
use super::state::Miss;
use super::visited::Visited;
use crate::clock::{Moment, Nanos};
use crate::config::Policy;
use crate::format::{Entry, Key, Value, Views};
use crate::memory::{Address, Cooldown, Inbox, Source, Validity};

/// How long a process leaves a failing source alone while it has an older value to give.
const RETRY_COOLDOWN: Nanos = Nanos::from_millis(1000);
/// Where notices do not arrive, a lease is polled after a quarter of its age, within these bounds.
const POLL_BOUNDS: [Nanos; 2] = [Nanos::from_millis(5), Nanos::from_millis(250)];

pub(super) struct Caller {
    pub(super) binding: Arc<Binding>,
    /// The binding's, as it was when the call began.
    pub(super) policy: Arc<Policy>,
    pub(super) want: Want,
    /// The body that depends on this call.
    pub(super) dependent: Option<Arc<Body>>,
    /// Whether it runs inside a body, which need not depend on it.
    pub(super) is_nested: bool,
    /// Whether it must run its body, whatever is cached.
    pub(super) is_reload: bool,
    pub(super) visited: Visited,
    /// For all its keys, since one run of the body loads them.
    pub(super) permit: Option<Permit>,
    /// Made when the first key may have to wait.
    pub(super) inbox: Option<Arc<Inbox>>,
    /// The driver sets it before each event.
    pub(super) now: Moment,
}

impl Caller {
    pub(super) fn address(&mut self, index: usize) -> Address {
        Address { inbox: self.inbox.get_or_insert_default().clone(), index }
    }

    /// Tells the limiter how the body that began at this time has ended.
    pub(super) fn end_permit(&mut self, outcome: Outcome, began: Moment) {
        if let Some(mut permit) = self.permit.take() {
            permit.ending = Some((outcome, self.now.since(began), self.now));
        }
    }

    /// Whether its answers go into a value that is bound for the store.
    pub(super) fn needs_stamps(&self) -> bool {
        self.dependent.as_ref().is_some_and(|body| body.needs_stamps)
    }

    /// A near copy may have been read before the stamps that a dependent has just taken.
    pub(super) fn may_use_memory(&self) -> bool {
        self.policy.uses_memory && !(self.binding.shared.is_some() && self.needs_stamps())
    }

    /// Has any dependent rest on all that `entry` does.
    pub(super) fn pass_on(&self, entry: &Entry, source: Source) {
        let Some(dependent) = &self.dependent else { return };
        let deadline = match source {
            Source::Stale => Some(self.stands_in_until(entry)),
            Source::Outage => Some(entry.expiry.fresh_until()),
            // Its writer may have known no `ttl_from`.
            _ if self.binding.has_ttl_from && entry.value.is_some() => {
                Some(entry.expiry.fresh_until())
            }
            _ => None,
        };
        dependent.add(&Dependencies::of(entry, deadline.into_iter().chain(entry.deadline()).min()));
    }

    fn stands_in_until(&self, entry: &Entry) -> Moment {
        entry.expiry.usable_until().min(entry.expiry.fresh_until() + self.policy.stale_if_error)
    }

    pub(super) fn age_limit(&self, entry: &Entry) -> Nanos {
        self.binding.age_limit(entry, &self.policy)
    }

    /// Decides whether this hit on an entry from the store is the one to maintain it.
    pub(super) fn elect(&self, entry: &Entry) -> Option<Maintenance> {
        let hit = (entry.id, &entry.expiry, Moment::NEVER);
        self.binding.elect(hit, self.want, self.now, &self.policy)
    }

    pub(super) fn must_reload(&self, key: &Key) -> bool {
        self.is_reload && !self.visited.contains(&self.binding, key)
    }

    /// Whether the body's answer differs from the cached one, or `None` if there is no telling.
    pub(super) fn differs(&self, loaded: &Loaded, cached: Option<&Value>) -> Option<bool> {
        // Of a lossy value, the cache has only what serde carries.
        let views = if self.policy.lossy { Views::default() } else { loaded.views };
        let differs = self.binding.value_type.differ(loaded.value.as_ref(), cached, &views);
        differs.max(loaded.has_further_rows.then_some(true))
    }

    pub(super) fn is_fresh(&self, entry: &Entry) -> bool {
        self.now < entry.expiry.fresh_until()
    }

    pub(super) fn takes_stale(&self) -> bool {
        self.want != Want::Peek && self.policy.stale_if_error > Nanos::ZERO
    }

    /// Whether `entry` may answer if the body fails.
    pub(super) fn can_fall_back_on(&self, entry: &Entry) -> bool {
        self.is_fresh(entry) || self.takes_stale() && self.now < self.stands_in_until(entry)
    }

    /// Whether the entry may hold an old value that could answer for a failing body.
    pub(super) fn may_have_stand_in(&self, miss: &Miss) -> bool {
        miss.stand_in().is_some() || self.takes_stale() && self.binding.reader.own_field().is_some()
    }

    /// Whether an expired entry answers at once, because its reload failed only just now.
    pub(super) fn answers_without_retry(&self, entry: &Entry) -> bool {
        self.can_fall_back_on(entry)
            && self.binding.memory.cooldowns.is_on(entry.id, Cooldown::Retry, self.now)
    }

    /// Spaces out the reloads of an entry that the latest one did not replace.
    pub(super) fn delay_retries(&self, entry: &Entry) {
        // A short window still gets a few attempts.
        let left = entry.expiry.usable_until().since(self.now);
        let delay = RETRY_COOLDOWN.min(left.times(0.5).max(entry.expiry.lifetimes.load_time));
        self.binding.memory.cooldowns.begin(entry.id, Cooldown::Retry, self.now, delay);
    }

    /// When to look at a busy lease again, or `None` if its load has had its whole `wait`.
    ///
    /// That counts from the grant, because no single caller may stay so long.
    pub(super) fn watches_until(&self, lease_age: Nanos, lease_left: Nanos) -> Option<Moment> {
        let stalls_at = self.now - lease_age + self.policy.wait;
        let mut until = stalls_at.min(self.now + lease_left + Nanos::from_millis(1));
        if self.binding.records().is_some_and(|records| !records.store.is_listening.load(SeqCst)) {
            let [soonest, latest] = POLL_BOUNDS;
            until = until.min(self.now + lease_age.times(0.25).clamp(soonest, latest));
        }
        (self.now < stalls_at).then_some(until)
    }

    /// What is known of a loaded value that no store has confirmed.
    pub(super) fn unconfirmed_validity(&self, key: &Key) -> Validity {
        match self.binding.records() {
            // Other processes can evict, and this one could have asked.
            Some(records) if records.unreachable_part(key).is_none() => Validity::AtSnapshot,
            _ => Validity::UntilEvicted,
        }
    }
}
