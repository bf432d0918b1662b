//! The machine's steps after the body: storing its value, or falling back on an older one.

use super::caller::Caller;
use super::dependencies::Dependencies;
use super::loaded::{Circumstances, Loaded};
use super::machine::Machine;
use super::state::{Fill, Miss, State, Storing};
use crate::format::Entry;
use crate::memory::{Exit, Snapshot, Source, Validity};
use crate::stats::Counter;
use crate::store::{Stamps, Stored, WriteKind, Written};
use crate::writer::WriterError;

impl Machine {
    pub(super) fn loaded(
        &mut self,
        miss: &Miss,
        storing: Storing,
        loaded: Loaded,
        (body_began, dependencies): (Snapshot, &Dependencies),
        caller: &Caller,
    ) -> State {
        let (binding, policy) = (&*caller.binding, &caller.policy);
        if let Some(dependent) = &caller.dependent {
            dependent.add(&Dependencies::late(
                loaded.options.result_tags.as_slice(),
                loaded.deadline(caller.now),
            ));
        }
        let before = match &storing {
            _ if let Some(cached) = miss.verified() => {
                return self.verified(cached, loaded, caller);
            }
            Storing::Never => {
                // It has stopped waiting for another's load, which may store an older value.
                if self.member.is_some() && !self.is_reentrant {
                    self.end_reload(|| false, true, caller);
                }
                return State::Done(loaded.value);
            }
            Storing::Fenced(fence) => Some(&*fence.stamps),
            Storing::InProcess => self.stamps.as_deref(),
        };
        // A local value keeps its own stamps, so that it can answer the next nested call too.
        let own = self.stamps.as_ref().map(|_| self.own_labels(caller));
        let (declared, key) = (own.as_deref().unwrap_or(self.labels.as_slice()), self.fingerprint);
        let log = before.and_then(Stamps::log_position).or(dependencies.log_position());
        let body = body_began.at..caller.now;
        let entry = loaded.entry(
            &Circumstances { declared, key, body, before, dependencies },
            binding,
            policy,
        );
        // An error inside a value is no news of the entry.
        let is_news = entry.is_ok();
        let has_changed = caller.is_reload
            && match miss.replaced_answer() {
                Some(old) => caller.differs(&loaded, old.as_ref()) != Some(false),
                // Dependents can outlive an entry. The body around a nested call is one, and would be voided.
                None => caller.visited.is_outermost(),
            };
        let mut fill = Fill {
            has_changed,
            answer: Some(loaded.value),
            entry: entry.ok().flatten(),
            write: None,
            body_began,
        };
        let (next, is_storable) = match (storing, &fill.entry) {
            (Storing::Fenced(_), Some(entry)) if !entry.is_stamped => {
                // Something that it was computed from has changed, or could not be followed.
                binding.namespace.note_rejected_fill();
                return State::Fill(fill.into());
            }
            (Storing::InProcess | Storing::Never, Some(entry)) => {
                let known = Some((caller.unconfirmed_validity(&self.key), body_began));
                if !self.share(entry, Source::Load, known, true, caller) && binding.shared.is_none()
                {
                    binding.count(Counter::RejectedFill);
                }
                // It is still there if the new value was too large to keep.
                miss.stand_in().inspect(|&id| binding.memory.discard(&self.key, id));
                let is_held = || {
                    binding
                        .memory
                        .find(&self.key, caller.now)
                        .is_some_and(|held| held.id == entry.id)
                };
                self.end_reload(|| binding.shared.is_none() && is_held(), has_changed, caller);
                (State::Done(fill.answer.flatten()), true)
            }
            (Storing::InProcess | Storing::Never, None) => {
                (self.filled(fill, None, body_began, caller), false)
            }
            (Storing::Fenced(fence), entry) => {
                fill.write = binding.records().zip(entry.as_ref()).and_then(|(records, entry)| {
                    let kind = if has_changed { WriteKind::Replace } else { WriteKind::Fill };
                    let write = records.encode(
                        (&self.key, kind),
                        (entry, &loaded.views),
                        (fence, log),
                        policy,
                    );
                    write.inspect_err(|cause| binding.note_refusal(cause)).ok()
                });
                let is_storable = fill.write.is_some();
                (State::Fill(fill.into()), is_storable)
            }
        };
        if !is_storable {
            self.discard_outage_copy(caller);
            miss.fallback.iter().for_each(|entry| caller.delay_retries(entry));
            if is_news && caller.may_have_stand_in(miss) {
                binding.evict(&self.key);
            }
        }
        next
    }

    /// The source has turned the call down, so no older value may answer it, now or later.
    pub(super) fn refused(
        &mut self,
        miss: &Miss,
        storing: &Storing,
        began: Snapshot,
        caller: &Caller,
    ) -> State {
        caller.binding.count(Counter::FailedLoad);
        self.discard_outage_copy(caller);
        if miss.fallback.is_none() && !caller.may_have_stand_in(miss) && !caller.is_reload {
            return State::Failed;
        }
        caller.binding.evict(&self.key);
        let Storing::Fenced(_) = storing else { return State::Failed };
        // The release of the lease waits for the eviction.
        let fill =
            Fill { answer: None, entry: None, write: None, body_began: began, has_changed: false };
        State::Fill(fill.into())
    }

    pub(super) fn filled(
        &mut self,
        fill: Fill,
        written: Option<Written>,
        snapshot: Snapshot,
        caller: &Caller,
    ) -> State {
        let namespace = &caller.binding.namespace;
        let Some(mut entry) = fill.entry else {
            self.member(caller).exit = Exit::Failed;
            self.end_reload(|| false, fill.has_changed, caller);
            self.member = None;
            return fill.answer.map_or(State::Failed, State::Done);
        };
        let (entry, known, may_keep) = match written {
            Some(Ok(Some(stored))) => (stored, (Validity::Confirmed, snapshot), true),
            Some(Ok(None)) => {
                namespace.note_rejected_fill();
                (entry, (Validity::AtSnapshot, fill.body_began), false)
            }
            Some(Err(error)) => {
                namespace.note_error(&error);
                entry.is_stamped = false;
                (entry, (caller.unconfirmed_validity(&self.key), fill.body_began), true)
            }
            None => (entry, (Validity::AtSnapshot, fill.body_began), false),
        };
        self.share(&entry, Source::Load, Some(known), may_keep, caller);
        self.end_reload(|| known.0 == Validity::Confirmed, fill.has_changed, caller);
        State::Done(fill.answer.flatten())
    }

    /// After a load that a `refresh` block asked for, no other answer may be left in the cache.
    fn end_reload(&self, is_stored: impl FnOnce() -> bool, has_changed: bool, caller: &Caller) {
        let Caller { binding, is_reload: true, visited, .. } = caller else { return };
        if !is_stored() {
            binding.evict(&self.key);
        } else if has_changed {
            binding.evict_remains(&self.key);
        }
        visited.insert(binding, &self.key);
    }

    pub(super) fn load_failed(&mut self, miss: Miss, began: Snapshot, caller: &Caller) -> State {
        let (memory, policy) = (&caller.binding.memory, &caller.policy);
        caller.binding.count(Counter::FailedLoad);
        let (Some(fallback), Some(member)) = (miss.fallback, &self.member) else {
            return State::Failed;
        };
        caller.delay_retries(&fallback);
        State::Recover((!memory.was_evicted(member, &fallback, began, policy)).then_some(fallback))
    }

    /// Answers with what the store or the process still has, even if that has expired.
    ///
    /// `unconfirmed` is used only if the store could not be asked.
    pub(super) fn fall_back(
        &mut self,
        stored: Option<Result<Stored, WriterError>>,
        unconfirmed: Option<Box<Entry>>,
        caller: &Caller,
    ) -> Option<State> {
        let note_error = |error: &_| caller.binding.namespace.note_error(error);
        let mut entry = match stored.and_then(|stored| stored.inspect_err(note_error).ok()) {
            Some(Stored::Valid(entry)) => entry,
            Some(_) => return None,
            None if caller.binding.shared.is_some() => *unconfirmed?,
            None => self.find_in_memory(caller).filter(|entry| self.has_stamps_of(entry))?,
        };
        entry.expiry.limit_age(caller.age_limit(&entry));
        let source = if caller.is_fresh(&entry) { Source::Load } else { Source::Stale };
        let is_usable = self.accepts(&entry, caller) && caller.can_fall_back_on(&entry);
        is_usable.then(|| self.finish(Some(entry), source, caller))
    }
}
