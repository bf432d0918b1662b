//! Asks the compiler about a type, so that aliases and generics need no special case.
//!
//! A call such as `(&&&&probe).returns()` tries the impl behind the most references first, and
//! takes the first that applies.

#![allow(missing_docs, reason = "each trait is one row of the table that its method names")]

use std::any::Any;
use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::access::CacheValue;
use super::arguments::OutsideKey;
use super::form::{Constructed, Form, Measure, Owned, Shared, Wrapped};
use super::holding::Holding;
use super::key::{DebugFn, HashFn};
use super::returns::{HasError, Returns, Split};
use crate::format::{EqualFn, ValueType, Views};

#[derive(Debug)]
pub struct Probe<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: ?Sized> Probe<T> {
    #[inline]
    #[expect(clippy::new_without_default, reason = "only generated code makes one")]
    pub fn new() -> Self {
        Self(PhantomData)
    }

    #[inline]
    pub fn of(_: &T) -> Self {
        Self::new()
    }
}

impl<R> Probe<R> {
    /// For a `Result` with an error that means "not found", which `split` and `join` know.
    #[inline]
    pub fn with_not_found<V, E>(
        self,
        split: Split<Result<V, E>, V>,
        join: fn(Option<V>) -> Result<V, E>,
    ) -> Returns<Result<V, E>, V>
    where
        R: HasError<V, E>,
    {
        Returns::with_not_found(split, join)
    }
}

impl<V, T, How> Form<V, T, How> {
    /// A probe of the cached type.
    #[inline]
    pub fn cached(&self) -> Probe<T> {
        Probe::new()
    }
}

impl<R, V> Returns<R, V> {
    /// A probe of the value type.
    #[inline]
    pub fn value(self) -> Probe<V> {
        Probe::new()
    }
}

macro_rules! rows {
    ($($name:ident<$($param:ident $(: ?$unsized:ident)?),*> for $on:ty $(where [$($bound:tt)*])? {
        $method:ident -> $output:ty = $value:expr
    })*) => {$(
        pub trait $name<$($param $(: ?$unsized)?),*> {
            #[inline]
            fn $method(&self) -> $output $(where $($bound)*)? {
                $value
            }
        }

        impl<$($param $(: ?$unsized)?),*> $name<$($param),*> for $on $(where $($bound)*)? {}
    )*};
}

rows! {
    ReturnsResultOption<V, E> for &&&Probe<Result<Option<V>, E>> {
        returns -> Returns<Result<Option<V>, E>, V> = Returns::result_option()
    }
    ReturnsResult<V, E> for &&Probe<Result<V, E>> {
        returns -> Returns<Result<V, E>, V> = Returns::result()
    }
    ReturnsOption<V> for &Probe<Option<V>> { returns -> Returns<Option<V>, V> = Returns::option() }
    ReturnsPlain<V> for Probe<V> { returns -> Returns<V, V> = Returns::plain() }

    FormShared<T> for &&&Probe<Arc<T>> { form -> Form<Arc<T>, T, Shared> = Form(Shared, PhantomData) }
    // `Sync` keeps an `Rc` a wrapper, whether or not serde's `rc` feature is on.
    FormOwned<T> for &&Probe<T> where [T: Serialize + DeserializeOwned + Sync] {
        form -> Form<T, T, Owned<true>> = Form(Owned, PhantomData)
    }
    FormWrapped<V, T> for &Probe<V> where [V: Deref<Target = T> + From<T>, T: CacheValue] {
        form -> Form<V, T, Wrapped> = Form(Wrapped, PhantomData)
    }
    FormOpaque<T> for Probe<T> { form -> Form<T, T, Owned<false>> = Form(Owned, PhantomData) }

    ValueDebug<T> for &Probe<T> where [T: Debug + 'static] {
        value_debug -> Option<fn(&dyn Any) -> &dyn Debug> = Some(Views::debug_of::<T>)
    }
    NoValueDebug<T> for Probe<T> { value_debug -> Option<fn(&dyn Any) -> &dyn Debug> = None }
    ValueEqual<T> for &Probe<T> where [T: PartialEq + 'static] {
        value_equal -> Option<EqualFn> = Some(Views::equal_of::<T>)
    }
    NoValueEqual<T> for Probe<T> { value_equal -> Option<EqualFn> = None }
    ValueHash<T> for &Probe<T> where [T: Hash + 'static] {
        value_hash -> Option<fn(&dyn Any) -> u64> = Some(Views::hash_of::<T>)
    }
    NoValueHash<T> for Probe<T> { value_hash -> Option<fn(&dyn Any) -> u64> = None }

    KeyDebug<T: ?Sized> for &Probe<T> where [T: Debug] { key_debug -> Option<DebugFn<T>> = Some(T::fmt) }
    NoKeyDebug<T: ?Sized> for Probe<T> { key_debug -> Option<DebugFn<T>> = None }
    KeyHash<T: ?Sized> for &Probe<T> where [T: Hash] {
        key_hash -> Option<HashFn<T>> = Some(|key, mut state| key.hash(&mut state))
    }
    NoKeyHash<T: ?Sized> for Probe<T> { key_hash -> Option<HashFn<T>> = None }

    ArgumentClone<T> for &Probe<T> where [T: Clone] { argument_clone -> Option<fn(&T) -> T> = Some(T::clone) }
    NoArgumentClone<T> for Probe<T> { argument_clone -> Option<fn(&T) -> T> = None }

    MeasureDeep<T> for &&Probe<T> where [T: Serialize + 'static] {
        measure -> Measure = Measure(ValueType::measurable::<T>)
    }
    MeasureResult<T, E> for &Probe<Result<T, E>> where [T: 'static, E: 'static] {
        measure -> Measure = Measure(ValueType::opaque_result::<T, E>)
    }
    MeasureShallow<T> for Probe<T> where [T: 'static] {
        measure -> Measure = Measure(ValueType::opaque::<T>)
    }

    HoldingSend<R> for &&Probe<R> where [R: Send] { holding -> Holding<R, R> = Holding::all() }
    HoldingOk<T, E> for &Probe<Result<T, E>> {
        holding -> Holding<Result<T, E>, T> = Holding::only_ok()
    }
    HoldingAnyway<R> for Probe<R> { holding -> Holding<R, R> = Holding::all() }
}

/// A form, and the constructor of the `Json` that the return type names.
#[derive(Debug)]
pub struct WithConstructor<F, V>(pub F, pub Constructed<V>);

/// Takes `self`, so it comes before the impl on a reference.
pub trait UsesConstructor<V, T> {
    fn chosen_form(self) -> Form<V, T, Constructed<V>>;
}

impl<V: Deref<Target = T>, T: CacheValue> UsesConstructor<V, T>
    for WithConstructor<Form<V, V, Owned<false>>, V>
{
    #[inline]
    fn chosen_form(self) -> Form<V, T, Constructed<V>> {
        Form(self.1, PhantomData)
    }
}

pub trait IgnoresConstructor<F> {
    fn chosen_form(self) -> F;
}

impl<V, T, How: Copy, W> IgnoresConstructor<Form<V, T, How>>
    for &WithConstructor<Form<V, T, How>, W>
{
    #[inline]
    fn chosen_form(self) -> Form<V, T, How> {
        Form(self.0.0, PhantomData)
    }
}

pub trait ArgumentIsData<T: ?Sized> {
    fn left_out_of_key(&self)
    where
        T: OutsideKey,
    {
    }
}

impl<T: Serialize + ?Sized> ArgumentIsData<T> for &&Probe<T> {}

/// Pools, clients and transactions cannot be compared, so what can is data too.
pub trait ArgumentIsComparable<T: ?Sized> {
    fn left_out_of_key(&self)
    where
        T: OutsideKey,
    {
    }
}

impl<T: PartialEq + ?Sized> ArgumentIsComparable<T> for &Probe<T> {}

pub trait ArgumentIsResource {
    fn left_out_of_key(&self) {}
}

impl<T: ?Sized> ArgumentIsResource for Probe<T> {}

/// Brings the methods into scope without any of the names, which could shadow the user's.
pub mod traits {
    pub use super::super::key::{UnusableKeyPart as _, UsableKeyPart as _};
    pub use super::{
        ArgumentClone as _, ArgumentIsComparable as _, ArgumentIsData as _,
        ArgumentIsResource as _, FormOpaque as _, FormOwned as _, FormShared as _,
        FormWrapped as _, HoldingAnyway as _, HoldingOk as _, HoldingSend as _,
        IgnoresConstructor as _, KeyDebug as _, KeyHash as _, MeasureDeep as _, MeasureResult as _,
        MeasureShallow as _, NoArgumentClone as _, NoKeyDebug as _, NoKeyHash as _,
        NoValueDebug as _, NoValueEqual as _, NoValueHash as _, ReturnsOption as _,
        ReturnsPlain as _, ReturnsResult as _, ReturnsResultOption as _, UsesConstructor as _,
        ValueDebug as _, ValueEqual as _, ValueHash as _,
    };
}
