//! What every build has asked the feed to watch. It is the publication's comment, as JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use crate::catalog::Member;
use crate::error::Error;
use crate::watch::Watch;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Registry {
    pub(crate) watches: BTreeSet<Watch>,
    /// For each table, a hash of its members' definitions when it was last evicted whole.
    definitions: BTreeMap<String, i64>,
}

impl Registry {
    /// `None` if there is no such publication.
    pub(crate) async fn read(
        db: &mut PgConnection,
        publication: &str,
    ) -> Result<Option<Self>, Error> {
        const COMMENT: &str =
            "SELECT obj_description(oid, 'pg_publication') FROM pg_publication WHERE pubname = $1";
        let comment: Option<Option<String>> =
            sqlx::query_scalar(COMMENT).bind(publication).fetch_optional(db).await?;
        Ok(comment.map(|json| serde_json::from_str(&json.unwrap_or_default()).unwrap_or_default()))
    }

    /// Whether any leader evicts the changes of this watch.
    pub(crate) fn is_followed(&self, watch: &Watch, members: &[Member]) -> bool {
        self.watches.contains(watch)
            && !members.iter().any(|member| member.root == watch.table && member.needs_publishing())
    }

    /// Whether a statement has changed the watch's table without logging its rows.
    pub(crate) fn is_redefined(&self, watch: &Watch, members: &[Member]) -> bool {
        self.definitions.get(&watch.table) != Some(&definition(watch, members))
    }

    /// Adds these watches, whose tables have these members. Returns those of any build that must be
    /// evicted whole.
    pub(crate) fn update(&mut self, own: &[Watch], members: &[Member]) -> Vec<Watch> {
        let shares_table = |watch: &&Watch| own.iter().any(|own| own.table == watch.table);
        let is_due =
            |watch: &&Watch| !self.is_followed(watch, members) || self.is_redefined(watch, members);
        let due = BTreeSet::from_iter(
            self.watches.iter().filter(shares_table).chain(own).filter(is_due).cloned(),
        );
        self.watches.extend(own.iter().cloned());
        self.definitions
            .extend(own.iter().map(|watch| (watch.table.clone(), definition(watch, members))));
        due.into_iter().collect()
    }
}

fn definition(watch: &Watch, members: &[Member]) -> i64 {
    let own = members.iter().filter(|member| member.root == watch.table);
    own.fold(0, |sum, member| sum.wrapping_add(member.definition))
}
