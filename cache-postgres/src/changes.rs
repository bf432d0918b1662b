//! Turns the changes of one transaction into tags. It does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use cache_core::feed::FeedTag;
use pg_walstream::protocol::{ColumnInfo, LogicalReplicationMessage as Change, TupleData};

use crate::catalog::Lineage;
use crate::tag;
use crate::watch::Watch;

/// Beyond this many values in a transaction, the column with the most is evicted whole.
const MOST_ITEMS: usize = 5000;

#[derive(Default)]
pub(crate) struct Changes {
    watches: Vec<Watch>,
    relations: HashMap<u32, Relation>,
    /// By the index of a watch, its values that have changed, or `None` for all.
    changed: BTreeMap<usize, Option<HashSet<String>>>,
    items: usize,
}

/// A table as the stream last described it.
pub(crate) struct Relation {
    columns: Vec<ColumnInfo>,
    logs_whole_rows: bool,
    lineage: Lineage,
    /// The index of each watch that covers it, with that of its column if that can be matched.
    watches: Vec<(usize, Option<usize>)>,
}

/// A row before a change.
#[derive(Clone, Copy)]
enum Old<'a> {
    Whole(&'a TupleData),
    /// Only the columns of its replica identity.
    Key(&'a TupleData),
    /// Those columns did not change, and nothing is known of the others.
    SameKey,
}

impl Relation {
    pub(crate) fn new(columns: Vec<ColumnInfo>, replica_identity: u8, lineage: Lineage) -> Self {
        Self { columns, logs_whole_rows: replica_identity == b'f', lineage, watches: Vec::new() }
    }

    fn follow(&mut self, index: usize, watch: &Watch) {
        if self.lineage.tables.contains(&watch.table) {
            let name = watch
                .column
                .as_ref()
                .map(|column| &column.name)
                .filter(|name| self.lineage.matchable.contains(name));
            let column =
                name.and_then(|name| self.columns.iter().position(|column| *column.name == **name));
            self.watches.push((index, column));
        }
    }

    /// The values that the column had before and after, or `None` if either is unknown.
    fn items(
        &self,
        at: usize,
        old: Option<Old<'_>>,
        new: Option<&TupleData>,
    ) -> Option<[Option<String>; 2]> {
        let item = |row: &TupleData| match row.get_column(at)? {
            value if value.is_null() => tag::item(&None::<()>),
            value => tag::item(&value.as_str()?),
        };
        let is_key = self.columns[at].is_key();
        let before = match old {
            None => None,
            Some(Old::Whole(row)) => Some(item(row)?),
            Some(Old::Key(row)) if is_key => Some(item(row)?),
            Some(Old::SameKey) if is_key && !self.logs_whole_rows => None,
            Some(_) => return None,
        };
        // A large value that did not change is left out.
        let is_left_out = |row: &&TupleData| {
            before.is_some() && row.get_column(at).is_some_and(|value| value.is_unchanged())
        };
        let after = match new.filter(|row| !is_left_out(row)) {
            Some(row) => Some(item(row)?),
            None => None,
        };
        Some([before, after])
    }
}

impl Changes {
    /// Returns the watch's index.
    pub(crate) fn follow(&mut self, watch: Watch) -> usize {
        self.watches.iter().position(|known| *known == watch).unwrap_or_else(|| {
            let index = self.watches.len();
            self.relations.values_mut().for_each(|relation| relation.follow(index, &watch));
            self.watches.push(watch);
            index
        })
    }

    /// Follows the watch, and counts all of it as changed.
    pub(crate) fn reset(&mut self, watch: Watch) {
        let index = self.follow(watch);
        self.widen(index);
    }

    pub(crate) fn is_watched(&self, lineage: &Lineage) -> bool {
        self.watches.iter().any(|watch| lineage.tables.contains(&watch.table))
    }

    pub(crate) fn describe(&mut self, id: u32, mut relation: Relation) {
        self.watches.iter().enumerate().for_each(|(index, watch)| relation.follow(index, watch));
        self.relations.insert(id, relation);
    }

    pub(crate) fn add(&mut self, change: &Change) {
        let old = |kind, row| if kind == 'O' { Old::Whole(row) } else { Old::Key(row) };
        match change {
            Change::Insert { relation_id, tuple } => self.add_row(*relation_id, None, Some(tuple)),
            Change::Update { relation_id, old_tuple, new_tuple, key_type } => {
                let before = key_type
                    .zip(old_tuple.as_ref())
                    .map_or(Old::SameKey, |(kind, row)| old(kind, row));
                self.add_row(*relation_id, Some(before), Some(new_tuple));
            }
            Change::Delete { relation_id, old_tuple, key_type } => {
                self.add_row(*relation_id, Some(old(*key_type, old_tuple)), None);
            }
            Change::Truncate { relation_ids, .. } => {
                let relations = relation_ids.iter().filter_map(|id| self.relations.get(id));
                let watches =
                    Vec::from_iter(relations.flat_map(|relation| relation.watches.clone()));
                watches.into_iter().for_each(|(index, _)| self.widen(index));
            }
            _ => {}
        }
    }

    /// The topics that the transaction so far has changed whole.
    pub(crate) fn topics(&self) -> impl Iterator<Item = FeedTag> {
        let whole = self.changed.iter().filter(|(_, items)| items.is_none());
        whole.map(|(&index, _)| self.watches[index].topic())
    }

    /// Ends the transaction.
    pub(crate) fn take_tags(&mut self) -> Vec<FeedTag> {
        let mut tags = Vec::with_capacity(std::mem::take(&mut self.items) + self.changed.len());
        for (index, items) in std::mem::take(&mut self.changed) {
            let topic = self.watches[index].topic();
            match items {
                Some(items) => tags.extend(items.iter().map(|item| topic.clone().item(item))),
                None => tags.push(topic),
            }
        }
        tags
    }

    fn add_row(&mut self, id: u32, old: Option<Old<'_>>, new: Option<&TupleData>) {
        for place in 0..self.relations.get(&id).map_or(0, |relation| relation.watches.len()) {
            let relation = &self.relations[&id];
            let (index, column) = relation.watches[place];
            let Some(known) = self.changed.entry(index).or_insert_with(|| Some(HashSet::new()))
            else {
                continue;
            };
            match column.and_then(|at| relation.items(at, old, new)) {
                Some(items) => items
                    .into_iter()
                    .flatten()
                    .for_each(|item| self.items += usize::from(known.insert(item))),
                None => self.widen(index),
            }
        }
        if self.items > MOST_ITEMS {
            let largest =
                self.changed.iter().max_by_key(|(_, items)| items.as_ref().map(HashSet::len));
            largest.map(|(&index, _)| index).into_iter().for_each(|index| self.widen(index));
        }
    }

    fn widen(&mut self, index: usize) {
        self.items -= self.changed.insert(index, None).flatten().map_or(0, |items| items.len());
    }
}
