//! A call for one key.

use std::ops::ControlFlow::{self, Break, Continue};

use super::access::Access;
use super::continuation::Continuation;
use super::holding::Holding;
use super::key::EncodedKey;
use super::manager::CacheManager;
use super::query::Query;
use super::returns::Returns;
use super::site::{Attribute, Site};
use crate::engine::ResultOptions;
use crate::format::{Entry, Labels, Value};

/// What the compiler found out about a function that returns `R`.
#[derive(Debug)]
pub struct Call<R, V, H> {
    /// How `R` holds the value.
    pub returns: Returns<R, V>,
    /// How the value is cached.
    pub access: Access<V>,
    /// How much of `R` can be held across an await.
    pub holding: Holding<R, H>,
}

impl<R, V, H> Call<R, V, H> {
    /// Answers from the in-process tier if it can.
    #[inline(always)]
    pub fn begin(
        call: impl Fn() -> Self + Copy,
        (site, attribute): (&Site, impl Fn() -> Attribute),
        manager: Option<&CacheManager>,
        key: &EncodedKey<'_>,
        labels: &Labels,
    ) -> ControlFlow<R, Continuation> {
        let mut value = None;
        let hit = &mut |entry: &Entry| value = entry.value.as_ref().map(call().access.copy);
        let mut query = Query { key, labels, want: call().returns.want, hit };
        let (kind, manager) = (move || call().access.kind, manager.map(|manager| &manager.0));
        match site.with(attribute, kind, |site| query.at_site(site, manager)) {
            Some(rest) => Continue(rest),
            None => Break((call().returns.join)(value)),
        }
    }

    pub(super) fn answer(self, value: Option<Value>) -> R {
        (self.returns.join)(value.map(self.access.take))
    }
}

/// The result options of a function that has none.
pub fn no_result_options<V>(_: &V) -> ResultOptions {
    ResultOptions::default()
}

/// `stale_when` where it is not given.
pub fn any_error<R>(_: &R) -> bool {
    true
}

/// `unless_error` where it is not given.
pub fn no_error<R>(_: &R) -> bool {
    false
}

impl<R, V, H> Clone for Call<R, V, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, V, H> Copy for Call<R, V, H> {}
