//! The attribute macros of `cache-core`, which re-exports them.
//!
//! Each one parses its options, checks them against the function, and expands to calls on
//! `cache-core`. None holds any caching logic.

mod attribute;
mod expand;
mod function;
mod mentions;
mod options;
#[cfg(test)]
mod snapshots;
mod validate;

use proc_macro::TokenStream as Tokens;
use proc_macro2::TokenStream;
use quote::ToTokens;

use self::attribute::Attribute;
use self::function::Function;
use self::options::Options;

/// Answers calls from a cache, and runs the body once for all callers that miss together.
///
/// The function returns `T`, `Option<T>`, `Result<T, E>` or `Result<Option<T>, E>`. `None` is
/// cached briefly and `Err` never. An expression may be bare or quoted. `name`, `version` and the
/// durations also take constants.
///
/// | Option | Meaning | Default |
/// |---|---|---|
/// | `name` | the cache's name | this or `cache` |
/// | `cache` | a `TypedCache`, against which the key and the value are checked | |
/// | `key` | an expression of the arguments | all but those in `skip` |
/// | `skip(..)` | arguments that are not part of the key | |
/// | `not_found` | an error that is cached as "not found", like `AppError::NotFound` | |
/// | `sync` | whether callers wait for each other's load | `true` |
/// | `ttl`, `none_ttl` | how long a value and "not found" live | `"5m"`, `"30s"` |
/// | `jitter` | `"-10%"`, `"+-10%"`, `"+3m"` or `"none"` | `"-10%"` |
/// | `condition` | if false, the call leaves the cache alone | |
/// | `unless` | if true of `result`, the value is not stored | |
/// | `ttl_from` | a `Duration` from `result`, which nothing extends | |
/// | `tags`, `result_tags` | tags from the arguments, and from `result` | |
/// | `group` | a name for entries that expire together | |
/// | `idle` | ends an entry that is unread for this long | |
/// | `refresh` | `"inline"`, `"background"` or `"off"` | `"inline"` |
/// | `stale_if_error` | how long an expired value answers for a failing body | |
/// | `stale_when` | if false of `error`, no expired value answers for it | `true` |
/// | `soft_timeout` | how long a caller with such a value waits for a load | |
/// | `max_loads` | the most bodies of the cache that run at once in a process | adaptive |
/// | `outage_ttl` | how long a value answers while the store is away and the source is overloaded | `"30s"` |
/// | `replica_lag` | repeats each eviction after this long | |
/// | `verify` | the share of hits that also run the body and compare | `0` |
/// | `near` | keeps copies of shared entries in the process | `false` |
/// | `local` | keeps values in the process only, with no need for serde | `false` |
/// | `lossy` | stores a value although serde changes it | `false` |
/// | `version` | a number to raise when the value's meaning changes | `0` |
/// | `manager` | an expression for the `CacheManager` | the current one |
#[proc_macro_attribute]
pub fn cacheable(options: Tokens, item: Tokens) -> Tokens {
    apply(Attribute::Cacheable, options.into(), item.into()).into()
}

/// Caches each element of a batch, in the same entries as `#[cacheable]`.
///
/// `keys` names an argument of type `&[K]` or `Vec<K>`. The function returns a `HashMap` or
/// `BTreeMap`, alone or in a `Result`. With `element_key = result.id` it returns a `Vec`, and the
/// caller gets the items in the order asked. The body gets only the missing elements, without
/// repeats. One that it leaves out is cached as "not found".
///
/// The body runs again if another caller fails to load an element that this one waited for. If it
/// takes an argument that is not `Clone`, it runs at most once.
///
/// `key = |id| (tenant, id)` builds each key, and lets the other options use `id`. Those are the
/// options of [`macro@cacheable`], except `not_found` and `refresh = "background"`.
#[proc_macro_attribute]
pub fn cacheable_batch(options: Tokens, item: Tokens) -> Tokens {
    apply(Attribute::Batch, options.into(), item.into()).into()
}

/// Always runs the body, and stores the value that it returns.
///
/// It only evicts on `Err` or `None`, when `unless` is true, when it overlaps another write of the
/// entry, and when `key` reads `result`.
///
/// Options: `name`, `cache`, `key`, `condition`, `unless`, `ttl`, `jitter`, `ttl_from`, `idle`,
/// `stale_if_error`, `tags`, `result_tags`, `group`, `local`, `lossy`, `version` and `manager`, as
/// for [`macro@cacheable`], and `unless_error`, as for [`macro@cache_evict`].
#[proc_macro_attribute]
pub fn cache_put(options: Tokens, item: Tokens) -> Tokens {
    apply(Attribute::Put, options.into(), item.into()).into()
}

/// Evicts after the body, also when that fails, panics or is dropped.
///
/// | Option | Meaning |
/// |---|---|
/// | `name` with `key` | one entry |
/// | `name` with `keys` | an entry for each item of a collection |
/// | `name` with `all_entries = true` | the whole cache |
/// | `cache` | a `TypedCache`, in place of `name` |
/// | `tags` | every entry with one of these tags, in any cache |
/// | `condition` | if false, nothing is evicted |
/// | `unless_error` | if true of `error`, nothing is evicted after the body |
/// | `before_invocation` | evicts before the body as well |
/// | `manager` | an expression for the `CacheManager` |
///
/// `key`, `keys` and `tags` may read `result`. Then nothing is evicted without a value.
#[proc_macro_attribute]
pub fn cache_evict(options: Tokens, item: Tokens) -> Tokens {
    apply(Attribute::Evict, options.into(), item.into()).into()
}

fn apply(attribute: Attribute, options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = Function::parse(item.clone(), attribute).and_then(|mut function| {
        if attribute == Attribute::Evict && function.move_outside_reads(&options) {
            return Ok(function.into_token_stream());
        }
        let options = Options::parse(attribute, options, &function)?;
        validate::check(&options, &function)?;
        let body = expand::body(&options, &function);
        Ok(function.with_body(&body))
    });
    // The function stays, so that its callers and the editor see no further errors.
    expanded.unwrap_or_else(|error| {
        let mut tokens = error.into_compile_error();
        tokens.extend(item);
        tokens
    })
}
