//! The collection that a batch function returns its values in.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash};

use super::probe::Probe;

/// A map that a batch function can return.
#[diagnostic::on_unimplemented(
    message = "a batch function cannot return `{Self}`",
    label = "expected a `HashMap` or `BTreeMap` from key to value, alone or in a `Result`",
    note = "for a `Vec`, say which element each item is for, as in `element_key = result.id`"
)]
pub trait BatchMap<K, V>: FromIterator<(K, V)> + IntoIterator<Item = (K, V)> {
    /// Removes one value.
    fn take(&mut self, key: &K) -> Option<V>;
}

#[diagnostic::do_not_recommend]
impl<K: Eq + Hash, V, S: BuildHasher + Default> BatchMap<K, V> for HashMap<K, V, S> {
    fn take(&mut self, key: &K) -> Option<V> {
        self.remove(key)
    }
}

#[diagnostic::do_not_recommend]
impl<K: Ord, V> BatchMap<K, V> for BTreeMap<K, V> {
    fn take(&mut self, key: &K) -> Option<V> {
        self.remove(key)
    }
}

/// A list that a batch function can return.
#[diagnostic::on_unimplemented(
    message = "`element_key` is for a function that returns a `Vec`, not `{Self}`",
    label = "expected a `Vec`, alone or in a `Result`"
)]
pub trait BatchList<V>: FromIterator<V> + IntoIterator<Item = V> {}

#[diagnostic::do_not_recommend]
impl<V> BatchList<V> for Vec<V> {}

/// How a collection `M` holds values `V` for keys `K`.
#[derive(Debug)]
pub struct Collection<M, K, V> {
    /// Present for a list, whose items say what their keys are.
    key_of: Option<fn(&V) -> K>,
    split: fn(&Self, M, Vec<K>) -> Rows<K, V>,
    pub(super) collect: fn(Answers<K, V>) -> M,
}

/// What one run of a body gave.
pub(super) struct Rows<K, V> {
    /// One for each key that it was asked for.
    pub(super) values: Vec<Option<V>>,
    /// The further rows of keys that have several, each with its key's index.
    pub(super) further: Vec<(usize, V)>,
    pub(super) unasked: Vec<(K, V)>,
}

/// What a call has for its caller.
pub(super) struct Answers<K, V> {
    /// For a list, each element in the caller's order.
    pub(super) asked: Vec<K>,
    /// An element that was asked for twice is here twice.
    pub(super) found: Vec<(K, V)>,
    /// The further rows of keys that have several.
    pub(super) further: Vec<(K, V)>,
    /// Rows that may be for an element under another spelling.
    pub(super) unasked: Vec<(K, V)>,
}

impl<M> Probe<M> {
    /// Treats the type as a batch's map.
    pub fn map<K, V>(self) -> Collection<M, K, V>
    where
        M: BatchMap<K, V>,
    {
        Collection {
            key_of: None,
            split: |_, mut map, keys| Rows {
                values: keys.iter().map(|key| map.take(key)).collect(),
                further: Vec::new(),
                unasked: Vec::from_iter(map),
            },
            collect: |answers| answers.found.into_iter().chain(answers.unasked).collect(),
        }
    }

    /// Treats the type as a batch's list.
    pub fn list<K: Eq + Hash, V>(self, key_of: fn(&V) -> K) -> Collection<M, K, V>
    where
        M: BatchList<V>,
    {
        Collection { key_of: Some(key_of), split: split_list, collect: in_order }
    }
}

impl<M, K, V> Collection<M, K, V> {
    /// A probe of the value type.
    pub fn value(&self) -> Probe<V> {
        Probe::new()
    }

    pub(super) fn is_list(&self) -> bool {
        self.key_of.is_some()
    }

    pub(super) fn split(&self, loaded: M, keys: Vec<K>) -> Rows<K, V> {
        (self.split)(self, loaded, keys)
    }
}

fn split_list<M: BatchList<V>, K: Eq + Hash, V>(
    collection: &Collection<M, K, V>,
    list: M,
    keys: Vec<K>,
) -> Rows<K, V> {
    let values = keys.iter().map(|_| None).collect();
    let (mut rows, places) =
        (Rows { values, further: Vec::new(), unasked: Vec::new() }, places(keys));
    for row in list {
        let key = collection.key_of.expect("a list has it")(&row);
        match places.get(&key) {
            Some(&at) if rows.values[at].is_some() => rows.further.push((at, row)),
            Some(&at) => rows.values[at] = Some(row),
            None => rows.unasked.push((key, row)),
        }
    }
    rows
}

fn in_order<M: BatchList<V>, K: Eq + Hash, V>(answers: Answers<K, V>) -> M {
    let places = places(answers.asked);
    let with_place = |(key, row)| (places.get(&key).copied().unwrap_or(usize::MAX), row);
    let mut rows = Vec::from_iter(answers.found.into_iter().chain(answers.unasked).map(with_place));
    rows.sort_by_key(|&(at, _)| at);
    rows.dedup_by(|row, earlier| row.0 == earlier.0 && row.0 != usize::MAX);
    rows.extend(answers.further.into_iter().map(with_place));
    rows.sort_by_key(|&(at, _)| at);
    rows.into_iter().map(|(_, row)| row).collect()
}

/// Where each key first comes.
fn places<K: Eq + Hash>(keys: Vec<K>) -> foldhash::HashMap<K, usize> {
    keys.into_iter().enumerate().rev().map(|(at, key)| (key, at)).collect()
}
