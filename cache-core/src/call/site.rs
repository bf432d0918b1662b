use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use once_cell::sync::OnceCell;

use super::Access;
use crate::manager::{Binding, Blueprint};
use crate::value::ValueType;
use crate::{CacheConfig, CacheManager};

/// What one attribute says that is the same for every call.
#[derive(Debug)]
pub struct Site {
    name: &'static str,
    version: u32,
    has_result_tags: bool,
    config: fn() -> CacheConfig,
    /// Its place in every manager's table of bindings.
    number: OnceCell<usize>,
}

impl Site {
    /// The name was checked at compile time.
    pub const fn new(
        name: &'static str,
        version: u32,
        has_result_tags: bool,
        config: fn() -> CacheConfig,
    ) -> Self {
        Self { name, version, has_result_tags, config, number: OnceCell::new() }
    }

    #[inline(always)]
    pub(super) fn bind<'a, V>(
        &self,
        manager: &'a CacheManager,
        access: Access<V>,
    ) -> &'a Arc<Binding> {
        let known = self
            .number
            .get()
            .and_then(|&number| manager.known_site(number)?.first((access.type_id, 0)));
        known.unwrap_or_else(|| self.bind_slowly(manager, access.type_id, access.value_type))
    }

    #[cold]
    fn bind_slowly<'a>(
        &self,
        manager: &'a CacheManager,
        type_id: TypeId,
        value_type: fn() -> ValueType,
    ) -> &'a Arc<Binding> {
        static SITES: AtomicUsize = AtomicUsize::new(0);
        let number = *self.number.get_or_init(|| SITES.fetch_add(1, Ordering::Relaxed));
        manager.site(number).find_or_add((type_id, 0), manager.tiers(), &|| Blueprint {
            name: self.name,
            version: self.version,
            has_result_tags: self.has_result_tags,
            config: (self.config)(),
            value_type: value_type(),
        })
    }
}
