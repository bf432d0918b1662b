use std::fmt;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use serde::Serialize;
use tracing::Instrument;

use super::body::Rest;
use super::{Access, Holding, Returns, Site, body};
use crate::key::{KeyBuffer, KeyRef, Labels};
use crate::load::{Chore, Load, Lookup, Outcome, Step, Verdict, Want};
use crate::manager::{Binding, Scope};
use crate::stats::Event;
use crate::value::Value;
use crate::{CacheManager, KeyError};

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

/// A call that the in-process tier did not answer.
pub struct Miss(pub(crate) Option<Box<Load>>);

/// What the in-process tier has for a call.
pub(crate) type Begun<V> = ControlFlow<Option<V>, Miss>;

impl Miss {
    /// A call that runs its body and leaves the cache alone.
    pub const UNCACHED: Self = Self(None);

    /// Answers at once if it can. This is the whole of an in-process hit.
    #[inline(always)]
    pub(crate) fn begin<K: Serialize + ?Sized, V>(
        binding: &Arc<Binding>,
        want: Want,
        copy: fn(&Value) -> V,
        key: &K,
        labels: &Labels,
    ) -> Result<Begun<V>, KeyError> {
        if !binding.policy.enabled {
            return Ok(Continue(Self::UNCACHED));
        }
        let mut buffer = KeyBuffer::new();
        let key = KeyRef::encode(key, &mut buffer)
            .inspect_err(|cause| binding.namespace.note_once(Event::Uncacheable, cause))?;
        Ok(match binding.lookup(key, labels.as_slice(), want, copy) {
            Lookup::Hit(value) => Break(value),
            Lookup::Pass(chore) => Continue(Self::new(binding, want, key, labels, chore)),
        })
    }

    #[inline(never)]
    fn begin_in_scope<K: Serialize + ?Sized, V>(
        site: &Site,
        manager: Option<&CacheManager>,
        (want, access): (Want, Access<V>),
        key: &K,
        labels: &Labels,
    ) -> Result<Begun<V>, KeyError> {
        Scope::with_manager(manager, |manager, may_read| match may_read {
            true => Self::begin(site.bind(manager, access), want, access.copy, key, labels),
            false => Ok(Continue(Self::UNCACHED)),
        })
    }

    #[inline(never)]
    fn new(
        binding: &Arc<Binding>,
        want: Want,
        key: KeyRef<'_>,
        labels: &Labels,
        chore: Option<(u64, Chore)>,
    ) -> Self {
        let mut load = Load::new(binding.clone(), want);
        load.add(key.to_key(), labels.clone(), chore);
        Self(Some(load))
    }
}

impl<R, V, H> Call<R, V, H> {
    /// Answers from the in-process tier if it can.
    #[inline]
    pub fn begin<K: Serialize + ?Sized>(
        self,
        site: &Site,
        manager: Option<&CacheManager>,
        key: &K,
        labels: &Labels,
    ) -> ControlFlow<R, Miss> {
        let want = self.returns.want;
        let begun = match Scope::unscoped(manager) {
            Some(manager) => {
                Miss::begin(site.bind(manager, self.access), want, self.access.copy, key, labels)
            }
            None => Miss::begin_in_scope(site, manager, (want, self.access), key, labels),
        };
        begun.unwrap_or(Continue(Miss::UNCACHED)).map_break(self.returns.join)
    }

    /// Takes the call the rest of the way. The body is a closure so that its future exists once.
    pub async fn run<F: Future<Output = R>>(
        self,
        mut miss: Miss,
        body: impl FnOnce() -> F,
        judge: impl FnOnce(&V) -> Verdict,
    ) -> R {
        if let Some(load) = &mut miss.0
            && load.advance().await == Step::Done
        {
            return self.answer(load);
        }
        let rest = match self.settle(body::run(miss.0.as_deref_mut(), body).await, &mut miss, judge)
        {
            Ok(rest) => rest,
            Err(result) => return result,
        };
        let failed = rest.finish().await;
        failed
            .unwrap_or_else(|| self.answer(miss.0.as_mut().expect("an uncached call has returned")))
    }

    fn settle(
        self,
        result: R,
        miss: &mut Miss,
        judge: impl FnOnce(&V) -> Verdict,
    ) -> Result<Rest<'_, R, H>, R> {
        let Some(load) = &mut miss.0 else { return Err(result) };
        let outcome = |value| Ok([outcome(value, self.access.share, judge)]);
        body::settle(result, load, (self.returns, self.holding), outcome)
    }

    /// Like [`Call::run`], but an early refresh goes on in a spawned task.
    ///
    /// `own` copies the arguments, and is called only if the body may have to run.
    pub async fn run_detachable<B, J, F>(self, mut miss: Miss, own: impl FnOnce() -> (B, J)) -> R
    where
        B: FnOnce() -> F + Send + 'static,
        J: FnOnce(&V) -> Verdict + Send + 'static,
        F: Future<Output = R> + Send + 'static,
        R: 'static,
        V: 'static,
        H: Send + 'static,
    {
        if let Some(load) = &mut miss.0 {
            load.allow_detach();
            match load.advance().await {
                Step::Done => return self.answer(load),
                Step::RunBody => {}
                Step::Detach => {
                    let current = load.refreshed_value().map(self.access.take);
                    let (body, judge) = own();
                    let refresh = async move { drop(self.run(miss, body, judge).await) };
                    tokio::spawn(CacheManager::current().scope(refresh).in_current_span());
                    return (self.returns.join)(current);
                }
            }
        }
        let (body, judge) = own();
        self.run(miss, body, judge).await
    }

    #[inline(never)]
    fn answer(self, load: &mut Load) -> R {
        (self.returns.join)(load.take_answers().next().flatten().map(self.access.take))
    }
}

pub(super) fn outcome<V>(
    value: Option<V>,
    share: fn(V) -> Value,
    judge: impl FnOnce(&V) -> Verdict,
) -> Outcome {
    Outcome { verdict: value.as_ref().map(judge).unwrap_or_default(), value: value.map(share) }
}

/// The judge of a function with no option that reads `result`.
pub fn no_verdict<V>(_: &V) -> Verdict {
    Verdict::default()
}

impl<R, V, H> Clone for Call<R, V, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, V, H> Copy for Call<R, V, H> {}

impl fmt::Debug for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Miss").finish_non_exhaustive()
    }
}
