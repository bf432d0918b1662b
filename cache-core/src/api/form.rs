//! How the type that a function returns holds the type that is cached.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;

use super::access::{Access, CacheValue, Kind, LocalValue, SharedValue, copy, take};
use crate::format::{Value, ValueType, Views};

const HOLDS_MORE: &str = "this function returns a wrapper that holds more than its `Deref` target, and the \
    rest would be lost; derive `Clone`, `Serialize` and `Deserialize` for the wrapper";

/// `V` is cached as a `T`, in the way that `How` names.
#[derive(Debug)]
pub struct Form<V, T, How>(pub(super) How, pub(super) PhantomData<(V, T)>);

/// `V` is `T`. `SERDE` says whether it is known to have serde impls.
#[derive(Debug, Clone, Copy)]
pub struct Owned<const SERDE: bool>;
/// `V` is `Arc<T>`.
#[derive(Debug, Clone, Copy)]
pub struct Shared;
/// `V` wraps a `T` and is `From<T>`, as Axum's `Json<T>` is.
#[derive(Debug, Clone, Copy)]
pub struct Wrapped;
/// `V` is a tuple struct around a `T`, as actix's `Json<T>` is. These call its constructor.
#[derive(Debug)]
pub struct Constructed<V>(pub fn(&Value) -> V, pub fn(Value) -> V);

/// Tells how to measure a value that need not be serializable.
#[derive(Debug, Clone, Copy)]
pub struct Measure(pub(super) fn() -> ValueType);

/// Stands in for the constructor of a `Json` that has none.
pub fn no_constructor<T>(_: T) {}

impl<T, const SERDE: bool> Form<T, T, Owned<SERDE>> {
    /// For a value that may go to the store.
    #[inline]
    pub fn portable(self) -> Access<T>
    where
        T: CacheValue,
    {
        Access::portable()
    }

    /// For a value that stays in the process.
    #[inline]
    pub fn local(self, measure: Measure, views: Views) -> Access<T>
    where
        T: LocalValue,
    {
        Access::owned(measure.0).viewed(views)
    }

    /// For the value of a `TypedCache`, which knows how to encode it.
    #[inline]
    pub fn typed(self, measure: Measure) -> Access<T>
    where
        T: LocalValue,
    {
        self.local(measure, Views::default())
    }
}

impl<T> Form<Arc<T>, T, Shared> {
    /// For a value that may go to the store.
    #[inline]
    pub fn portable(self) -> Access<Arc<T>>
    where
        T: SharedValue,
    {
        Access::shared(ValueType::portable::<T>)
    }

    /// For a value that stays in the process.
    #[inline]
    pub fn local(self, measure: Measure, views: Views) -> Access<Arc<T>>
    where
        T: Send + Sync + 'static,
    {
        Access::shared(measure.0).viewed(views)
    }

    /// For the value of a `TypedCache`, which knows how to encode it.
    #[inline]
    pub fn typed(self, measure: Measure) -> Access<Arc<T>>
    where
        T: Send + Sync + 'static,
    {
        self.local(measure, Views::default())
    }
}

impl<V: Deref<Target = T> + From<T>, T: CacheValue> Form<V, T, Wrapped> {
    /// For a value that may go to the store.
    #[inline]
    pub fn portable(self) -> Access<V> {
        const {
            // It may be the target, or only a pointer to it.
            let may_be_whole = size_of::<V>() == size_of::<T>()
                || size_of::<V>() == size_of::<usize>() && size_of::<T>() > size_of::<V>();
            assert!(may_be_whole, "{}", HOLDS_MORE);
        }
        let share = |wrapper: V| -> Value {
            // Only a value shows whether a wrapper of the right size points to its target.
            let is_whole =
                size_of::<V>() <= size_of::<usize>() || ptr::addr_eq(&wrapper, &*wrapper);
            assert!(is_whole, "`{}`: {HOLDS_MORE}", type_name::<V>());
            Arc::new(T::clone(&wrapper))
        };
        let constructed =
            Constructed(|value| copy::<T>(value).into(), |value| take::<T>(value).into());
        Access { share, ..constructed.access(ValueType::portable::<T>) }
    }

    /// For a value that stays in the process. It is cached with its wrapper, which the views of
    /// `T` do not fit.
    #[inline]
    pub fn local(self, _: Measure, _: Views) -> Access<V>
    where
        V: LocalValue,
    {
        Access::owned(ValueType::measured_by_target::<V>)
    }

    /// For the value of a `TypedCache`.
    #[inline]
    pub fn typed(self, _: Measure) -> Access<V> {
        self.portable()
    }
}

impl<V: Deref<Target = T>, T: CacheValue> Form<V, T, Constructed<V>> {
    /// For a value that may go to the store.
    #[inline]
    pub fn portable(self) -> Access<V> {
        self.0.access(ValueType::portable::<T>)
    }

    /// For a value that stays in the process.
    #[inline]
    pub fn local(self, measure: Measure, views: Views) -> Access<V> {
        self.0.access(measure.0).viewed(views)
    }

    /// For the value of a `TypedCache`.
    #[inline]
    pub fn typed(self, _: Measure) -> Access<V> {
        self.portable()
    }
}

impl<V: Deref<Target: CacheValue>> Constructed<V> {
    #[inline]
    fn access(self, describe: fn() -> ValueType) -> Access<V> {
        Access {
            kind: Kind { id: TypeId::of::<V::Target>(), describe },
            views: Views::default(),
            copy: self.0,
            take: self.1,
            share: |wrapper| Arc::new(V::Target::clone(&wrapper)),
            // That is a clone already.
            trim: None,
        }
    }
}
