//! A call site as one manager runs it, and the in-process hit.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cache_syntax::Refresh;
use once_cell::sync::OnceCell;

use super::namespace::Namespace;
use super::reader::{Reader, Request, Want};
use super::verifier::Verifier;
use crate::clock::{CoarseMoment, Moment, Nanos};
use crate::config::{CacheConfig, LivePolicy, Policy};
use crate::format::{
    Entry, Expiry, Field, Invalidation, Key, KeyRef, Label, LabelKind, Labels, Loader, StampName,
    ValueError, ValueType,
};
use crate::memory::{Cooldown, Item, Keep, Memory};
use crate::runtime::random;
use crate::stats::Counter;
use crate::store::{Records, Renewer, Store};

/// The least time between two attempts of one process to refresh an entry.
const REFRESH_COOLDOWN: Nanos = Nanos::from_millis(10);

/// From this size, a value is cloned after the table's lock is released. For smaller ones, the
/// reference count that this takes would cost more than the clone.
const LARGE_BYTES: u64 = 16 << 10;

/// What an attribute or a manual call says about itself.
#[derive(Debug)]
pub(crate) struct Declaration<'a> {
    pub(crate) name: &'a str,
    pub(crate) version: u32,
    pub(crate) loader: Loader,
    /// The path of the function, unless it is a handle.
    pub(crate) function: Option<Arc<str>>,
    pub(crate) has_ttl_from: bool,
    pub(crate) config: CacheConfig,
    pub(crate) value_type: ValueType,
}

/// The settings and the tiers of one call site, worked out once.
// Keeps the reference count, which every miss writes, off the lines that every hit reads.
#[repr(align(128))]
pub(crate) struct Binding {
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) policy: Arc<LivePolicy>,
    pub(crate) function: Option<Arc<str>>,
    pub(super) verifier: Arc<Verifier>,
    pub(super) memory: Arc<Memory>,
    /// The manager's, whether or not this call site's entries go there.
    pub(super) store: Option<Arc<Store>>,
    /// Absent if entries stay in the process.
    pub(super) shared: Option<(Arc<Records>, Arc<Renewer>)>,
    pub(super) reader: Reader,
    pub(super) has_ttl_from: bool,
    /// Whether its key has been seen to come out differently in a spawned task.
    pub(crate) is_bound_to_task: AtomicBool,
    pub(crate) value_type: ValueType,
}

/// Work on a fresh entry, for which one of its hits is elected.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Maintenance {
    /// Load it again before it expires.
    Refresh,
    /// Read a near copy again before it lapses.
    Revalidate,
    /// Restart its idle time.
    Touch,
    /// Run the body too, and compare.
    Verify,
}

/// A fresh entry from the in-process tier, with the maintenance that this hit was elected for.
pub(crate) struct Due {
    pub(super) entry: Entry,
    pub(super) maintenance: Maintenance,
    /// The function's own field, if it was found there.
    pub(super) field: Option<Field>,
}

pub(crate) enum Lookup {
    Hit,
    /// The call needs a driver: to find its entry, or to maintain the one that it found.
    Continue(Option<Box<Due>>),
}

impl Binding {
    /// Looks in the function's own field, if it has one, after [`Binding::lookup`] gave this.
    pub(crate) fn or_own_field(
        &self,
        found: Lookup,
        key: KeyRef<'_>,
        request: &Request<'_>,
        hit: &mut dyn FnMut(&Entry),
    ) -> Lookup {
        let (Lookup::Continue(None), Some(field)) = (&found, self.reader.own_field()) else {
            return found;
        };
        let mut found = self.lookup(key.to_key().in_field(field).borrowed(), request, hit);
        if let Lookup::Continue(Some(due)) = &mut found {
            due.field = Some(field);
        }
        found
    }

    /// Answers from the in-process tier, without allocating or waiting.
    ///
    /// It shows the entry to `hit`.
    #[inline(always)]
    pub(crate) fn lookup(
        &self,
        key: KeyRef<'_>,
        request: &Request<'_>,
        hit: &mut dyn FnMut(&Entry),
    ) -> Lookup {
        if !self.policy.uses_memory() {
            return Lookup::Continue(None);
        }
        // Read here, the clock overlaps with finding the lock.
        let (now, mut due, mut large) = (CoarseMoment::now(), None, None);
        let found = self.memory.visit(
            key,
            #[inline(always)]
            |item| {
                let Item { entry, check_after, .. } = item;
                let plain = self.policy.plain_lifetime(entry.value.is_some());
                let is_plain_hit = self.reader.accepts(entry, key, request)
                    && (now < *check_after && entry.expiry.lifetimes.lifetime <= plain
                        || self.is_plain_hit(item, request.want, &mut due));
                match item.bytes {
                    _ if !is_plain_hit => return None,
                    ..LARGE_BYTES => hit(entry),
                    _ => large = Some(entry.clone()),
                }
                Some(())
            },
        );
        if found.is_none() {
            return Lookup::Continue(due);
        }
        if let Some(entry) = large {
            hit(&entry);
        }
        self.count(Counter::LocalHit);
        Lookup::Hit
    }

    /// Whether the item is fresh by the exact clock, and no maintenance is `due` from this hit.
    #[inline(never)]
    fn is_plain_hit(&self, item: &Item, want: Want, due: &mut Option<Box<Due>>) -> bool {
        let (now, mut expiry, policy) = (Moment::now(), item.expiry(), self.policy.get());
        expiry.limit_age(self.age_limit(&item.entry, &policy));
        if now >= expiry.fresh_until().min(item.trusted_until) {
            return false;
        }
        *due = self.elect((item.entry.id, &expiry, item.trusted_until), want, now, &policy).map(
            |maintenance| {
                let mut entry = item.entry.clone();
                entry.expiry = expiry;
                Box::new(Due { entry, maintenance, field: None })
            },
        );
        due.is_none()
    }

    /// The age at which this call site stops taking `entry`, though it was stored to live longer.
    pub(super) fn age_limit(&self, entry: &Entry, policy: &Policy) -> Nanos {
        policy.age_limit(entry.value.is_some(), self.reader.loader.id == entry.loader.id)
    }

    /// Evicts an entry whose value a load has found to be out of date, and cannot replace.
    pub(super) fn evict(&self, key: &Key) {
        self.evict_in_store(key);
        self.evict_in_process(key, None);
    }

    /// Evicts all else that rests on an entry's old value, once a load has stored another.
    pub(super) fn evict_remains(&self, key: &Key) {
        if self.shared.is_some() {
            return self.evict_in_process(key, None);
        }
        self.evict_in_store(key);
        self.evict_in_process(key, Some(&self.memory));
    }

    fn evict_in_store(&self, key: &Key) {
        let (cache, key) = ((*self.namespace.name).into(), key.with_text(Key::from_text));
        self.store
            .as_ref()
            .inspect(|store| store.evict_later(&[Invalidation::Entry { cache, key }]));
    }

    fn evict_in_process(&self, key: &Key, spared: Option<&Memory>) {
        let key = key.with_text(Key::from_text);
        let is_spared = |memory| spared.is_some_and(|spared| std::ptr::eq(spared, memory));
        self.namespace.memories().filter(|&memory| !is_spared(memory)).for_each(|m| m.evict(&key));
        self.memory.labels.evict(&Label::of_entry(&self.namespace.name, &key));
    }

    /// Counts a value that cannot be stored, and logs its type and the cause once.
    #[cold]
    pub(super) fn note_refusal(&self, cause: &ValueError) {
        let cause = format_args!("`{}`: {cause}", self.value_type.name);
        self.namespace.note_once(Counter::Uncacheable, &cause);
    }

    /// Decides whether this hit on a fresh entry is the one to maintain it.
    pub(super) fn elect(
        &self,
        (id, expiry, trusted_until): (u64, &Expiry, Moment),
        want: Want,
        now: Moment,
        policy: &Policy,
    ) -> Option<Maintenance> {
        let (cooldowns, lifetimes) = (&self.memory.cooldowns, expiry.lifetimes);
        if now >= expiry.refreshes_from(policy.beta)
            && policy.refresh != Refresh::Off
            && want != Want::Peek
            && expiry.draws_refresh(now, policy.beta, random())
            && !cooldowns.is_on(id, Cooldown::Retry, now)
            && cooldowns.begin(
                id,
                Cooldown::Refresh,
                now,
                lifetimes.load_time.max(REFRESH_COOLDOWN),
            )
        {
            Some(Maintenance::Refresh)
        } else if now >= expiry.touches_from()
            && cooldowns.begin(id, Cooldown::Touch, now, lifetimes.idle.times(0.25))
        {
            Some(Maintenance::Touch)
        } else if now >= policy.revalidates_from(trusted_until)
            && cooldowns.begin(id, Cooldown::Revalidate, now, policy.near_ttl.times(0.1))
        {
            Some(Maintenance::Revalidate)
        } else if policy.verify > 0.0 && want != Want::Peek && random::<f64>() < policy.verify {
            Some(Maintenance::Verify)
        } else {
            None
        }
    }

    #[inline]
    pub(super) fn count(&self, counter: Counter) {
        self.namespace.counters.count(counter);
    }

    pub(crate) fn records(&self) -> Option<&Arc<Records>> {
        self.shared.as_ref().map(|(records, _)| records)
    }

    /// Plans to hold `entry` in the process. It was known to be current at `known_at`.
    pub(super) fn plan(
        &self,
        key: &Key,
        entry: &Entry,
        known_at: Moment,
        policy: &Policy,
    ) -> Result<Keep, ValueError> {
        let near_ttl = if policy.uses_memory { policy.near_ttl } else { Nanos::ZERO };
        let trusted_until = self.records().map_or(Moment::NEVER, |_| known_at + near_ttl);
        (entry.value.as_ref().map_or(Ok(0), self.value_type.weigh))
            .and_then(|bytes| {
                self.memory.plan(bytes + key.heap_bytes() + entry.label_bytes(), trusted_until)
            })
            .inspect_err(|cause| self.note_refusal(cause))
    }

    /// The stamps to read before a body. `earlier` are the labels of the entry that it replaces,
    /// which its result is likely to have again.
    pub(super) fn stamps_before_body<'a>(
        &self,
        declared: &'a Labels,
        earlier: &'a [Label],
    ) -> impl Iterator<Item = StampName> + use<'a> {
        let for_result = self.reader.loader.has_result_tags().then(|| {
            let tags = earlier.iter().filter(|label| label.kind == LabelKind::Tag).cloned();
            tags.map(StampName::Label).chain([StampName::Labelled, StampName::Log])
        });
        StampName::for_labels(declared.as_slice()).chain(for_result.into_iter().flatten())
    }
}

/// The bindings of one site, by its types and version. Only generic code has more than one.
#[derive(Default)]
pub(crate) struct Bindings(OnceCell<Node>);

struct Node {
    id: (TypeId, u32),
    binding: Arc<Binding>,
    next: Box<Bindings>,
}

impl Bindings {
    #[inline]
    pub(crate) fn first(&self, id: (TypeId, u32)) -> Option<&Arc<Binding>> {
        self.0.get().filter(|node| node.id == id).map(|node| &node.binding)
    }

    pub(crate) fn find_or_add(
        &self,
        id: (TypeId, u32),
        bind: &dyn Fn() -> Arc<Binding>,
    ) -> &Arc<Binding> {
        let node = self.0.get_or_init(|| Node { id, binding: bind(), next: Box::default() });
        if node.id == id { &node.binding } else { node.next.find_or_add(id, bind) }
    }
}
