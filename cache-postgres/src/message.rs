//! What processes tell the leader. It goes through the log, so it has its place among the commits.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use crate::error::Error;
use crate::watch::Watch;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    /// Follow these from now on, and evict all of them, because some changes were not followed.
    Reset(Vec<Watch>),
    /// Evict the [`probe_tag`] of this number.
    Probe(u64),
    /// Nothing. Its commit flushes the log, and gives a position to wait for.
    Position,
}

impl Message {
    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it has only text and numbers")
    }

    /// Returns a position after every commit that was visible before.
    pub(crate) async fn send(&self, db: &mut PgConnection, feed: &str) -> Result<i64, Error> {
        const EMIT: &str = "SELECT (pg_logical_emit_message(true, $1, $2::text) - '0/0')::int8";
        Ok(sqlx::query_scalar(EMIT).bind(feed).bind(self.to_json()).fetch_one(db).await?)
    }
}

pub(crate) fn probe_tag(number: u64) -> String {
    format!("change-feed:{number:x}")
}
