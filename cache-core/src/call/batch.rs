use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use serde::Serialize;

use super::probe::Probe;
use super::single::outcome;
use super::{Access, Holding, Returns, Site, body};
use crate::CacheManager;
use crate::key::{Key, KeyBuffer, KeyRef, Labels};
use crate::load::{Detach, Load, Lookup, Step, Verdict, Want};
use crate::manager::{Binding, Scope};
use crate::stats::Event;
use crate::value::Value;

/// What a batch function returns its values in.
#[diagnostic::on_unimplemented(
    message = "a batch function cannot return `{Self}`",
    label = "expected a `HashMap` or `BTreeMap` from key to value, alone or in a `Result`"
)]
pub trait BatchMap<K, V>: FromIterator<(K, V)> {
    /// Removes one value.
    fn take(&mut self, key: &K) -> Option<V>;
}

#[diagnostic::do_not_recommend]
impl<K: Eq + Hash, V, S: BuildHasher + Default> BatchMap<K, V> for HashMap<K, V, S> {
    fn take(&mut self, key: &K) -> Option<V> {
        self.remove(key)
    }
}

#[diagnostic::do_not_recommend]
impl<K: Ord, V> BatchMap<K, V> for BTreeMap<K, V> {
    fn take(&mut self, key: &K) -> Option<V> {
        self.remove(key)
    }
}

/// How a map `M` holds values `V` under keys `K`.
#[derive(Debug)]
pub struct Entries<M, K, V> {
    take: fn(&mut M, &K) -> Option<V>,
    collect: fn(Vec<(K, V)>) -> M,
}

impl<M> Probe<M> {
    /// Treats the type as a batch's map.
    pub fn entries<K, V>(self) -> Entries<M, K, V>
    where
        M: BatchMap<K, V>,
    {
        Entries { take: M::take, collect: M::from_iter }
    }
}

impl<M, K, V> Entries<M, K, V> {
    /// A probe of the value type.
    pub fn value(&self) -> Probe<V> {
        Probe::new()
    }
}

/// The argument that `keys` names.
pub fn elements<E>(keys: &[E]) -> &[E] {
    keys
}

/// One call of a batch function that takes elements `E` and returns a map `M` from `K` to `V`.
pub struct Batch<E, M, K, V> {
    entries: Entries<M, K, V>,
    access: Access<V>,
    binding: Arc<Binding>,
    may_read: bool,
    count: usize,
    load: Box<Load>,
    /// The element behind each key of the load.
    elements: Vec<E>,
    /// The index of each key, and whether it is cached.
    indices: foldhash::HashMap<(Key, bool), usize>,
    /// Further elements with the key at an index.
    repeats: Vec<(E, usize)>,
    found: Vec<(K, V)>,
}

impl<E: Clone, M, K: From<E>, V> Batch<E, M, K, V> {
    /// A batch with room for `count` elements.
    pub fn new(
        site: &Site,
        manager: Option<&CacheManager>,
        access: Access<V>,
        entries: Entries<M, K, V>,
        count: usize,
    ) -> Box<Self> {
        Scope::with_manager(manager, |manager, may_read| {
            let binding = site.bind(manager, &access.kind);
            Box::new(Self {
                entries,
                access,
                binding: binding.clone(),
                may_read: may_read && binding.policy.enabled,
                count,
                load: Load::new(binding.clone(), Want::ValueOrNone),
                elements: Vec::new(),
                indices: HashMap::default(),
                repeats: Vec::new(),
                found: Vec::with_capacity(count),
            })
        })
    }

    /// Adds an element, which is cached under `key` if `condition` holds.
    pub fn add(&mut self, element: &E, condition: bool, key: &impl Serialize, labels: Labels) {
        let mut buffer = KeyBuffer::new();
        let key = match KeyRef::encode(key, &mut buffer) {
            Ok(key) => key,
            Err(cause) => {
                self.binding.namespace.note_once(Event::Uncacheable, &cause);
                self.load.add_uncached();
                return self.elements.push(element.clone());
            }
        };
        let is_cached = condition && self.may_read;
        let hit = &mut |value: &Value| {
            self.found.push((element.clone().into(), (self.access.copy)(value)));
        };
        let lookup =
            is_cached.then(|| self.binding.lookup(key, labels.as_slice(), Want::ValueOrNone, hit));
        let chore = match lookup {
            Some(Lookup::Hit) => return,
            Some(Lookup::Pass(chore)) => chore,
            None => None,
        };
        let (key, next) = (key.to_key(), self.elements.len());
        if next == 0 {
            // Not before, as a batch that the process can answer needs none of this.
            let left = self.count - self.found.len();
            self.elements.reserve(left);
            self.indices.reserve(left);
            self.load.reserve(left);
        }
        let index = *self.indices.entry((key.clone(), is_cached)).or_insert(next);
        if index != next {
            return self.repeats.push((element.clone(), index));
        }
        self.elements.push(element.clone());
        if is_cached { self.load.add(key, labels, chore) } else { self.load.add_uncached() }
    }

    /// The elements that the body must run for next, if any.
    pub async fn missing(&mut self) -> Option<Vec<E>> {
        let step = self.load.advance(Detach::Never).await;
        (step == Step::RunBody)
            .then(|| self.load.loading().map(|i| self.elements[i].clone()).collect())
    }

    /// Runs the body for those elements. Returns its result if the caller must get that.
    pub async fn run<R, H, F: Future<Output = R>>(
        &mut self,
        returns: Returns<R, M>,
        holding: Holding<R, H>,
        body: impl FnOnce() -> F,
        judge: impl Fn(&E, &V) -> Verdict,
    ) -> Option<R> {
        let missing: Vec<_> =
            self.load.loading().map(|index| self.elements[index].clone()).collect();
        let (take, share) = (self.entries.take, self.access.share);
        let outcomes = move |map: Option<M>| {
            // With no map at all, nothing is known about any element.
            let mut map = map.ok_or_else(|| (returns.join)(None))?;
            let outcome = |element: E| {
                let value = take(&mut map, &element.clone().into());
                outcome(value, share, |value| judge(&element, value))
            };
            Ok(missing.into_iter().map(outcome).collect::<Vec<_>>())
        };
        let load = &mut *self.load;
        let rest = match body::settle(
            body::run(Some(load), body).await,
            load,
            (returns, holding),
            outcomes,
        ) {
            Ok(rest) => rest,
            Err(failed) => return Some(failed),
        };
        rest.finish().await
    }

    /// The values that were found.
    pub fn finish<R>(mut self, returns: Returns<R, M>) -> R {
        let answers: Vec<_> = self.load.take_answers().collect();
        for (element, index) in self.repeats {
            self.found
                .extend(answers[index].as_ref().map(|v| (element.into(), (self.access.copy)(v))));
        }
        for (element, answer) in self.elements.into_iter().zip(answers) {
            self.found.extend(answer.map(|value| (element.into(), (self.access.take)(value))));
        }
        (returns.join)(Some((self.entries.collect)(self.found)))
    }
}

impl<E, M, K, V> fmt::Debug for Batch<E, M, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").finish_non_exhaustive()
    }
}
