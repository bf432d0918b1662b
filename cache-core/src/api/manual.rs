//! The reads and writes that [`Cache`](crate::Cache) and [`TypedCache`](crate::TypedCache) share.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::access::{Access, Kind};
use super::batch::Batch;
use super::body;
use super::call::{Call, any_error, no_result_options};
use super::continuation::Continuation;
use super::holding::Holding;
use super::key::EncodedKey;
use super::probe::Probe;
use super::query::Query;
use super::returns::Returns;
use super::run::Run;
use crate::engine::{Binding, Context, Manager, Next, Put, ResultOptions, Want};
use crate::error::Error;
use crate::format::{Entry, KeyBuffer, KeyError, Labels, Views};

/// A cache that is used without attributes.
pub(super) trait Handle {
    fn labels(&self) -> &Labels;

    /// The lifetime that it gives to what it stores, in place of the settings'.
    fn own_ttl(&self) -> Option<Duration>;

    fn check_name(&self) -> Result<(), Error>;

    fn ask(&self, query: &mut Query<'_>, kind: Kind) -> Option<Continuation>;

    fn with_binding<T>(&self, kind: Kind, act: impl FnOnce(&Arc<Manager>, &Arc<Binding>) -> T)
    -> T;
}

#[inline(always)]
pub(super) async fn load<R, T: Debug + 'static, F: Future<Output = R>>(
    cache: &impl Handle,
    key: &(impl Serialize + Debug + ?Sized),
    (returns, access): (impl Fn() -> Returns<R, T>, impl Fn() -> Access<T> + Copy),
    body: impl FnOnce() -> F,
) -> R {
    let call =
        move || Call { returns: returns(), access: viewed(access()), holding: Holding::all() };
    let mut rest = match begin(cache, key, call().returns.want, access) {
        Break(value) => return (call().returns.join)(value),
        Continue((rest, _)) => rest,
    };
    if let (Some(driver), Some(ttl)) = (rest.driver(), cache.own_ttl()) {
        driver.set_ttl(ttl);
    }
    Run::new(call, rest, body::deferred(body), no_result_options, any_error).await
}

#[inline(always)]
pub(super) async fn peek<V>(
    cache: &impl Handle,
    key: &(impl Serialize + Debug + ?Sized),
    access: impl Fn() -> Access<V> + Copy,
) -> Result<Option<V>, Error> {
    let mut rest = match begin(cache, key, Want::Peek, access) {
        Break(value) => return Ok(value),
        Continue((_, Some(bad_key))) => return Err(bad_key.into()),
        Continue((rest, None)) => rest,
    };
    cache.check_name()?;
    let is_answered = rest.advance().await == Next::Answer;
    Ok(is_answered.then(|| rest.take_answer()).flatten().map(access().take))
}

pub(super) async fn put<T: Debug + 'static>(
    cache: &impl Handle,
    key: &(impl Serialize + Debug + ?Sized),
    access: Access<T>,
    value: T,
) -> Result<(), Error> {
    cache.check_name()?;
    let key = {
        let buffer = &mut KeyBuffer::new();
        let EncodedKey { text, fingerprint } = EncodedKey::manual(buffer, key);
        (text?.to_key(), fingerprint)
    };
    let labels = cache.labels().clone();
    let mut put =
        cache.with_binding(access.kind, |manager, binding| Put::new(manager, binding, key, labels));
    cache.own_ttl().inspect(|&ttl| put.set_ttl(ttl));
    put.begin().await;
    put.finish(Some(body::loaded(Some(value), viewed(access), no_result_options))).await
}

pub(super) async fn peek_many<K: Serialize + Debug + Clone + Eq + Hash, T>(
    cache: &impl Handle,
    keys: impl IntoIterator<Item = K>,
    access: Access<T>,
) -> Result<HashMap<K, T>, Error> {
    cache.check_name()?;
    let (mut batch, bad_key) = begin_many(cache, keys, Want::Peek, access);
    bad_key.map_or(Ok(()), Err)?;
    batch.missing().await;
    batch.finish(Returns::result())
}

pub(super) async fn load_many<K, T: Debug + 'static, E, F>(
    cache: &impl Handle,
    keys: impl IntoIterator<Item = K>,
    access: Access<T>,
    body: impl FnOnce(Vec<K>) -> F,
) -> Result<HashMap<K, T>, E>
where
    K: Serialize + Debug + Clone + Eq + Hash,
    F: Future<Output = Result<HashMap<K, T>, E>>,
{
    let (mut batch, _) = begin_many(cache, keys, Want::ValueOrNone, viewed(access));
    let mut body = Some(body);
    while let Some(missing) = batch.missing().await {
        let body = body.take().expect("the batch allows no repeats");
        let (body, options) = (|| body(missing), |_: &_, _: &_| ResultOptions::default());
        let run = batch.run(Returns::result(), Holding::all(), body, options, any_error);
        if let Some(failed) = run.await {
            return failed;
        }
    }
    batch.finish(Returns::result())
}

type Many<K, T> = Box<Batch<K, HashMap<K, T>, K, T>>;

fn begin_many<K: Serialize + Debug + Clone + Eq + Hash, T>(
    cache: &impl Handle,
    keys: impl IntoIterator<Item = K>,
    want: Want,
    access: Access<T>,
) -> (Many<K, T>, Option<KeyError>) {
    let (keys, mut bad_key) = (keys.into_iter(), None);
    let mut batch = cache.with_binding(access.kind, |_, binding| {
        let site = (binding, Context::surroundings());
        Batch::of(site, want, access, Probe::new().map(), keys.size_hint().0)
    });
    batch.allow_repeats(false);
    cache.own_ttl().inspect(|&ttl| batch.driver().set_ttl(ttl));
    for key in keys {
        let mut buffer = KeyBuffer::new();
        let encoded = EncodedKey::manual(&mut buffer, &key);
        bad_key = bad_key.or(encoded.text.err());
        batch.add(&key, true, &encoded, cache.labels());
    }
    (batch, bad_key)
}

#[inline(always)]
fn begin<V>(
    cache: &impl Handle,
    key: &(impl Serialize + Debug + ?Sized),
    want: Want,
    access: impl Fn() -> Access<V>,
) -> ControlFlow<Option<V>, (Continuation, Option<KeyError>)> {
    let (mut buffer, mut value) = (KeyBuffer::new(), None);
    let key = &EncodedKey::manual(&mut buffer, key);
    let hit = &mut |entry: &Entry| value = entry.value.as_ref().map(access().copy);
    let mut query = Query { key, labels: cache.labels(), want, hit };
    match cache.ask(&mut query, access().kind) {
        Some(rest) => Continue((rest, query.key.text.err())),
        None => Break(value),
    }
}

#[inline]
fn viewed<T: Debug + 'static>(access: Access<T>) -> Access<T> {
    access.viewed(Views { debug: Some(Views::debug_of::<T>), ..Views::default() })
}
