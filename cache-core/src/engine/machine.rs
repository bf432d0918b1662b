//! The state machine that takes one key of one call to its answer.
//!
//! It changes the in-process tier and the statistics, but does no I/O and is told the time. Its
//! steps from a miss to the body are in `claiming`, those after the body in `loading`, those of a
//! call inside another's body in `nested`, those for an overloaded source in `overload`, and those
//! of `verify` in `verifying`.

use std::sync::Arc;

use super::binding::{Due, Maintenance};
use super::caller::Caller;
use super::context::Context;
use super::reader::{Request, Want};
use super::state::{Event, Miss, Purpose, Replaced, State, Storing};
use crate::format::{Entry, Field, Fingerprint, Key, Labels, record_prefix};
use crate::memory::{Member, Signal, Snapshot, Source, Validity};
use crate::stats::{Counter, MissReason};
use crate::store::{Stamps, Stored};
use crate::writer::WriterError;

pub(super) struct Machine {
    pub(super) key: Key,
    pub(super) fingerprint: Fingerprint,
    pub(super) labels: Labels,
    pub(super) state: State,
    /// For a `local` entry, the stamps that its dependent took before this call went on.
    pub(super) stamps: Option<Arc<Stamps>>,
    /// Its place in the key's flight, from when it first needs one.
    pub(super) member: Option<Member>,
    /// Among the keys of its call.
    pub(super) index: usize,
    /// The body of this very entry is calling, and would wait for itself.
    pub(super) is_reentrant: bool,
    /// Whether it was counted as a hit or a miss.
    pub(super) is_counted: bool,
    /// What it found when it last looked.
    pub(super) miss_reason: Option<MissReason>,
    pub(super) has_waited: bool,
    pub(super) was_throttled: bool,
    pub(super) rereads: u8,
}

impl Machine {
    /// A key that only goes to the body, unless [`Machine::start`] is called.
    pub(super) fn new(key: Key, labels: Labels, index: usize) -> Self {
        Self {
            key,
            fingerprint: Fingerprint::NONE,
            labels,
            state: State::Load(Miss::default(), Storing::Never),
            stamps: None,
            member: None,
            index,
            is_reentrant: false,
            is_counted: false,
            miss_reason: None,
            has_waited: false,
            was_throttled: false,
            rereads: 0,
        }
    }

    /// `expects_miss` saves a read where it would most likely find nothing.
    pub(super) fn start(&mut self, due: Option<Box<Due>>, expects_miss: bool, caller: &mut Caller) {
        let binding = &caller.binding;
        self.state = match due.map(|due| *due) {
            Some(due) => self.hit(due.entry, Source::Memory, Some(due.maintenance), caller),
            None if let Some(copy) = self.outage_copy(caller) => {
                self.finish(Some(copy), Source::Outage, caller)
            }
            None if caller.want == Want::Peek && binding.shared.is_none() => {
                self.miss_reason = Some(self.reason_in_memory(caller));
                self.miss(None, caller)
            }
            None if caller.want == Want::Peek => self.read(None, caller),
            None if binding.shared.is_none() || binding.memory.flights.is_loading(&self.key) => {
                State::Join(None)
            }
            None if expects_miss => State::Join(Some(Miss::default())),
            None => self.read(None, caller),
        };
    }

    pub(super) fn handle(&mut self, event: Event<'_>, caller: &mut Caller) {
        use State::*;

        self.state = match (std::mem::replace(&mut self.state, Failed), event) {
            (Depend { is_cached }, Event::Depended(stamps)) => {
                return self.depended(is_cached, stamps, caller);
            }
            (Read { copy }, Event::Read(found, snapshot)) => {
                self.was_read(found, snapshot, copy, caller)
            }
            (Join(miss), Event::Proceed) => self.join(miss, caller),
            (Admit(miss), Event::Proceed) => self.admit(miss, caller),
            (Claim(miss), Event::Claimed(claim, stamps)) => {
                self.claimed(miss, claim, &stamps, caller)
            }
            (Queued(_) | Throttled(..), Event::Signal(Signal::Wake)) => Join(None),
            // It may have lost the lead meanwhile.
            (Throttled(_, miss), Event::Permitted) => Join(Some(miss)),
            (Watch(_, copy), Event::Signal(Signal::Wake)) => {
                let (index, now) = (self.index, caller.now);
                let role = self.member(caller).rejoin(now, || caller.address(index));
                match self.take_role(role, None, caller) {
                    Read { .. } => Read { copy },
                    other => other,
                }
            }
            (Queued(_), Event::Signal(Signal::Served(entry, source))) => {
                self.served(entry, source, caller)
            }
            (Queued(_) | Watch(..) | Throttled(..), Event::Suspend) => self.start_over(caller),
            (Queued(_), Event::LoadNow) => self.load_now(None, caller),
            (Watch(_, fallback) | Throttled(_, Miss { fallback, .. }), Event::LoadNow) => {
                self.load_now(fallback, caller)
            }
            (Load(miss, _), Event::LoadFailed(_) | Event::Refused(_))
                if miss.verified().is_some() =>
            {
                caller.binding.count(Counter::FailedLoad);
                self.finish(miss.fallback.map(|cached| *cached), Source::Load, caller)
            }
            (Load(miss, storing), Event::Loaded(loaded, began, dependencies)) => {
                self.loaded(&miss, storing, loaded, (began, dependencies), caller)
            }
            (Load(miss, storing), Event::Refused(began)) => {
                self.refused(&miss, &storing, began, caller)
            }
            (Load(miss, _), Event::LoadFailed(began)) => self.load_failed(miss, began, caller),
            (Fill(fill), Event::Filled(written, snapshot)) => {
                self.filled(*fill, written, snapshot, caller)
            }
            (Recover(fallback), Event::Rechecked(stored)) => {
                self.fall_back(stored, fallback, caller).unwrap_or(Failed)
            }
            (Queued(until), Event::Rechecked(stored)) => {
                self.fall_back(stored, None, caller).unwrap_or(Queued(until))
            }
            (Watch(until, copy), Event::Rechecked(stored)) => {
                self.fall_back(stored, copy.clone(), caller).unwrap_or(Watch(until, copy))
            }
            (Throttled(until, miss), Event::Rechecked(stored)) => self
                .fall_back(stored, miss.fallback.clone(), caller)
                .unwrap_or(Throttled(until, miss)),
            (Touch(entry), Event::Proceed) => self.finish(Some(*entry), Source::Memory, caller),
            // A signal can arrive after the key has moved on.
            (state, _) => state,
        };
    }

    pub(super) fn read(&mut self, copy: Option<Box<Entry>>, caller: &Caller) -> State {
        // What it reads may be used later, which is safe only if it hears of evictions meanwhile.
        if caller.policy.uses_memory || caller.takes_stale() {
            self.member(caller);
        }
        State::Read { copy }
    }

    fn was_read(
        &mut self,
        found: Result<Stored, WriterError>,
        snapshot: Option<Snapshot>,
        copy: Option<Box<Entry>>,
        caller: &Caller,
    ) -> State {
        let (binding, mut miss) = (&*caller.binding, Miss::default());
        let Ok(mut stored) = found.inspect_err(|error| binding.namespace.note_error(error)) else {
            self.miss_reason = Some(MissReason::StoreFailed);
            return match copy {
                Some(copy) if caller.is_fresh(&copy) => {
                    self.finish(Some(*copy), Source::Memory, caller)
                }
                fallback => self.miss(Some(Miss { fallback, skips_store: true, ..miss }), caller),
            };
        };
        binding.records().inspect(|records| records.misses.note(matches!(stored, Stored::Missing)));
        if let Stored::Valid(entry) = &mut stored {
            entry.expiry.limit_age(caller.age_limit(entry));
        }
        self.miss_reason = Some(match &stored {
            Stored::Missing => MissReason::Absent,
            Stored::Valid(entry) if !caller.is_fresh(entry) => MissReason::Expired,
            Stored::Valid(_) | Stored::Unreadable(_) => MissReason::Unfit,
            Stored::Void { reason, .. } => *reason,
        });
        let replaced =
            |prefix, labels| Box::new(Replaced { prefix, labels, ..Replaced::default() });
        match stored {
            Stored::Valid(entry) if self.must_leave(&entry, caller) => {
                copy.inspect(|copy| binding.memory.discard(&self.key, copy.id));
                self.move_to_own_field(caller);
                return self.read(None, caller);
            }
            Stored::Valid(entry) if self.accepts(&entry, caller) && caller.is_fresh(&entry) => {
                self.share(
                    &entry,
                    Source::Store,
                    snapshot.map(|s| (Validity::Confirmed, s)),
                    true,
                    caller,
                );
                let due = caller.elect(&entry);
                return self.hit(entry, Source::Store, due, caller);
            }
            Stored::Valid(entry) => {
                let is_usable = self.accepts(&entry, caller) && caller.can_fall_back_on(&entry);
                if is_usable && caller.answers_without_retry(&entry) {
                    return self.answer_all(entry, Source::Stale, snapshot, caller);
                }
                miss.replaces = Some(Replaced::of(&entry));
                miss.fallback = is_usable.then(|| entry.into());
            }
            Stored::Void { id, labels, .. } => {
                miss.replaces = Some(replaced(record_prefix(id), labels));
            }
            Stored::Unreadable(prefix) => {
                binding.namespace.note_once(Counter::Unreadable, &"a stored entry is unreadable");
                miss.replaces = prefix.map(|prefix| replaced(prefix, Vec::new()));
            }
            Stored::Missing => {}
        }
        copy.inspect(|copy| binding.memory.discard(&self.key, copy.id));
        self.miss(Some(miss), caller)
    }

    /// Answers with a fresh entry, unless some maintenance comes first.
    pub(super) fn hit(
        &mut self,
        entry: Entry,
        source: Source,
        due: Option<Maintenance>,
        caller: &Caller,
    ) -> State {
        match due {
            None => self.finish(Some(entry), source, caller),
            Some(Maintenance::Revalidate) => self.read(Some(entry.into()), caller),
            Some(Maintenance::Touch) => {
                self.count(source, caller);
                State::Touch(entry.into())
            }
            Some(due @ (Maintenance::Refresh | Maintenance::Verify)) => {
                // It is a hit, whatever comes of the load.
                self.count(source, caller);
                let is_refresh = due == Maintenance::Refresh;
                let purpose =
                    if is_refresh { Purpose::EarlyRefresh } else { Purpose::Verification };
                let (replaces, fallback) = (Some(Replaced::of(&entry)), Some(entry.into()));
                State::Admit(Miss { purpose, fallback, replaces, skips_store: false })
            }
        }
    }

    fn miss(&mut self, miss: Option<Miss>, caller: &Caller) -> State {
        self.count(Source::Load, caller);
        match caller.want {
            Want::Peek => self.finish(None, Source::Load, caller),
            _ => State::Join(miss),
        }
    }

    pub(super) fn move_to_own_field(&mut self, Caller { binding, now, .. }: &Caller) {
        binding.namespace.warn_once(
            "two functions use this name with the same value type and key, so each keeps its own \
             entry; give them different names, or one `TypedCache` if they should share",
        );
        self.member.take().inspect(|member| member.withdraw(*now));
        self.key = self.key.in_field(binding.reader.take_own_field());
        self.is_reentrant = Context::is_loading(&binding.memory, &self.key);
    }

    /// Answers this key, and the callers that had queued for it by the snapshot.
    pub(super) fn answer_all(
        &mut self,
        entry: Entry,
        source: Source,
        at: Option<Snapshot>,
        caller: &Caller,
    ) -> State {
        self.share(&entry, source, at.map(|at| (Validity::AtSnapshot, at)), false, caller);
        self.finish(Some(entry), source, caller)
    }

    /// Leaves the flight, if it is in one, with `entry`. Returns whether that is still current.
    pub(super) fn share(
        &mut self,
        entry: &Entry,
        source: Source,
        known: Option<(Validity, Snapshot)>,
        may_keep: bool,
        caller: &Caller,
    ) -> bool {
        let (Some(member), Some(known)) = (self.member.take(), known) else { return false };
        let binding = &*caller.binding;
        let is_outage_copy =
            may_keep && known.0 == Validity::UntilEvicted && self.keeps_outage_copy(caller);
        let keep = (may_keep && caller.policy.uses_memory || is_outage_copy)
            .then(|| binding.plan(&self.key, entry, known.1.at, &caller.policy));
        binding.memory.share(
            &member,
            (entry, source),
            known,
            keep.and_then(Result::ok),
            &caller.policy,
        )
    }

    pub(super) fn finish(
        &mut self,
        mut entry: Option<Entry>,
        source: Source,
        caller: &Caller,
    ) -> State {
        if let Some(entry) = &mut entry {
            entry.is_stamped &= self.has_stamps_of(entry);
            caller.pass_on(entry, source);
        }
        self.member = None;
        self.count(source, caller);
        match source {
            Source::Stale => caller.binding.count(Counter::StaleAnswer),
            Source::Outage => caller.binding.count(Counter::OutageAnswer),
            _ => {}
        }
        State::Done(entry.and_then(|entry| entry.value))
    }

    pub(super) fn member(
        &mut self,
        Caller { binding, policy, now, is_nested, .. }: &Caller,
    ) -> &mut Member {
        let enter =
            || binding.memory.flights.enter(&self.key, policy.wait, *now).nested(*is_nested);
        self.member.get_or_insert_with(enter)
    }

    pub(super) fn accepts(&self, entry: &Entry, caller: &Caller) -> bool {
        let &Caller { ref binding, want, .. } = caller;
        if entry.is_for_another_key(&self.fingerprint) {
            binding.namespace.warn_once(
                "two keys have one text, but differ in their types or in what serde leaves out, so they take turns in one entry; \
                 serialize all of the key",
            );
        }
        let request = Request { want, labels: &self.labels, fingerprint: &self.fingerprint };
        binding.reader.accepts(entry, self.key.borrowed(), &request)
            && !caller.must_reload(&self.key)
    }

    pub(super) fn must_leave(&self, entry: &Entry, Caller { binding, .. }: &Caller) -> bool {
        self.key.field() == Field::default()
            && binding.reader.must_leave(entry, self.key.borrowed())
    }

    /// The in-process entry, which may have expired or be unfit for this call.
    pub(super) fn find_in_memory(&self, caller: &Caller) -> Option<Entry> {
        let Caller { binding, now, .. } = caller;
        let mut entry = caller.may_use_memory().then(|| binding.memory.find(&self.key, *now))??;
        entry.expiry.limit_age(caller.age_limit(&entry));
        Some(entry)
    }

    /// Why the in-process tier has no answer.
    pub(super) fn reason_in_memory(&self, caller: &Caller) -> MissReason {
        let Some((item, voided_by)) = caller.binding.memory.examine(&self.key) else {
            return MissReason::Absent;
        };
        let mut entry = item.to_entry();
        entry.expiry.limit_age(caller.age_limit(&entry));
        match voided_by.first() {
            Some(stamp) => stamp.miss_reason(),
            None if caller.is_fresh(&entry) => MissReason::Unfit,
            None => MissReason::Expired,
        }
    }

    /// Counts the key as a hit or a miss, the first time. Any value that is loaded is a miss.
    pub(super) fn count(&mut self, source: Source, caller: &Caller) {
        let counters = &caller.binding.namespace.counters;
        match source {
            _ if std::mem::replace(&mut self.is_counted, true) => {}
            Source::Memory | Source::Outage => counters.count(Counter::LocalHit),
            Source::Store => counters.count(Counter::RemoteHit),
            _ if caller.is_reload => counters.count_miss(MissReason::Refreshed),
            _ => counters.count_miss(self.miss_reason.unwrap_or(MissReason::Absent)),
        }
    }
}
