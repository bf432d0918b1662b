//! What PostgreSQL's catalog says of the watched tables. Names reach it only as parameters.

use std::collections::BTreeSet;

use sqlx::postgres::types::Oid;
use sqlx::{FromRow, PgConnection};

use crate::error::Error;
use crate::watch::{Column, Watch};

/// A watched table, or one of its partitions or children.
#[derive(Debug, Clone, FromRow)]
pub(crate) struct Member {
    /// The watched table.
    pub(crate) root: String,
    pub(crate) name: String,
    /// Whether it has rows of its own, which a partitioned table does not.
    pub(crate) has_rows: bool,
    /// Whether it is a table whose changes go to the log.
    pub(crate) is_logged: bool,
    /// Whether it is a partition of a table with a primary key, which all later partitions will have too.
    pub(crate) inherits_key: bool,
    /// Whether its replica identity has a column that no publication can carry.
    pub(crate) has_virtual_identity: bool,
    /// The columns whose old values are logged.
    pub(crate) identity: Vec<String>,
    is_published: bool,
    /// A hash that changes with any statement that alters rows, or what they mean, without logging them.
    pub(crate) definition: i64,
}

impl Member {
    pub(crate) fn needs_publishing(&self) -> bool {
        self.has_rows && !self.is_published
    }
}

/// What the stream does not say of a relation.
#[derive(Debug, FromRow)]
pub(crate) struct Lineage {
    /// Itself, and the tables that it is a part of.
    pub(crate) tables: Vec<String>,
    /// The columns whose equal values have one [`item`](crate::tag::item).
    pub(crate) matchable: Vec<String>,
}

/// The watches for a table and its columns, as the application spells them.
pub(crate) async fn resolve(
    db: &mut PgConnection,
    name: &str,
    columns: &[String],
) -> Result<Vec<Watch>, Error> {
    // An exact name comes before one that SQL would fold or split.
    const FIND: &str = "
        SELECT format('%I.%I', nspname, relname),
               ARRAY(SELECT attname::text FROM pg_attribute
                     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = coalesce(to_regclass(quote_ident($1)), to_regclass($1))";
    let found = match sqlx::query_as(FIND).bind(name).fetch_optional(db).await {
        // It is not even a name.
        Err(sqlx::Error::Database(_)) => None,
        found => found?,
    };
    let (table, known): (String, Vec<String>) = found.ok_or_else(|| {
        Error::Config(format!(
            "there is no table {name:?}; if it is outside the `search_path`, write schema.table"
        ))
    })?;
    let watch = |column| Watch { table: table.clone(), table_in_tags: name.to_owned(), column };
    let mut watches = vec![watch(None)];
    for column in columns {
        let spellings = [column.clone(), column.to_lowercase()];
        let Some(found) = spellings.into_iter().find(|spelling| known.contains(spelling)) else {
            return Err(Error::Config(format!("{table} has no column {column:?}, only {known:?}")));
        };
        watches.push(watch(Some(Column { name: found, name_in_tags: column.clone() })));
    }
    Ok(watches)
}

/// A table that no longer exists has none.
pub(crate) async fn members(
    db: &mut PgConnection,
    watches: &[Watch],
    publication: &str,
) -> Result<Vec<Member>, Error> {
    // `pg_publication_tables` would wait for each table's lock.
    const MEMBERS: &str = "
        WITH RECURSIVE tree(root, member) AS (
            SELECT name, to_regclass(name)::oid FROM unnest($1::text[]) name
            UNION SELECT root, inhrelid FROM pg_inherits JOIN tree ON inhparent = member
        )
        SELECT root, format('%I.%I', nspname, relname) AS name,
            relkind <> 'p' AS has_rows,
            relkind IN ('r', 'p') AND relpersistence = 'p' AS is_logged,
            relispartition AND EXISTS (
                SELECT FROM pg_index WHERE indrelid = to_regclass(root) AND indisprimary AND indimmediate
            ) AS inherits_key,
            relreplident = 'f' AND EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped
            ) AS has_virtual_identity,
            ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND (
                relreplident = 'f' OR attnum IN (
                    SELECT unnest((indkey::int2[])[0:indnkeyatts - 1]) FROM pg_index
                    WHERE indrelid = c.oid AND indimmediate AND indisvalid
                        AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)
                ))) AS identity,
            EXISTS (
                SELECT FROM pg_publication p
                WHERE pubname = $2 AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
                    AND (puballtables OR EXISTS (
                        SELECT FROM pg_publication_rel r
                        WHERE prpubid = p.oid AND to_jsonb(r) ->> 'prqual' IS NULL
                            AND (prrelid = c.oid OR prrelid IN (SELECT relid FROM pg_partition_ancestors(c.oid)))))
            ) AS is_published,
            hashtextextended(concat_ws(' ', c.oid, relfilenode, ARRAY(
                SELECT (attnum, attname, atttypid, ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid ORDER BY 1))
                FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum
            )), 0) AS definition
        FROM tree JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace
        ORDER BY root, name";
    let tables = BTreeSet::from_iter(watches.iter().map(|watch| watch.table.as_str()));
    Ok(sqlx::query_as(MEMBERS).bind(Vec::from_iter(tables)).bind(publication).fetch_all(db).await?)
}

/// `schema` and `name` are the relation's as of the change, after which it may have been renamed.
pub(crate) async fn lineage(
    db: &mut PgConnection,
    id: u32,
    schema: &str,
    name: &str,
) -> Result<Lineage, Error> {
    const LINEAGE: &str = "
        WITH RECURSIVE line(member) AS (
            SELECT $1::oid UNION SELECT inhparent FROM pg_inherits JOIN line ON inhrelid = member
        )
        SELECT format('%I.%I', $2::text, $3::text) || ARRAY(
                SELECT format('%I.%I', nspname, relname)
                FROM line JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace
            ) AS tables,
            ARRAY(
                SELECT attname::text FROM pg_attribute
                JOIN pg_type own ON own.oid = atttypid
                JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
                LEFT JOIN pg_collation c ON c.oid = attcollation
                WHERE attrelid = $1 AND attgenerated = ''
                    AND collisdeterministic IS NOT FALSE AND (base.typtype = 'e' OR base.typname IN
                    ('int2', 'int4', 'int8', 'oid', 'bool', 'text', 'varchar', 'bpchar', 'name', 'citext', 'uuid'))
            ) AS matchable";
    Ok(sqlx::query_as(LINEAGE).bind(Oid(id)).bind(schema).bind(name).fetch_one(db).await?)
}
