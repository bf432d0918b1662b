//! What follows when a hit also runs the body, because of `verify`.

use super::binding::Binding;
use super::caller::Caller;
use super::loaded::Loaded;
use super::machine::Machine;
use super::state::State;
use crate::clock::{Moment, Nanos};
use crate::format::{Entry, Key};
use crate::memory::{Cooldown, Source};
use crate::runtime;
use crate::stats::Counter;
use crate::store::Stored;

/// How long after a write its eviction may come.
const EVICTION_DELAY: Nanos = Nanos::from_millis(2000);

impl Machine {
    /// The caller gets the body's answer, which is the better one.
    pub(super) fn verified(&mut self, cached: &Entry, loaded: Loaded, caller: &Caller) -> State {
        if loaded.value.as_ref().is_some_and(caller.binding.value_type.holds_error) {
            return self.finish(Some(cached.clone()), Source::Load, caller);
        }
        // A batch does not vouch for such an absence.
        let is_doubtful = loaded.value.is_none() && loaded.options.unless;
        if !is_doubtful && caller.differs(&loaded, cached.value.as_ref()) == Some(true) {
            self.suspect(cached, caller);
        }
        State::Done(loaded.value)
    }

    /// Reports and evicts the entry, unless it is evicted soon anyway.
    fn suspect(&self, cached: &Entry, Caller { binding, policy, now, .. }: &Caller) {
        let lag = policy.settings.replica_lag.map_or(Nanos::ZERO, Nanos::from);
        let (due, id, age) =
            (*now + EVICTION_DELAY + lag, cached.id, now.since(cached.expiry.born()));
        let is_new = binding.memory.cooldowns.begin(id, Cooldown::Suspicion, *now, due.since(*now));
        let Some(suspicion) = is_new.then(|| binding.verifier.suspect()).flatten() else { return };
        let (binding, key) = (binding.clone(), self.key.clone());
        runtime::spawn_timer(async move {
            runtime::sleep_until(due).await;
            suspicion.turn().await;
            if still_holds(&binding, &key, id).await {
                binding.evict(&key);
                report(&binding, age);
            }
        });
    }
}

async fn still_holds(binding: &Binding, key: &Key, id: u64) -> bool {
    let held = match binding.records() {
        Some(records) => match records.read([(key, [].as_slice())].into_iter()).await.next(None) {
            Ok(Stored::Valid(entry)) => Some(entry),
            _ => None,
        },
        None => binding.memory.find(key, Moment::now()),
    };
    held.is_some_and(|entry| entry.id == id)
}

fn report(binding: &Binding, age: Nanos) {
    let (cache, function) = (&*binding.namespace.name, binding.function.as_deref());
    let age = std::time::Duration::from(age);
    binding.count(Counter::Mismatch);
    binding.verifier.record(cache, function, age);
    let message = "a cached answer differs from its body's, and no eviction followed: a write \
        lacks one, or the key lacks something that the answer depends on; the entry was evicted";
    tracing::warn!(cache, function, ?age, "{message}");
}
