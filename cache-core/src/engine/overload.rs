//! The machine's steps for a source that cannot keep up: the load limit, and outage copies.

use super::caller::Caller;
use super::limiter::Urgency;
use super::machine::Machine;
use super::state::{Miss, Purpose, State};
use crate::clock::Nanos;
use crate::format::Entry;
use crate::memory::Source;
use crate::stats::Counter;

impl Machine {
    /// Whether the call has a permit to load. If not, it is in the queue, unless it has an answer.
    pub(super) fn take_permit(&mut self, miss: &Miss, caller: &mut Caller) -> bool {
        let urgency = match () {
            () if miss.purpose != Purpose::Answer => Urgency::Optional,
            // The load around it holds a permit, and would wait for itself.
            () if caller.is_nested => Urgency::Overrides,
            () if caller.now >= self.member(caller).overdue_at() => Urgency::Overrides,
            () => Urgency::Queues,
        };
        let Caller { binding, policy, permit, now, .. } = caller;
        let permit = permit.get_or_insert_with(|| binding.namespace.limiter.permit(policy.wait));
        permit.ask(urgency, *now)
    }

    pub(super) fn throttle(&mut self, mut miss: Miss, caller: &mut Caller) -> State {
        // Its load would most likely fail, and only then could the old value answer.
        let is_hopeless = || caller.binding.namespace.limiter.is_losing_loads();
        if let Some(old) =
            miss.fallback.take_if(|old| caller.can_fall_back_on(old) && is_hopeless())
        {
            return self.finish(Some(*old), Source::Stale, caller);
        }
        self.count(Source::Load, caller);
        if !std::mem::replace(&mut self.was_throttled, true) {
            caller.binding.count(Counter::ThrottledCall);
        }
        let (address, lapse) =
            (caller.address(self.index), caller.binding.namespace.limiter.next_lapse());
        let member = self.member(caller);
        member.throttle(address, caller.now);
        State::Throttled(member.overdue_at().min(lapse), miss)
    }

    /// Whether a value that the store cannot take is to be kept as an outage copy.
    ///
    /// Copies are kept from the start of an outage, so that they are there if the source needs them.
    pub(super) fn keeps_outage_copy(&self, Caller { binding, policy, now, .. }: &Caller) -> bool {
        let outage_ttl = policy.outage_ttl;
        let Some(records) = binding.records().filter(|_| outage_ttl > Nanos::ZERO) else {
            return false;
        };
        let Some(part) = records.unreachable_part(&self.key) else { return false };
        binding.namespace.outage.begin(&records.store, part, *now);
        binding.memory.hold_copies(*now, outage_ttl);
        true
    }

    /// Drops any outage copy, because a load has found a value that is not to be stored.
    pub(super) fn discard_outage_copy(&self, Caller { binding, .. }: &Caller) {
        if binding.shared.is_some() && binding.namespace.outage.is_on() {
            let held = binding.memory.visit(self.key.borrowed(), |item| Some(item.entry.id));
            held.inspect(|&id| binding.memory.discard(&self.key, id));
        }
    }

    /// A fresh outage copy, if the source needs that and the entry's part of the store is still away.
    #[inline]
    pub(super) fn outage_copy(&self, caller: &Caller) -> Option<Entry> {
        let (binding, namespace) = (&*caller.binding, &caller.binding.namespace);
        let records = binding.records().filter(|_| namespace.outage.is_on())?;
        let since = namespace.outage.serves_since().or_else(|| {
            namespace.limiter.is_struggling(caller.now).then(|| namespace.outage.serve())?;
            namespace.outage.serves_since()
        })?;
        let mut entry =
            binding.memory.visit(self.key.borrowed(), |item| Some(item.entry.clone()))?;
        entry.expiry.limit_age(caller.age_limit(&entry));
        entry.expiry.end_by_age(caller.policy.outage_ttl);
        entry.is_stamped = false;
        let is_usable =
            entry.expiry.born() >= since && caller.is_fresh(&entry) && self.accepts(&entry, caller);
        (is_usable && records.unreachable_part(&self.key).is_some()).then_some(entry)
    }
}
