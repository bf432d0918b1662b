//! The replication slot, which holds the feed's place in the log.

use sqlx::{FromRow, PgConnection};

use crate::error::Error;
use crate::message::Message;

/// Its positions are bytes since the start of the log.
#[derive(Debug, Clone, Copy, FromRow)]
pub(crate) struct Status {
    /// Whether some process follows it.
    pub(crate) is_active: bool,
    /// Up to where everything has been evicted.
    pub(crate) confirmed: i64,
    /// From where PostgreSQL keeps the log for it.
    pub(crate) retained_from: i64,
    pub(crate) log_end: i64,
}

/// `None` if it is missing, or PostgreSQL has given up keeping the log for it.
pub(crate) async fn status(db: &mut PgConnection, slot: &str) -> Result<Option<Status>, Error> {
    const STATUS: &str = "
        SELECT active AS is_active, (confirmed_flush_lsn - '0/0')::int8 AS confirmed,
            (restart_lsn - '0/0')::int8 AS retained_from, (pg_current_wal_flush_lsn() - '0/0')::int8 AS log_end
        FROM pg_replication_slots
        WHERE slot_name = $1 AND wal_status <> 'lost' AND restart_lsn IS NOT NULL AND confirmed_flush_lsn IS NOT NULL";
    Ok(sqlx::query_as(STATUS).bind(slot).fetch_optional(db).await?)
}

/// Creates the slot with `first` already in it, so that no crash leaves one without the other.
///
/// It waits for the transactions that are under way. After an error, `db` must be closed.
pub(crate) async fn create(
    db: &mut PgConnection,
    slot: &str,
    (feed, first): (&str, &Message),
) -> Result<(), Error> {
    const DRAFT: &str = "SELECT slot_name::text FROM
        pg_create_logical_replication_slot('cache_feed_draft_' || pg_backend_pid(), 'pgoutput', true)";
    remove(db, slot).await?;
    let draft: String = sqlx::query_scalar(DRAFT).fetch_one(&mut *db).await?;
    first.send(db, feed).await?;
    let copy =
        sqlx::query("SELECT 1 FROM pg_copy_logical_replication_slot($1::name, $2::name, false)");
    copy.bind(&draft).bind(slot).execute(&mut *db).await?;
    remove(db, &draft).await
}

pub(crate) async fn remove(db: &mut PgConnection, slot: &str) -> Result<(), Error> {
    const DROP: &str =
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1";
    sqlx::query(DROP).bind(slot).execute(db).await?;
    Ok(())
}
