//! The machine's steps from a miss to the body: queueing in a flight, leading it, and claiming the lease.

use std::sync::Arc;

use super::caller::Caller;
use super::machine::Machine;
use super::state::{Miss, Purpose, Replaced, State, Storing};
use crate::clock::Nanos;
use crate::format::Entry;
use crate::memory::{Role, Source};
use crate::stats::{Counter, MissReason};
use crate::store::{Fence, Stamps};
use crate::writer::{Claim, WriterError};

/// A key whose claim this often meets a record that is unusable when read loads without the store.
const MOST_REREADS: u8 = 8;

impl Machine {
    pub(super) fn served(&mut self, mut entry: Entry, source: Source, caller: &Caller) -> State {
        let is_limited = entry.expiry.limit_age(caller.age_limit(&entry));
        let is_young_enough = match source {
            Source::Stale => {
                caller.takes_stale() && (!is_limited || caller.can_fall_back_on(&entry))
            }
            Source::Outage => caller.policy.outage_ttl > Nanos::ZERO && caller.is_fresh(&entry),
            _ => !is_limited || caller.is_fresh(&entry),
        };
        // A near copy may be older than the stamps that the dependent has just taken.
        let is_near_copy = source == Source::Memory && caller.binding.shared.is_some();
        match is_young_enough
            && !(is_near_copy && caller.needs_stamps())
            && self.has_stamps_of(&entry)
            && self.accepts(&entry, caller)
        {
            true => self.finish(Some(entry), source, caller),
            // Its labels are those that the next load will have, so their stamps are taken first.
            false if self.stamps.is_some() => State::Depend { is_cached: true },
            false => State::Join(None),
        }
    }

    pub(super) fn join(&mut self, miss: Option<Miss>, caller: &mut Caller) -> State {
        if self.is_reentrant {
            return State::Load(Miss::default(), Storing::Never);
        }
        let (index, now, member) = (self.index, caller.now, self.member(caller));
        let role = match caller.policy.sync {
            true => member.join(now, || caller.address(index)),
            false => member.lead_concurrently(now),
        };
        self.take_role(role, miss, caller)
    }

    pub(super) fn take_role(&mut self, role: Role, miss: Option<Miss>, caller: &Caller) -> State {
        if let Role::Queued(until) = role {
            self.count_wait(caller);
            return State::Queued(until);
        }
        // The previous leader may have stored the entry since this caller last looked.
        let snapshot = Some(caller.binding.memory.snapshot(caller.now));
        let held = self.find_in_memory(caller);
        let (replaces, is_foreign) = match held.as_ref().filter(|_| caller.binding.shared.is_none())
        {
            Some(entry) => (Some(Replaced::of(entry)), self.must_leave(entry, caller)),
            None => (None, false),
        };
        match held.filter(|entry| self.accepts(entry, caller) && self.has_stamps_of(entry)) {
            Some(entry) if caller.is_fresh(&entry) => {
                self.answer_all(entry, Source::Memory, snapshot, caller)
            }
            _ if let Some(copy) = self.outage_copy(caller) => {
                self.answer_all(copy, Source::Outage, snapshot, caller)
            }
            _ if caller.binding.shared.is_some() => {
                miss.map_or_else(|| self.read(None, caller), State::Admit)
            }
            _ if is_foreign => {
                self.move_to_own_field(caller);
                State::Join(None)
            }
            Some(entry) if caller.answers_without_retry(&entry) => {
                self.miss_reason = Some(MissReason::Expired);
                self.answer_all(entry, Source::Stale, snapshot, caller)
            }
            expired => {
                self.miss_reason = Some(self.reason_in_memory(caller));
                let fallback = expired.filter(|entry| caller.can_fall_back_on(entry)).map(Box::new);
                State::Admit(Miss { fallback, replaces, skips_store: true, ..Miss::default() })
            }
        }
    }

    pub(super) fn admit(&mut self, miss: Miss, caller: &mut Caller) -> State {
        if miss.purpose == Purpose::Verification
            && !caller.visited.insert(&caller.binding, &self.key)
        {
            return self.skip_load(miss, caller);
        }
        match self.take_permit(&miss, caller) {
            true if miss.purpose == Purpose::Verification => {
                return State::Load(miss, Storing::Never);
            }
            true => {}
            false if miss.purpose == Purpose::Answer => return self.throttle(miss, caller),
            false => return self.skip_load(miss, caller),
        }
        let will_claim = caller.binding.shared.is_some() && !miss.skips_store;
        let (index, now, member) = (self.index, caller.now, self.member(caller));
        if will_claim && caller.is_reload && miss.replaced_answer().is_some() {
            // Other calls can go on hitting the old value.
            member.withdraw(now);
        }
        if miss.purpose == Purpose::EarlyRefresh {
            // With a store it must not lead, or the hits that read there would wait for its body.
            if !member.admit_refresh(now, !will_claim) {
                return self.skip_load(miss, caller);
            }
        } else if let Err(until) = member.admit(now, will_claim, || caller.address(index)) {
            self.count_wait(caller);
            return State::Watch(until, miss.fallback);
        }
        if will_claim { State::Claim(miss) } else { self.load(miss, Storing::InProcess, caller) }
    }

    pub(super) fn claimed(
        &mut self,
        mut miss: Miss,
        claim: Result<Claim, WriterError>,
        stamps: &Arc<Stamps>,
        caller: &Caller,
    ) -> State {
        let (binding, is_refresh) = (&*caller.binding, miss.purpose == Purpose::EarlyRefresh);
        match claim.inspect_err(|error| binding.namespace.note_error(error)) {
            Ok(Claim::Granted(token)) => {
                self.load(miss, Storing::Fenced(Fence::new(token, stamps)), caller)
            }
            // Another process has refreshed it, so the near copy is out of date.
            Ok(Claim::Present) if is_refresh && caller.policy.uses_memory => {
                self.read(miss.fallback.take(), caller)
            }
            _ if is_refresh => self.skip_load(miss, caller),
            // The claim's own stamps may be older than that record, so it takes a real read.
            Ok(Claim::Present) if self.rereads < MOST_REREADS => {
                self.rereads += 1;
                self.read(None, caller)
            }
            Ok(Claim::Busy { token, age, remaining }) => {
                let until = caller.watches_until(age.into(), remaining.into());
                match until.filter(|&until| self.member(caller).watch(token, until)) {
                    Some(until) => {
                        self.count_wait(caller);
                        State::Watch(until, miss.fallback)
                    }
                    // With the holder's token, an eviction voids this load's fill too.
                    None => self.load(miss, Storing::Fenced(Fence::new(token, stamps)), caller),
                }
            }
            Ok(Claim::Present) | Err(_) => self.load(miss, Storing::InProcess, caller),
        }
    }

    /// Answers with the entry that was to be refreshed or verified.
    fn skip_load(&mut self, miss: Miss, caller: &Caller) -> State {
        match miss.fallback.filter(|entry| caller.is_fresh(entry)) {
            Some(entry) => self.finish(Some(*entry), Source::Load, caller),
            None => self.start_over(caller),
        }
    }

    fn load(&mut self, miss: Miss, storing: Storing, caller: &Caller) -> State {
        self.count(Source::Load, caller);
        State::Load(miss, storing)
    }

    pub(super) fn start_over(&mut self, caller: &Caller) -> State {
        self.member(caller).withdraw(caller.now);
        State::Join(None)
    }

    /// Goes to the body without the lease, so its value is only returned.
    pub(super) fn load_now(&mut self, fallback: Option<Box<Entry>>, caller: &Caller) -> State {
        self.member(caller).withdraw(caller.now);
        State::Load(Miss { fallback, ..Miss::default() }, Storing::Never)
    }

    fn count_wait(&mut self, caller: &Caller) {
        self.miss_reason.get_or_insert(MissReason::Loading);
        self.count(Source::Load, caller);
        if !std::mem::replace(&mut self.has_waited, true) {
            caller.binding.count(Counter::Wait);
        }
    }
}
