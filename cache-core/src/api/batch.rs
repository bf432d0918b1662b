use std::collections::HashMap;
use std::sync::Arc;

use super::access::Access;
use super::body;
use super::collection::{Answers, Collection, Rows};
use super::continuation::Continuation;
use super::holding::Holding;
use super::key::EncodedKey;
use super::manager::CacheManager;
use super::returns::Returns;
use super::site::{Attribute, Site};
use crate::engine::{
    Binding, Context, Driver, Loaded, Lookup, Next, Reads, Request, ResultOptions, Surroundings,
    Want,
};
use crate::format::{Entry, Fingerprint, Key, Labels, Lookalikes};
use crate::stats::Counter;

const SEVERAL_ROWS: &str = "several items of a batch have one `element_key`; \
    to cache them, return a map from each key to a `Vec`";

/// The argument that `keys` names.
pub fn elements<E>(keys: &[E]) -> &[E] {
    keys
}

/// One call of a batch function that takes elements `E` and returns a collection `M` from `K` to `V`.
#[expect(missing_debug_implementations, reason = "only generated code has one")]
pub struct Batch<E, M, K, V> {
    collection: Collection<M, K, V>,
    access: Access<V>,
    binding: Arc<Binding>,
    want: Want,
    may_read: bool,
    is_run_once: bool,
    count: usize,
    rest: Continuation,
    /// The element behind each key of the driver.
    elements: Vec<E>,
    /// For each key and whether it is cached, its index and its fingerprint.
    indices: foldhash::HashMap<(Key, bool), (usize, Fingerprint)>,
    /// Further elements with the key at an index.
    repeats: Vec<(E, usize)>,
    answers: Answers<K, V>,
}

impl<E: Clone, M, K: From<E>, V> Batch<E, M, K, V> {
    /// A batch with room for `count` elements.
    pub fn new(
        (site, attribute): (&Site, impl Fn() -> Attribute),
        manager: Option<&CacheManager>,
        access: Access<V>,
        collection: Collection<M, K, V>,
        count: usize,
    ) -> Box<Self> {
        Context::with_manager(manager.map(|manager| &manager.0), |manager, around| {
            let binding = site.with(attribute, || access.kind, |site| site.bind(manager));
            Self::of((binding, around), Want::ValueOrNone, access, collection, count)
        })
    }

    pub(super) fn of(
        (binding, around): (&Arc<Binding>, Surroundings),
        want: Want,
        access: Access<V>,
        collection: Collection<M, K, V>,
        count: usize,
    ) -> Box<Self> {
        let found = Vec::with_capacity(count);
        Box::new(Self {
            collection,
            access,
            binding: binding.clone(),
            want,
            may_read: around.reads != Reads::Skipped && binding.policy.is_enabled(),
            is_run_once: false,
            count,
            rest: Continuation::of(Driver::new(binding.clone(), want)),
            elements: Vec::new(),
            indices: HashMap::default(),
            repeats: Vec::new(),
            answers: Answers { asked: Vec::new(), found, further: Vec::new(), unasked: Vec::new() },
        })
    }

    /// Has the body run at most once, unless it `can_repeat`.
    pub fn allow_repeats(&mut self, can_repeat: bool) {
        self.is_run_once |= !can_repeat;
    }

    /// Adds an element, which is cached under `key` if `condition` holds.
    pub fn add(&mut self, element: &E, condition: bool, key: &EncodedKey<'_>, labels: &Labels) {
        self.answers.asked.extend(self.collection.is_list().then(|| element.clone().into()));
        let request = Request { want: self.want, labels, fingerprint: &key.fingerprint };
        let key = match key.text {
            Ok(key) => key,
            Err(cause) => {
                self.binding.namespace.note_once(Counter::Uncacheable, &cause);
                self.driver().add_uncached(Key::Text([].into()));
                return self.elements.push(element.clone());
            }
        };
        let is_cached = condition && self.may_read;
        let (is_nested, is_reload) = (self.driver().is_nested(), self.driver().is_reload());
        let hit = &mut |entry: &Entry| {
            let value = entry.value.as_ref().map(self.access.copy);
            self.answers.found.extend(value.map(|value| (element.clone().into(), value)));
        };
        let lookup = (is_cached && !is_nested && !is_reload).then(|| {
            let found = self.binding.lookup(key, &request, hit);
            self.binding.or_own_field(found, key, &request, hit)
        });
        let due = match lookup {
            Some(Lookup::Hit) => return,
            Some(Lookup::Continue(due)) => due,
            None => None,
        };
        let (key, next) = (key.to_key(), self.elements.len());
        if next == 0 {
            // Not before, as a batch that the process can answer needs none of this.
            let left = self.count.saturating_sub(self.answers.found.len());
            self.elements.reserve(left);
            self.indices.reserve(left);
            self.driver().reserve(left);
        }
        let (index, first) =
            *self.indices.entry((key.clone(), is_cached)).or_insert((next, *request.fingerprint));
        if index != next && first == *request.fingerprint {
            return self.repeats.push((element.clone(), index));
        }
        self.elements.push(element.clone());
        // Of keys that only their fingerprints tell apart, the first gets the entry.
        match is_cached && index == next {
            is_cached if is_nested => self.driver().add_nested(key, &request, is_cached),
            true => self.driver().add(key, &request, due, false),
            false => self.driver().add_uncached(key),
        }
    }

    /// The elements that the body must run for next, if any.
    pub async fn missing(&mut self) -> Option<Vec<E>> {
        if self.rest.advance().await != Next::RunBody {
            return None;
        } else if self.is_run_once {
            self.driver().load_all_now();
        }
        Some(self.loading())
    }

    /// Runs the body for those elements. Returns its result if the caller must get that.
    pub async fn run<R, H, F: Future<Output = R>>(
        &mut self,
        returns: Returns<R, M>,
        holding: Holding<R, H>,
        body: impl FnOnce() -> F,
        options: impl Fn(&E, &V) -> ResultOptions,
        stale_when: impl FnOnce(&R) -> bool,
    ) -> Option<R> {
        let missing = self.loading();
        let keys = Vec::from_iter(self.driver().loading().map(|(_, key)| key.clone()));
        let Self { collection, access, answers, rest, binding, .. } = self;
        let for_each_key = |rows: Option<M>| {
            // With no collection at all, nothing is known about any element.
            let rows = rows.ok_or_else(|| (returns.join)(None))?;
            let Rows { values, further, unasked } =
                collection.split(rows, missing.iter().cloned().map(K::from).collect());
            let loaded =
                |(value, element)| body::loaded(value, *access, |value| options(element, value));
            let mut loaded = Vec::from_iter(values.into_iter().zip(&missing).map(loaded));
            for (at, row) in further {
                binding.namespace.note_once(Counter::Uncacheable, &SEVERAL_ROWS);
                (loaded[at].options.unless, loaded[at].has_further_rows) = (true, true);
                answers.further.push((missing[at].clone().into(), row));
            }
            // A list's `element_key` may simply be the wrong field.
            let may_be_for = |key: &Key| {
                !unasked.is_empty() && (collection.is_list() || matches!(key, Key::Text(_)))
            };
            if doubt_absences(&mut loaded, &keys, &may_be_for) {
                answers.unasked.extend(unasked);
            }
            Ok(loaded)
        };
        let failure = match body::report(
            body::run(rest.begin_body(), body).await,
            rest,
            (returns, holding),
            stale_when,
            for_each_key,
        ) {
            Ok(failure) => failure?,
            Err(result) => return Some(result),
        };
        (self.rest.advance().await == Next::Fail).then(|| failure.release())
    }

    /// The values that were found.
    pub fn finish<R>(mut self, returns: Returns<R, M>) -> R {
        let answers: Vec<_> = self.driver().take_answers().collect();
        for (element, index) in self.repeats {
            self.answers
                .found
                .extend(answers[index].as_ref().map(|v| (element.into(), (self.access.copy)(v))));
        }
        for (element, answer) in self.elements.into_iter().zip(answers) {
            self.answers
                .found
                .extend(answer.map(|value| (element.into(), (self.access.take)(value))));
        }
        (returns.join)(Some((self.collection.collect)(self.answers)))
    }

    fn loading(&mut self) -> Vec<E> {
        let indices = self.rest.driver().into_iter().flat_map(|driver| driver.loading());
        indices.map(|(index, _)| self.elements[index].clone()).collect()
    }

    pub(super) fn driver(&mut self) -> &mut Driver {
        self.rest.driver().expect("a batch always has a driver")
    }
}

/// Keeps "not found" from being stored for a key whose row may have come back under another
/// spelling, as from a database that ignores letter case. Returns whether there is such a key.
fn doubt_absences(
    loaded: &mut [Loaded],
    keys: &[Key],
    has_unasked_row: &dyn Fn(&Key) -> bool,
) -> bool {
    if loaded.iter().all(|loaded| loaded.value.is_some()) {
        return false;
    }
    let found = loaded.iter().zip(keys).filter(|(loaded, _)| loaded.value.is_some());
    let (found, mut has_doubts) = (Lookalikes::from_iter(found.map(|(_, key)| key)), false);
    for (absent, key) in loaded.iter_mut().zip(keys).filter(|(loaded, _)| loaded.value.is_none()) {
        absent.options.unless = has_unasked_row(key) || found.may_include(key);
        has_doubts |= absent.options.unless;
    }
    has_doubts
}
