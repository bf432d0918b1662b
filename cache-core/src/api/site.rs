//! What one attribute declares, and its binding with each manager.

use std::any::{TypeId, type_name};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use once_cell::sync::OnceCell;

use super::access::Kind;
use crate::config::CacheConfig;
use crate::engine::{Binding, Declaration, Global, Manager};
use crate::format::{FunctionName, Loader, Sharing, ValueType};

/// What one attribute says that is the same for every call.
#[derive(Debug, Clone)]
pub struct Attribute {
    pub(super) name: &'static str,
    /// The `version` option.
    pub version: u32,
    /// The options that are settings.
    pub config: CacheConfig,
    /// Whose entries it takes.
    pub sharing: Sharing,
    /// The code of the `result_tags` option.
    pub result_tags: Option<&'static str>,
    /// Whether the `ttl_from` option is given.
    pub has_ttl_from: bool,
    /// Whether the function has type arguments other than the types of its arguments.
    pub has_own_types: bool,
    /// How a `TypedCache` encodes its values, where the call site cannot tell.
    pub(super) value_type: Option<fn() -> ValueType>,
    pub(super) is_local: bool,
}

impl Attribute {
    /// One with no other option.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name: checked_name(name),
            version: 0,
            config: CacheConfig::new(),
            sharing: Sharing::Anonymous,
            result_tags: None,
            has_ttl_from: false,
            has_own_types: false,
            value_type: None,
            is_local: false,
        }
    }

    fn declaration(self, function: &str, kind: Kind) -> Declaration<'static> {
        let Self { name, version, config, has_ttl_from, .. } = self;
        let function = FunctionName::parse(function, self.has_own_types);
        let loader = Loader::new(self.sharing, &function, self.result_tags);
        let mut value_type = self.value_type.unwrap_or(kind.describe)();
        value_type.encoding.take_if(|_| self.is_local);
        let function = loader.is_function().then(|| function.path.into());
        Declaration { name, version, loader, function, has_ttl_from, config, value_type }
    }
}

/// In a constant, a bad name is a compile error.
pub const fn checked_name(name: &'static str) -> &'static str {
    assert!(
        cache_syntax::may_be_cache_name(name),
        "a cache name has 1 to 128 bytes, and no `:`, `~` or space"
    );
    name
}

/// The bindings of one attribute. Generic code has one for each of its type arguments.
#[derive(Default)]
#[expect(missing_debug_implementations, reason = "only generated code has one")]
pub struct Site {
    /// Its place in every manager's table of bindings.
    number: OnceCell<usize>,
    /// A short cut to its first binding with each [`Global`] manager.
    global: [OnceCell<(TypeId, Arc<Binding>)>; 2],
}

/// A [`Site`] with one set of type arguments.
pub(super) struct Instance<'a> {
    site: &'a Site,
    id: TypeId,
    declare: &'a dyn Fn() -> Declaration<'static>,
}

impl Site {
    /// One that is not bound yet.
    pub const fn new() -> Self {
        Self { number: OnceCell::new(), global: [const { OnceCell::new() }; 2] }
    }

    /// The type of the closure `attribute` stands for the function that it is written in.
    #[inline(always)]
    pub(super) fn with<A: Fn() -> Attribute, T>(
        &self,
        attribute: A,
        kind: impl Fn() -> Kind,
        act: impl FnOnce(&Instance<'_>) -> T,
    ) -> T {
        let declare = &move || attribute().declaration(type_name::<A>(), kind());
        act(&Instance { site: self, id: typeid::of::<A>(), declare })
    }
}

impl<'a> Instance<'a> {
    #[inline(always)]
    pub(super) fn bind_globally(&self, global: Global) -> &'a Arc<Binding> {
        match self.site.global[global as usize].get() {
            Some((id, binding)) if *id == self.id => binding,
            _ => self.bind_globally_slowly(global),
        }
    }

    #[inline(never)]
    fn bind_globally_slowly(&self, global: Global) -> &'a Arc<Binding> {
        let binding = self.bind(global.manager());
        self.site.global[global as usize].get_or_init(|| (self.id, binding.clone()));
        binding
    }

    #[inline(always)]
    pub(super) fn bind<'m>(&self, manager: &'m Manager) -> &'m Arc<Binding> {
        let number = self.site.number.get();
        let known = number.and_then(|&number| manager.known_site(number)?.first((self.id, 0)));
        known.unwrap_or_else(|| self.bind_slowly(manager))
    }

    #[cold]
    fn bind_slowly<'m>(&self, manager: &'m Manager) -> &'m Arc<Binding> {
        static SITES: AtomicUsize = AtomicUsize::new(0);
        let number = *self.site.number.get_or_init(|| SITES.fetch_add(1, Ordering::Relaxed));
        manager.site(number).find_or_add((self.id, 0), &|| manager.bind((self.declare)()))
    }
}
