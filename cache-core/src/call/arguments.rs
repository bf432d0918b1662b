//! Bounds on a function's arguments, each with an error that gives the fix.

use std::borrow::Borrow;

use serde::Serialize;

use crate::CacheManager;

/// A type that can be a key, or part of one: any `Serialize` type.
///
/// Integer width, `&str` or `String`, newtypes and one-element tuples make no difference to a key.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a cache key",
    label = "a key must be `Serialize`",
    note = "derive `serde::Serialize`, or leave it out with `key = ..` or `skip(..)`"
)]
pub trait CacheKey: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> CacheKey for T {}

/// An argument, or a part of one, that must meet a bound.
///
/// A method that is missing gives one error, where a bound on a function gives one for each use.
#[derive(Debug)]
pub struct Checked<'a, T: ?Sized>(pub &'a T);

impl<'a, T: CacheKey + ?Sized> Checked<'a, T> {
    /// As one part of a key.
    #[inline]
    pub fn key(self) -> &'a T {
        self.0
    }
}

/// The value of the `manager` option.
#[inline]
pub fn manager(manager: &CacheManager) -> Option<&CacheManager> {
    Some(manager)
}

/// An argument that is needed again after the body has taken it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Clone` to be used here",
    label = "this argument is needed again after the body has run",
    note = "options that read `result` get a clone, and so does each run of a batch's body",
    note = "derive `Clone`, or take the argument by shared reference"
)]
pub trait Again: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone> Again for T {}

/// A clone of an argument.
pub fn again<T: Again>(argument: &T) -> T {
    argument.clone()
}

/// What a borrowed argument points to, if a spawned task can own a copy of it.
#[diagnostic::on_unimplemented(
    message = "`refresh = \"background\"` cannot own a `{Self}`",
    label = "the refresh outlives this call, so it needs its own copy of this argument",
    note = "derive `Clone`, pass an `Arc`, or use `refresh = \"inline\"`"
)]
pub trait Detached: ToOwned {}

#[diagnostic::do_not_recommend]
impl<T: ToOwned + ?Sized> Detached for T {}

/// An owned copy of a borrowed argument.
#[derive(Debug)]
pub struct Lender<T: ?Sized, O>(O, fn(&O) -> &T);

impl<T: Detached + ?Sized> Checked<'_, T> {
    /// As a copy for a spawned task.
    pub fn detach(self) -> Lender<T, T::Owned> {
        Lender(self.0.to_owned(), Borrow::borrow)
    }
}

/// Borrows the argument again, as the body expects it.
pub fn lend<T: ?Sized, O>(lender: &Lender<T, O>) -> &T {
    (lender.1)(&lender.0)
}
