//! The machine's first step for a call inside another's body, which is to depend on its entry.

use std::sync::Arc;

use super::binding::Lookup;
use super::caller::Caller;
use super::machine::Machine;
use super::reader::{Request, Want};
use super::state::{Miss, State, Storing};
use crate::format::{Entry, Label, StampName};
use crate::memory::Source;
use crate::store::Stamps;

impl Machine {
    /// The labels whose eviction ends this entry, whatever its value.
    pub(super) fn own_labels(&self, caller: &Caller) -> Vec<Label> {
        let name = &caller.binding.namespace.name;
        let own = [Label::of_entry(name, &self.key), Label::of_cache(name)];
        own.into_iter().chain(self.labels.as_slice().iter().cloned()).collect()
    }

    pub(super) fn depended(
        &mut self,
        is_cached: bool,
        stamps: Option<Arc<Stamps>>,
        caller: &mut Caller,
    ) {
        if !is_cached {
            self.is_counted = true;
            self.state = match caller.want {
                Want::Peek => State::Done(None),
                _ => State::Load(Miss::default(), Storing::Never),
            };
            return;
        }
        self.stamps = stamps.filter(|_| caller.binding.shared.is_none());
        let (binding, mut found) = (caller.binding.clone(), None);
        let request =
            Request { want: caller.want, labels: &self.labels, fingerprint: &self.fingerprint };
        let (key, hit) = (self.key.borrowed(), &mut |entry: &Entry| found = Some(entry.clone()));
        // A caller without a body takes what there is, and its dependent is then not stored.
        let is_usable = |entry: &Entry| caller.want == Want::Peek || self.has_stamps_of(entry);
        let is_in_vain = || self.find_in_memory(caller).is_some_and(|entry| !is_usable(&entry));
        // A caller that was turned back here stays in its flight.
        let may_look = caller.may_use_memory() && !caller.must_reload(&self.key);
        let lookup = match may_look && self.member.is_none() && !is_in_vain() {
            true => binding.or_own_field(binding.lookup(key, &request, hit), key, &request, hit),
            false => Lookup::Continue(None),
        };
        let (is_hit, due) = match lookup {
            Lookup::Hit => (true, None),
            Lookup::Continue(due) => (false, due.filter(|due| is_usable(&due.entry))),
        };
        let found = found.filter(is_usable);
        self.is_counted |= is_hit;
        if found.is_some() {
            self.state = self.finish(found, Source::Memory, caller);
            return;
        }
        if let Some(field) = due.as_ref().and_then(|due| due.field) {
            self.key = self.key.in_field(field);
        }
        self.start(due, false, caller);
    }

    /// Whether a `local` entry was loaded after the very stamps that the dependent has just taken.
    ///
    /// Otherwise another process may have evicted it, and the notice may not be here yet.
    pub(super) fn has_stamps_of(&self, entry: &Entry) -> bool {
        let Some(taken) = &self.stamps else { return true };
        let matches =
            |name: StampName| entry.stamp(&name).is_some_and(|id| taken.id(&name) == Some(id));
        entry.is_stamped && StampName::for_labels(entry.labels()).skip(1).all(matches)
    }
}
