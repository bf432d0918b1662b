use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cache_core::CacheManager;
use sqlx::{Connection, PgConnection};
use tokio::sync::watch::Sender;
use tokio::task::JoinSet;

use crate::catch_up::CatchUp;
use crate::connection::Address;
use crate::error::Error;
use crate::health::FeedHealth;
use crate::message::{Message, probe_tag};
use crate::shared::Shared;
use crate::supervisor::Supervisor;
use crate::{catalog, setup};

/// PostgreSQL's 63, less the room for a slot's suffix.
const MOST_NAME_BYTES: usize = 52;

/// Says which tables to follow. Every process that caches their rows starts one.
///
/// With a shared store, one process at a time follows the log, and another takes over if it dies.
#[derive(Clone)]
#[must_use]
pub struct ChangeFeed {
    url: String,
    name: Option<String>,
    tables: Vec<(String, Vec<String>)>,
    timeout: Duration,
}

/// A feed that has started. It stops when its last clone is dropped, and values with its tags are then
/// no longer cached.
#[derive(Clone)]
#[must_use = "the feed stops when this is dropped"]
pub struct RunningFeed(Arc<Running>);

struct Running {
    feed: Arc<Shared>,
    catch_up: CatchUp,
    timeout: Duration,
    _supervisor: JoinSet<()>,
}

impl ChangeFeed {
    /// A feed of the database at this URL, which is read as sqlx reads it.
    ///
    /// It must lead to the primary itself, and not to a pooler.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), name: None, tables: Vec::new(), timeout: Duration::from_secs(10) }
    }

    /// Follows a table for [`table`](crate::table), and these of its columns for [`rows`](crate::rows).
    ///
    /// A table outside the `search_path` is written `schema.table`.
    pub fn watch<'a>(mut self, table: &str, columns: impl IntoIterator<Item = &'a str>) -> Self {
        let columns = columns.into_iter().map(|column| column.trim().to_owned());
        self.tables.push((table.trim().to_owned(), columns.collect()));
        self
    }

    /// Names the publication and the slot. Default: `cache_feed`, followed by any `prefix` of the manager.
    ///
    /// Applications that share a database and a prefix, but not a store, need different names.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.trim().to_lowercase()), ..self }
    }

    /// The longest that [`RunningFeed::caught_up`] waits. Default: 10 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Checks the tables, creates the publication and the slot if they are missing, and starts to evict
    /// from `manager`. Its tasks run on the current runtime.
    ///
    /// It then waits to catch up, but does not fail if that takes longer than the timeout.
    pub async fn start(self, manager: &CacheManager) -> Result<RunningFeed, Error> {
        let (address, name) = (Address::parse(&self.url)?, self.name_for(manager)?);
        if self.tables.is_empty() {
            return Err(Error::Config("it watches no table".into()));
        }
        let mut db = address.connect().await?;
        let (database_id, mut watches) =
            (setup::check_server(&mut db, &address).await?, Vec::new());
        for (table, columns) in &self.tables {
            watches.extend(catalog::resolve(&mut db, table, columns).await?);
        }
        setup::check_tables(&catalog::members(&mut db, &watches, &name).await?, &watches)?;

        // Slots are named across all the databases of a server.
        let shared_slot = manager.prefix().map(|_| format!("{name}_{database_id}"));
        let health = Sender::new(FeedHealth { slot: shared_slot.clone(), ..FeedHealth::default() });
        let feed = Arc::new(Shared {
            address,
            manager: manager.clone(),
            name,
            shared_slot,
            watches,
            health,
        });
        setup::prepare(&feed).await?;
        let supervisor = Supervisor::new(feed.clone());
        let _supervisor = JoinSet::from_iter([supervisor.run()]);
        let running = RunningFeed(Arc::new(Running {
            feed,
            catch_up: CatchUp::default(),
            timeout: self.timeout,
            _supervisor,
        }));
        running.check_evictions_arrive(&mut db).await?;
        db.close().await?;
        Ok(running)
    }

    fn name_for(&self, manager: &CacheManager) -> Result<String, Error> {
        let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_');
        let name = self.name.clone().unwrap_or_else(|| {
            match manager.prefix().map(|prefix| prefix.to_string()) {
                Some(prefix) if prefix != "cache" => {
                    format!("cache_feed_{}", prefix.to_lowercase()).replace(|c| !is_plain(c), "_")
                }
                _ => "cache_feed".to_owned(),
            }
        });
        if !name.starts_with(char::is_alphabetic)
            || name.len() > MOST_NAME_BYTES
            || !name.chars().all(is_plain)
        {
            let rule = format!("up to {MOST_NAME_BYTES} of a-z, 0-9 and _, with a letter first");
            return Err(Error::Config(format!(
                "{name:?} cannot name a slot; give it a `name` of {rule}"
            )));
        }
        Ok(name)
    }
}

impl RunningFeed {
    /// Returns once every commit before this call has been evicted, so that reads in this process see it.
    ///
    /// It works in any process, and takes a few milliseconds. Concurrent calls share the work.
    pub async fn caught_up(&self) -> Result<(), Error> {
        self.0.catch_up.wait(&self.0.feed, self.0.timeout).await
    }

    /// How far behind the feed is, and why. It asks nothing of PostgreSQL.
    pub fn health(&self) -> FeedHealth {
        self.0.feed.health.borrow().clone()
    }

    /// A leader with another store would keep the slot moving, and evict nothing here.
    async fn check_evictions_arrive(&self, db: &mut PgConnection) -> Result<(), Error> {
        let (Shared { manager, name, .. }, number) = (&*self.0.feed, rand::random());
        let probe = manager
            .cache("change-feed")
            .tags([probe_tag(number)])
            .with_ttl(self.0.timeout.saturating_mul(2));
        let is_stored = manager.prefix().is_some() && probe.put(&number, ()).await.is_ok();
        Message::Probe(number).send(db, name).await?;
        match (self.caught_up().await, self.health().error) {
            (Ok(()), _) if is_stored && matches!(probe.get(&number).await, Ok(Some(()))) => {
                Err(Error::Config(format!(
                    "an application with another store or prefix follows the feed {name:?}; give each a `name` of its own"
                )))
            }
            (Err(_), Some(error @ Error::Setup { .. })) => Err(error),
            (Err(error), _) => {
                tracing::warn!(%error, "the change feed has started, but is behind");
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// Shows no URL, which may hold a password.
impl fmt::Debug for ChangeFeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeFeed")
            .field("name", &self.name)
            .field("tables", &self.tables)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for RunningFeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunningFeed").field(&self.health()).finish()
    }
}
