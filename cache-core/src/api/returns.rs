use crate::engine::Want;

/// How a return type `R` holds a value `V`: as itself, or in `Option`, `Result` or both.
#[derive(Debug)]
pub struct Returns<R, V> {
    pub(crate) want: Want,
    /// Gives back an `Err` as it is.
    pub(super) split: Split<R, V>,
    pub(crate) join: fn(Option<V>) -> R,
    peek: fn(&R) -> Option<&V>,
}

pub(super) type Split<R, V> = fn(R) -> Result<Option<V>, R>;

const FOUND: &str = "a caller that wants a value is never answered with \"not found\"";

impl<V> Returns<V, V> {
    #[inline]
    pub(super) fn plain() -> Self {
        let split = |value| Ok(Some(value));
        Self { want: Want::Value, split, join: |v| v.expect(FOUND), peek: |value| Some(value) }
    }
}

impl<V> Returns<Option<V>, V> {
    #[inline]
    pub(super) fn option() -> Self {
        Self { want: Want::ValueOrNone, split: Ok, join: |value| value, peek: Option::as_ref }
    }
}

impl<V, E> Returns<Result<V, E>, V> {
    #[inline]
    pub(crate) fn result() -> Self {
        Self {
            want: Want::Value,
            split: |result| result.map(Some).map_err(Err),
            join: |value| Ok(value.expect(FOUND)),
            peek: |result| result.as_ref().ok(),
        }
    }

    #[inline]
    pub(super) fn with_not_found(
        split: Split<Result<V, E>, V>,
        join: fn(Option<V>) -> Result<V, E>,
    ) -> Self {
        Self { want: Want::ValueOrNone, split, join, ..Self::result() }
    }
}

impl<V, E> Returns<Result<Option<V>, E>, V> {
    #[inline]
    pub(crate) fn result_option() -> Self {
        Self {
            want: Want::ValueOrNone,
            split: |result| result.map_err(Err),
            join: Ok,
            peek: |result| result.as_ref().ok()?.as_ref(),
        }
    }
}

/// A return type that `not_found` can be used with.
#[diagnostic::on_unimplemented(
    message = "`not_found` names an error, but the function returns `{Self}`",
    label = "it needs a function that returns a `Result`"
)]
pub trait HasError<V, E> {}

#[diagnostic::do_not_recommend]
impl<V, E> HasError<V, E> for Result<V, E> {}

/// A return type that has an error.
#[diagnostic::on_unimplemented(
    message = "this option reads `error`, but the function returns `{Self}`",
    label = "it needs a function that returns a `Result`"
)]
pub trait Fallible<E> {
    /// The error, if this is one.
    fn error(&self) -> Option<&E>;
}

#[diagnostic::do_not_recommend]
impl<T, E> Fallible<E> for Result<T, E> {
    fn error(&self) -> Option<&E> {
        self.as_ref().err()
    }
}

/// What `error` means in an option.
pub fn error<E>(returned: &impl Fallible<E>) -> Option<&E> {
    returned.error()
}

impl<R, V> Returns<R, V> {
    /// Gives a closure its argument's type.
    pub fn test<T: FnOnce(&R) -> bool>(self, test: T) -> T {
        test
    }

    /// What `result` means in an option.
    pub fn peek(self, returned: &R) -> Option<&V> {
        (self.peek)(returned)
    }
}

impl<R, V> Clone for Returns<R, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, V> Copy for Returns<R, V> {}
