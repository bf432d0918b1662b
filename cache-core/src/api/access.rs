use std::any::TypeId;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::{ResultOptions, Trim};
use crate::format::{ONE_TYPE, Value, ValueType, Views, typed};

/// A type that can be cached: `Clone + Serialize + DeserializeOwned + Send + Sync + 'static`.
///
/// A function that returns `Arc<T>` needs no `Clone` of `T`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "a value must be `Clone + Serialize + Deserialize + Send + Sync + 'static`",
    note = "derive `Clone`, `serde::Serialize` and `serde::Deserialize`",
    note = "or add `local = true`, which keeps values in the process and needs no serde"
)]
pub trait CacheValue: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> CacheValue for T {}

/// A type that can be cached in the process.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "a `local` value must be `Clone + Send + Sync + 'static`",
    note = "derive `Clone`, or return it in an `Arc`"
)]
pub trait LocalValue: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> LocalValue for T {}

/// A type that can be cached behind an `Arc`, or declared in a `TypedCache`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "`{Self}` must be `Serialize + Deserialize + Send + Sync + 'static`",
    note = "derive `serde::Serialize` and `serde::Deserialize`",
    note = "or keep it in the process, with `local = true` or `TypedCache::new_local`"
)]
pub trait SharedValue: Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> SharedValue for T {}

/// Converts between the `V` that a function returns and the value that is cached.
#[derive(Debug)]
pub struct Access<V> {
    pub(crate) kind: Kind,
    pub(crate) views: Views,
    pub(crate) copy: fn(&Value) -> V,
    /// Like `copy`, but free if nobody else has the value.
    pub(crate) take: fn(Value) -> V,
    pub(crate) share: fn(V) -> Value,
    pub(crate) trim: Trim,
}

/// The type that is cached. Describing it is put off until a call site is bound.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Kind {
    pub(crate) id: TypeId,
    pub(crate) describe: fn() -> ValueType,
}

/// A clone of the cached value.
pub fn copy<T: Clone + 'static>(value: &Value) -> T {
    typed::<T>(value).clone()
}

/// The cached value, which is cloned only if somebody else has it too.
pub fn take<T: Clone + Send + Sync + 'static>(value: Value) -> T {
    Arc::unwrap_or_clone(value.downcast().expect(ONE_TYPE))
}

pub(super) fn trim<T: LocalValue>(value: &Value) -> Value {
    Arc::new(copy::<T>(value))
}

impl<T: LocalValue> Access<T> {
    #[inline]
    pub(crate) fn portable() -> Self
    where
        T: CacheValue,
    {
        Self::owned(ValueType::portable::<T>)
    }

    #[inline]
    pub(super) fn owned(describe: fn() -> ValueType) -> Self {
        Self {
            kind: Kind { id: TypeId::of::<T>(), describe },
            views: Views::default(),
            copy,
            take,
            share: |value| Arc::new(value),
            trim: Some(trim::<T>),
        }
    }
}

impl<T: Send + Sync + 'static> Access<Arc<T>> {
    #[inline]
    pub(crate) fn shared(describe: fn() -> ValueType) -> Self {
        Self {
            kind: Kind { id: TypeId::of::<T>(), describe },
            views: Views::default(),
            copy: |value| value.clone().downcast().expect(ONE_TYPE),
            take: |value| value.downcast().expect(ONE_TYPE),
            share: |value| value,
            trim: None,
        }
    }
}

impl<V> Access<V> {
    /// Has values compared in these ways: with their decoded copies, and with those that they replace.
    #[inline]
    #[must_use]
    pub fn viewed(self, views: Views) -> Self {
        Self { views, ..self }
    }

    /// Gives a closure its argument's type.
    pub fn result_options<O: FnOnce(&V) -> ResultOptions>(self, options: O) -> O {
        options
    }
}

impl<V> Clone for Access<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Access<V> {}
