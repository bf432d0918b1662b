//! Makes the publication and the slot, or says how to.

use std::collections::BTreeSet;
use std::time::Duration;

use pgwire_replication::ReplicationClient;
use sqlx::{AssertSqlSafe, Connection, FromRow, PgConnection};

use crate::catalog::{self, Member};
use crate::connection::{APPLICATION, Address, patiently};
use crate::error::{Code, Error};
use crate::message::Message;
use crate::registry::Registry;
use crate::shared::Shared;
use crate::slot;
use crate::watch::Watch;

const PUBLISHED: &str =
    "publish = 'insert, update, delete, truncate', publish_via_partition_root = false";
/// Waiting for a table's lock holds up its writers, so it tries briefly, this often and this far apart.
const LOCK_ATTEMPTS: (u32, Duration) = (30, Duration::from_millis(900));

#[derive(FromRow)]
struct Server {
    version: i32,
    is_replica: bool,
    is_logical: bool,
    /// Quoted.
    role: String,
    database_id: i64,
}

/// Checks that this server lets this role follow its log. Returns the database's id.
pub(crate) async fn check_server(db: &mut PgConnection, address: &Address) -> Result<i64, Error> {
    const SERVER: &str = "
        SELECT current_setting('server_version_num')::int4 AS version, pg_is_in_recovery() AS is_replica,
            current_setting('wal_level') = 'logical' AS is_logical, quote_ident(session_user) AS role,
            (SELECT oid::int8 FROM pg_database WHERE datname = current_database()) AS database_id";
    let server: Server = sqlx::query_as(SERVER).fetch_one(&mut *db).await?;
    check_standbys(db).await?;
    if server.version < 140_000 || server.is_replica {
        return Err(Error::Config("it needs a primary, of PostgreSQL 14 or later".into()));
    } else if !server.is_logical {
        let cause =
            "`wal_level` is not `logical`, and changing it takes a restart of PostgreSQL".into();
        return Err(Error::Setup { cause, sql: "ALTER SYSTEM SET wal_level = logical;".into() });
    }
    let mut client = ReplicationClient::connect_gated(address.for_replication("", "")).await?;
    match patiently(async { Ok(client.identify_system().await?) }).await {
        Err(error) if error.is(Code::NoPrivilege) => Err(Error::Setup {
            cause: format!("the role {} may not follow the log", server.role),
            sql: format!("ALTER ROLE {} REPLICATION;", server.role),
        }),
        // Many processes that start together may be making this check.
        Err(error) if !error.is(Code::TooManyConnections) => Err(error),
        _ => Ok(server.database_id),
    }
}

/// Taken for a synchronous standby, the feed would wait for commits that wait for it.
pub(crate) async fn check_standbys(db: &mut PgConnection) -> Result<(), Error> {
    let names: String = sqlx::query_scalar("SELECT current_setting('synchronous_standby_names')")
        .fetch_one(db)
        .await?;
    if names.contains('*') || names.to_lowercase().contains(APPLICATION) {
        let cause =
            "`synchronous_standby_names` would make it a standby; list the real standbys by name";
        return Err(Error::Config(cause.into()));
    }
    Ok(())
}

/// Checks that each table logs the old values of its watched columns.
pub(crate) fn check_tables(members: &[Member], watches: &[Watch]) -> Result<(), Error> {
    if let Some(Member { name, .. }) = members.iter().find(|member| !member.is_logged) {
        return Err(Error::Config(format!(
            "{name} is not a logged table; for a view, watch its tables"
        )));
    }
    if let Some(Member { name, .. }) = members.iter().find(|member| member.has_virtual_identity) {
        return Err(Error::Config(format!(
            "{name} has a virtual generated column and a full replica identity, so publishing it would make its \
             updates fail; store that column, or use REPLICA IDENTITY USING INDEX"
        )));
    }
    let lacks_values = |member: &&Member| {
        let mut columns = watches
            .iter()
            .filter(|watch| watch.table == member.root)
            .flat_map(|watch| &watch.column);
        // Publishing a table without an identity would make its updates and deletes fail.
        member.has_rows
            && (member.identity.is_empty()
                || columns.any(|column| !member.identity.contains(&column.name)))
    };
    let tables =
        BTreeSet::from_iter(members.iter().filter(lacks_values).map(|member| &member.name));
    let Some(first) = tables.first() else { return Ok(()) };
    let sql = Vec::from_iter(
        tables.iter().map(|table| format!("ALTER TABLE {table} REPLICA IDENTITY FULL;")),
    );
    let cause = format!("{first} does not log the old values of the columns that are watched");
    Err(Error::Setup { cause, sql: sql.join("\n") })
}

/// Has the publication cover this process's watches, and makes the shared slot if it is missing or lost.
pub(crate) async fn prepare(feed: &Shared) -> Result<(), Error> {
    // The lock and any half-made slot end with this connection.
    let mut db = feed.address.connect().await?;
    sqlx::query("SELECT pg_advisory_lock(hashtext($1))").bind(&feed.name).execute(&mut db).await?;
    let (mut attempts, pause) = LOCK_ATTEMPTS;
    let registry = loop {
        match publish(&mut db, feed).await {
            Err(error) if error.is(Code::NotLocked) && attempts > 0 => attempts -= 1,
            Err(error) if error.is(Code::NotLocked) => {
                return Err(Error::database(
                    &"a long transaction is writing to a table that is yet to be published",
                ));
            }
            published => break published?,
        }
        sqlx::query("ROLLBACK").execute(&mut db).await?;
        tokio::time::sleep(pause).await;
    };
    if let Some(name) = &feed.shared_slot
        && slot::status(&mut db, name).await?.is_none()
    {
        tracing::info!(
            slot = name,
            "creating the change feed's slot, once running transactions have ended"
        );
        let reset = Message::Reset(registry.watches.into_iter().collect());
        slot::create(&mut db, name, (&feed.name, &reset)).await.map_err(with_slot_advice)?;
    }
    Ok(db.close().await?)
}

pub(crate) fn with_slot_advice(error: Error) -> Error {
    if !error.is(Code::LimitReached) {
        return error;
    }
    let cause =
        "PostgreSQL has too few free replication slots, and adding some takes a restart".into();
    Error::Setup { cause, sql: "ALTER SYSTEM SET max_replication_slots = 50;".into() }
}

async fn publish(
    db: &mut PgConnection,
    Shared { name, watches, .. }: &Shared,
) -> Result<Registry, Error> {
    let (known, members) =
        (Registry::read(db, name).await?, catalog::members(db, watches, name).await?);
    let missing =
        Vec::from_iter(members.iter().filter(|member| member.needs_publishing()).cloned());
    check_tables(&missing, &[])?;
    let mut registry = known.clone().unwrap_or_default();
    let due = registry.update(watches, &members);
    if due.is_empty() {
        return Ok(registry);
    }

    const QUOTE: &str = "
        SELECT quote_literal($1), quote_literal($2), quote_ident(current_user),
            current_setting('server_version_num')::int4 >= 180000, ARRAY(
            SELECT format('%I.%I', nspname, relname)
            FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
            JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace WHERE pubname = $3)";
    let quote =
        sqlx::query_as(QUOTE).bind(serde_json::to_string(&registry).expect("it has only text"));
    let (comment, reset, role, has_generated, listed): (String, String, String, bool, Vec<String>) =
        quote.bind(Message::Reset(due).to_json()).bind(name).fetch_one(&mut *db).await?;
    let mut sql = vec!["SET LOCAL lock_timeout = '100ms';".to_owned()];
    // What a running transaction has already written to a table would not be streamed.
    let roots = BTreeSet::from_iter(missing.iter().map(|member| &member.root));
    sql.extend(roots.iter().map(|table| format!("LOCK TABLE {table} IN SHARE MODE;")));
    // Otherwise PostgreSQL 18 refuses to update a table whose identity has such a column.
    let generated = if has_generated { ", publish_generated_columns = stored" } else { "" };
    sql.push(match known {
        None => format!("CREATE PUBLICATION \"{name}\" WITH ({PUBLISHED}{generated});"),
        Some(_) => format!("ALTER PUBLICATION \"{name}\" SET ({PUBLISHED}{generated});"),
    });
    // A partitioned table brings its later partitions along, whose updates would fail without a key.
    let tables = BTreeSet::from_iter(
        missing.iter().map(|member| if member.inherits_key { &member.root } else { &member.name }),
    );
    let tables = tables.into_iter().filter(|table| !listed.contains(table));
    sql.extend(tables.map(|table| format!("ALTER PUBLICATION \"{name}\" ADD TABLE ONLY {table};")));
    sql.push(format!("COMMENT ON PUBLICATION \"{name}\" IS {comment};"));
    sql.push(format!("SELECT pg_logical_emit_message(true, '{name}', {reset}::text);"));

    let script = format!("BEGIN;\n{}\nCOMMIT;", sql.join("\n"));
    match sqlx::raw_sql(AssertSqlSafe(script.clone())).execute(db).await.map_err(Error::from) {
        Ok(_) => Ok(registry),
        Err(error) if error.is(Code::NoPrivilege) => {
            let cause = format!("the role {role} may not set up the publication ({error})");
            Err(Error::Setup {
                cause,
                sql: format!("{script}\nALTER PUBLICATION \"{name}\" OWNER TO {role};"),
            })
        }
        Err(error) => Err(error),
    }
}
