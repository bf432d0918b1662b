//! A single call up to its first await. This is the whole of an in-process hit.

use std::sync::Arc;

use super::{Kind, Miss, Site};
use crate::key::{KeyRef, Labels};
use crate::load::{Lookup, Want};
use crate::manager::{Binding, Global, Scope};
use crate::stats::Event;
use crate::value::Value;
use crate::{CacheManager, KeyError};

/// A call with its types erased. Its methods return `None` if the in-process tier answered.
pub(crate) struct Query<'a> {
    pub(crate) key: Result<KeyRef<'a>, KeyError>,
    pub(crate) labels: &'a Labels,
    pub(crate) want: Want,
    /// Is shown the value of a hit, unless that is "not found".
    pub(crate) hit: &'a mut dyn FnMut(&Value),
}

impl Query<'_> {
    #[inline(never)]
    pub(super) fn at_site(
        &mut self,
        site: &Site,
        manager: Option<&CacheManager>,
        kind: &Kind,
    ) -> Option<Miss> {
        if manager.is_none() && Scope::is_absent() {
            self.ask(site.bind_globally(Global::current(), kind))
        } else {
            self.with_own_manager(site, manager, kind)
        }
    }

    #[inline(never)]
    pub(crate) fn at_binding(&mut self, binding: &Arc<Binding>) -> Option<Miss> {
        if Scope::may_read() { self.ask(binding) } else { Some(Miss::UNCACHED) }
    }

    #[inline(never)]
    fn with_own_manager(
        &mut self,
        site: &Site,
        manager: Option<&CacheManager>,
        kind: &Kind,
    ) -> Option<Miss> {
        Scope::with_manager(manager, |manager, may_read| {
            if may_read { self.ask(site.bind(manager, kind)) } else { Some(Miss::UNCACHED) }
        })
    }

    #[inline(always)]
    fn ask(&mut self, binding: &Arc<Binding>) -> Option<Miss> {
        match self.key {
            _ if !binding.policy.enabled => Some(Miss::UNCACHED),
            // Apart, each kind of key stays in registers. Copying the enum stalls the processor.
            Ok(KeyRef::Number(number)) => self.look_up(binding, KeyRef::Number(number)),
            Ok(KeyRef::Text(text)) => self.look_up(binding, KeyRef::Text(text)),
            Err(cause) => {
                binding.namespace.note_once(Event::Uncacheable, &cause);
                Some(Miss::UNCACHED)
            }
        }
    }

    #[inline(always)]
    fn look_up(&mut self, binding: &Arc<Binding>, key: KeyRef<'_>) -> Option<Miss> {
        match binding.lookup(key, self.labels.as_slice(), self.want, self.hit) {
            Lookup::Hit => None,
            Lookup::Pass(chore) => {
                Some(Miss::new(binding, self.want, key.to_key(), self.labels, chore))
            }
        }
    }
}
