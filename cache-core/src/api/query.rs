//! A call up to its first await, with its types erased. This is the whole of an in-process hit.

use std::sync::Arc;

use super::continuation::Continuation;
use super::key::EncodedKey;
use super::site::Instance;
use crate::engine::{
    Binding, Context, Driver, Global, Lookup, Manager, Reads, Request, Surroundings, Want,
};
use crate::format::{Entry, KeyRef, Labels};
use crate::stats::Counter;

/// Its methods return `None` if the in-process tier answered.
pub(super) struct Query<'a> {
    pub(super) key: &'a EncodedKey<'a>,
    pub(super) labels: &'a Labels,
    pub(super) want: Want,
    /// Is shown the entry of a hit.
    pub(super) hit: &'a mut dyn FnMut(&Entry),
}

impl<'a> Query<'a> {
    #[inline(never)]
    pub(super) fn at_site(
        &mut self,
        site: &Instance<'_>,
        manager: Option<&Arc<Manager>>,
    ) -> Option<Continuation> {
        if manager.is_none() && Context::is_absent() {
            self.ask(site.bind_globally(Global::current()))
        } else {
            self.in_context(site, manager)
        }
    }

    #[inline(never)]
    pub(super) fn at_binding(&mut self, binding: &Arc<Binding>) -> Option<Continuation> {
        self.ask_in(Context::surroundings(), binding)
    }

    #[inline(never)]
    fn in_context(
        &mut self,
        site: &Instance<'_>,
        manager: Option<&Arc<Manager>>,
    ) -> Option<Continuation> {
        Context::with_manager(manager, |manager, around| match around {
            Surroundings { reads: Reads::Skipped, is_nested: false } => {
                Some(Continuation::UNCACHED)
            }
            _ => self.ask_in(around, site.bind(manager)),
        })
    }

    #[inline(always)]
    fn ask_in(&mut self, around: Surroundings, binding: &Arc<Binding>) -> Option<Continuation> {
        match (around != Surroundings::PLAIN).then(|| self.in_block(around, binding)).flatten() {
            None => self.ask(binding),
            rest => rest,
        }
    }

    /// The whole call, if a body depends on it or it must not simply be looked up.
    #[inline(never)]
    fn in_block(&self, around: Surroundings, binding: &Arc<Binding>) -> Option<Continuation> {
        let is_cached = around.reads != Reads::Skipped && binding.policy.is_enabled();
        let uncached = (!is_cached).then_some(Continuation::UNCACHED);
        let Ok(key) = self.key.text else { return uncached };
        let mut driver = Driver::new(binding.clone(), self.want);
        if driver.is_nested() {
            driver.add_nested(key.to_key(), &self.request(), is_cached);
        } else if is_cached && driver.is_reload() {
            driver.add(key.to_key(), &self.request(), None, false);
        } else {
            return uncached;
        }
        Some(Continuation::of(driver))
    }

    #[inline(always)]
    fn ask(&mut self, binding: &Arc<Binding>) -> Option<Continuation> {
        match self.key.text {
            _ if !binding.policy.is_enabled() => Some(Continuation::UNCACHED),
            // One arm for each kind of key keeps it in registers, which is faster than copying the enum.
            Ok(KeyRef::Number(number)) => self.look_up(binding, KeyRef::Number(number)),
            Ok(KeyRef::Text(text)) => self.look_up(binding, KeyRef::Text(text)),
            Err(cause) => {
                binding.namespace.note_once(Counter::Uncacheable, &cause);
                Some(Continuation::UNCACHED)
            }
        }
    }

    #[inline(always)]
    fn look_up(&mut self, binding: &Arc<Binding>, key: KeyRef<'_>) -> Option<Continuation> {
        match binding.lookup(key, &self.request(), self.hit) {
            Lookup::Hit => None,
            missed => self.go_on(binding, missed),
        }
    }

    #[inline(never)]
    fn go_on(&mut self, binding: &Arc<Binding>, missed: Lookup) -> Option<Continuation> {
        let (key, request) = (self.key.text.expect("only a key is looked up"), self.request());
        match binding.or_own_field(missed, key, &request, self.hit) {
            Lookup::Hit => None,
            Lookup::Continue(due) => {
                Some(Continuation::of(Driver::single(binding, key, &request, due)))
            }
        }
    }

    #[inline(always)]
    fn request(&self) -> Request<'a> {
        Request { want: self.want, labels: self.labels, fingerprint: &self.key.fingerprint }
    }
}
