use std::any::TypeId;
use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::namespace::StoreId;
use super::{Namespace, Tiers};
use crate::clock::Moment;
use crate::config::Policy;
use crate::entry::Entry;
use crate::key::{Key, Label, LabelKind, Labels};
use crate::load::Convoys;
use crate::local::{Keep, Mark, Store};
use crate::remote::{Route, StampName};
use crate::stats::Event;
use crate::value::ValueType;
use crate::{CacheConfig, ValueError};

/// What an attribute or a manual call says about itself.
#[derive(Debug)]
pub(crate) struct Blueprint<'a> {
    pub(crate) name: &'a str,
    pub(crate) version: u32,
    pub(crate) has_result_tags: bool,
    pub(crate) config: CacheConfig,
    pub(crate) value_type: ValueType,
}

/// A call site as one manager runs it, worked out once.
#[derive(Debug)]
// Keeps the reference count, which every miss writes, off the lines that every hit reads.
#[repr(align(128))]
pub(crate) struct Binding {
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) store: Arc<Store>,
    pub(crate) policy: Policy,
    /// Absent if entries stay in the process.
    pub(crate) route: Option<Arc<Route>>,
    pub(crate) convoys: Convoys,
    /// Whether the in-process tier is used, alone or as a near cache.
    pub(crate) holds_entries: bool,
    has_result_tags: bool,
    value_type: ValueType,
}

impl Binding {
    fn new(tiers: &Arc<Tiers>, blueprint: Blueprint<'_>) -> Self {
        let Blueprint { name, version, has_result_tags, config, value_type } = blueprint;
        let namespace = tiers.namespace(name);
        let explicit = tiers.settings.overrides(name).or(&config);
        if let Err(cause) = explicit.or(&tiers.settings.defaults).check() {
            tracing::error!(
                cache = name,
                cause,
                "an attribute conflicts with the manager's settings"
            );
        }
        let policy = Policy::new(&explicit, &tiers.settings.defaults);
        let route = (tiers.remote.clone().zip(value_type.wire))
            .map(|(remote, wire)| Arc::new(Route::new(remote, name, wire, version, policy.codec)));
        let id = StoreId { value_type: value_type.id, version, is_routed: route.is_some() };
        Self {
            tiers: tiers.clone(),
            store: namespace.store(id, || Store::new(&policy, tiers.labels.clone())),
            holds_entries: route.is_none() || policy.near,
            namespace,
            policy,
            route,
            convoys: Convoys::default(),
            has_result_tags,
            value_type,
        }
    }

    #[inline]
    pub(crate) fn count(&self, event: Event) {
        self.namespace.counters.count(event);
    }

    pub(crate) fn route(&self) -> &Arc<Route> {
        self.route.as_ref().expect("only calls with a store reach the steps that use it")
    }

    /// Plans to hold `entry` in the process. It was known to be current at `mark`.
    pub(crate) fn keep(&self, key: &Key, entry: &Entry, mark: Mark) -> Result<Keep, ValueError> {
        let trusted_until = match self.route {
            Some(_) => mark.at + self.policy.near_ttl,
            None => Moment::NEVER,
        };
        let labels = entry.labels().iter().map(|label| 2 * (size_of::<Label>() + label.text.len()));
        (entry.value.as_ref().map_or(Ok(0), self.value_type.weigh))
            .and_then(|bytes| {
                self.store.keep(bytes + key.heap_bytes() + labels.sum::<usize>(), trusted_until)
            })
            .inspect_err(|cause| self.namespace.note_once(Event::Uncacheable, cause))
    }

    /// The stamps to read before a body. `earlier` are the labels of the entry that it replaces,
    /// which its result is likely to have again.
    pub(crate) fn stamps_before_body<'a>(
        &self,
        declared: &'a Labels,
        earlier: impl Iterator<Item = &'a Label>,
    ) -> impl Iterator<Item = StampName> {
        let for_result = self.has_result_tags.then(|| {
            let tags = earlier.filter(|label| label.kind == LabelKind::Tag).cloned();
            tags.map(StampName::Label).chain([StampName::Labelled, StampName::Epoch])
        });
        StampName::for_labels(declared.as_slice()).chain(for_result.into_iter().flatten())
    }
}

/// The bindings of one site, by value type and version. Only generic code has more than one.
#[derive(Debug, Default)]
pub(crate) struct Bindings(OnceCell<Link>);

#[derive(Debug)]
struct Link {
    id: (TypeId, u32),
    binding: Arc<Binding>,
    next: Box<Bindings>,
}

impl Bindings {
    #[inline]
    pub(crate) fn first(&self, id: (TypeId, u32)) -> Option<&Arc<Binding>> {
        self.0.get().filter(|link| link.id == id).map(|link| &link.binding)
    }

    pub(crate) fn find_or_add<'a>(
        &self,
        id: (TypeId, u32),
        tiers: &Arc<Tiers>,
        blueprint: &dyn Fn() -> Blueprint<'a>,
    ) -> &Arc<Binding> {
        let link = self.0.get_or_init(|| Link {
            id,
            binding: Binding::new(tiers, blueprint()).into(),
            next: Box::default(),
        });
        if link.id == id { &link.binding } else { link.next.find_or_add(id, tiers, blueprint) }
    }
}
