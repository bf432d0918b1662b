//! Bounds on a function's arguments, each with an error that gives the fix.

use std::borrow::Borrow;

use super::manager::CacheManager;
use crate::engine::{Context, Eviction};

/// An argument that may stay out of the key without being named in `skip(..)`. No data is.
#[diagnostic::on_unimplemented(
    message = "this argument is not part of the cache key",
    label = "calls that differ only in it would get each other's answers",
    note = "add it to `key`, or name it in `skip(..)` if the result does not depend on it"
)]
pub trait OutsideKey {}

/// The value of the `manager` option.
#[inline]
pub fn manager(manager: &CacheManager) -> Option<&CacheManager> {
    Some(manager)
}

/// An eviction of nothing yet, on that manager or else the current one.
pub fn eviction(manager: Option<&CacheManager>) -> Eviction {
    Context::with_manager(manager.map(|manager| &manager.0), |manager, _| {
        Context::eviction(manager, Vec::new())
    })
}

/// An argument that is needed again after the body has taken it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Clone` to be used here",
    label = "this argument is needed again after the body has run",
    note = "options that read `result` or `error` get a clone",
    note = "derive `Clone`, or take the argument by shared reference"
)]
pub trait Again: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone> Again for T {}

/// A clone of an argument.
pub fn again<T: Again>(argument: &T) -> T {
    argument.clone()
}

/// An owned argument of a batch. Each run of the body gets a clone, or else the only run gets it.
#[expect(missing_debug_implementations, reason = "an argument need not be `Debug`")]
pub struct BatchArgument<T>(pub Option<fn(&T) -> T>, pub Option<T>);

impl<T> BatchArgument<T> {
    /// The argument for the next run.
    pub fn for_run(&mut self) -> T {
        let clone = self.0.zip(self.1.as_ref()).map(|(clone, argument)| clone(argument));
        clone.or_else(|| self.1.take()).expect("a body that takes it runs once")
    }
}

/// What a borrowed argument points to, if a spawned task can own a copy of it.
#[diagnostic::on_unimplemented(
    message = "`refresh = \"background\"` cannot own a `{Self}`",
    label = "the refresh outlives this call, so it needs its own copy of this argument",
    note = "derive `Clone`, pass an `Arc`, or use `refresh = \"inline\"`"
)]
pub trait Detached {
    /// Makes the copy.
    fn detach(&self) -> Box<dyn Borrow<Self> + Send>;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + 'static> + ?Sized> Detached for T {
    fn detach(&self) -> Box<dyn Borrow<Self> + Send> {
        Box::new(self.to_owned())
    }
}

/// An owned copy of a borrowed argument.
#[expect(missing_debug_implementations, reason = "an argument need not be `Debug`")]
pub struct OwnedCopy<T: ?Sized>(Box<dyn Borrow<T> + Send>);

/// Copies a borrowed argument for a spawned task.
pub fn detached<T: Detached + ?Sized>(argument: &T) -> OwnedCopy<T> {
    OwnedCopy(argument.detach())
}

/// Borrows the argument again, as the body expects it.
pub fn borrowed<T: ?Sized>(copy: &OwnedCopy<T>) -> &T {
    (*copy.0).borrow()
}
