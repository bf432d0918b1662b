//! What every process does: it watches the slot and the tables, and leads when nobody else does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::feed::Coverage;
use sqlx::PgConnection;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::connection::{Session, patiently};
use crate::error::{Code, Error};
use crate::health::Lag;
use crate::registry::Registry;
use crate::shared::Shared;
use crate::slot::{self, Status};
use crate::watch::Watch;
use crate::{catalog, leader, setup};

const CHECK_SLOT_EVERY: Duration = Duration::from_millis(500);
const CHECK_TABLES_EVERY: Duration = Duration::from_secs(2);
/// A process that cannot reach its store leaves a free slot to the others for this long.
const HEAD_START: Duration = Duration::from_secs(2);
/// How long a leader keeps the slot while its store confirms nothing. It doubles each time, as each
/// new leader repeats all that is unconfirmed.
const PATIENCE_BOUNDS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(300)];

pub(crate) struct Supervisor {
    feed: Arc<Shared>,
    session: Session,
    /// The watches whose entries may be stored.
    covered: BTreeMap<Watch, Coverage>,
    /// `None` if that is due now.
    tables_checked: Option<Instant>,
    /// Each has one task at most.
    leading: JoinSet<Result<!, Error>>,
    repairing: JoinSet<Result<(), Error>>,
    /// Why the last of those ended, until the slot is followed again.
    failure: Option<Error>,
    free_since: Option<Instant>,
    patience: Duration,
    lag: Lag,
}

impl Supervisor {
    /// For a feed that has just been set up.
    pub(crate) fn new(feed: Arc<Shared>) -> Self {
        let cover = |watch: &Watch| (watch.clone(), feed.manager.cover(watch.topic()));
        Self {
            covered: feed.watches.iter().map(cover).collect(),
            feed,
            session: Session::default(),
            tables_checked: Some(Instant::now()),
            leading: JoinSet::new(),
            repairing: JoinSet::new(),
            failure: None,
            free_since: None,
            patience: PATIENCE_BOUNDS[0],
            lag: Lag::default(),
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let checked = patiently(self.check()).await;
            self.report(checked);
            sleep(CHECK_SLOT_EVERY).await;
        }
    }

    async fn check(&mut self) -> Result<Option<Status>, Error> {
        let mut db = self.session.take(&self.feed.address).await?;
        self.collect_failures(&mut db).await?;
        let name = self.feed.slot();
        let status = match &name {
            Some(name) => slot::status(&mut db, name).await?,
            None => None,
        };
        // Its connection may have died without a word.
        if name.is_some() && status.is_none()
            || self.is_overdue()
                && status.is_some_and(|status| !status.is_active)
                && self.feed.health.borrow().is_leader
        {
            self.leading.shutdown().await;
        }
        if let Err(error @ Error::Config(_)) = setup::check_standbys(&mut db).await {
            self.leading.shutdown().await;
            self.cover_only(|_| false).await;
            return Err(error);
        }
        if self.tables_checked.is_none_or(|checked| checked.elapsed() >= CHECK_TABLES_EVERY) {
            self.check_tables(&mut db, status).await?;
        }
        self.session.keep(db);
        self.lead_if_free(status).await;
        Ok(status)
    }

    async fn collect_failures(&mut self, db: &mut PgConnection) -> Result<(), Error> {
        if let Some(repaired) = self.repairing.try_join_next() {
            self.failure = repaired.unwrap_or_else(|panic| Err(Error::database(&panic))).err();
            self.tables_checked.take_if(|_| self.failure.is_none());
        }
        let error = match self.leading.try_join_next() {
            Some(Ok(Err(error))) if !error.is(Code::InUse) => error,
            _ => return Ok(()),
        };
        let [least, most] = PATIENCE_BOUNDS;
        self.patience =
            if error == Error::Unconfirmed { most.min(2 * self.patience) } else { least };
        // The publication was missing at some point in the slot, which can never be passed.
        let stuck = self.feed.shared_slot.as_ref().filter(|_| error.is(Code::NoSuchObject));
        self.failure = Some(error);
        match stuck {
            Some(name) => slot::remove(db, name).await,
            None => Ok(()),
        }
    }

    /// Starts any repair, and meanwhile stops caching what would not be evicted.
    async fn check_tables(
        &mut self,
        db: &mut PgConnection,
        status: Option<Status>,
    ) -> Result<(), Error> {
        let feed = self.feed.clone();
        let members = catalog::members(db, &feed.watches, &feed.name).await?;
        let registry = Registry::read(db, &feed.name).await?.unwrap_or_default();
        self.tables_checked = Some(Instant::now());
        let is_followed = |watch: &Watch| registry.is_followed(watch, &members);
        let is_intact =
            |watch: &Watch| is_followed(watch) && !registry.is_redefined(watch, &members);
        // A repair evicts a table that was redefined, unless it fails.
        let has_failed = self.failure.is_some();
        let may_cache =
            |watch: &Watch| if has_failed { is_intact(watch) } else { is_followed(watch) };
        self.cover_only(|watch| status.is_some() && may_cache(watch)).await;

        let needs_repair =
            !feed.watches.iter().all(is_intact) || status.is_none() && feed.shared_slot.is_some();
        if needs_repair && self.repairing.is_empty() {
            self.repairing.spawn(async move { setup::prepare(&feed).await });
        } else if !needs_repair && status.is_some_and(|status| status.is_active) {
            self.failure = None;
        }
        Ok(())
    }

    async fn cover_only(&mut self, may_cache: impl Fn(&Watch) -> bool) {
        let (Shared { manager, watches, .. }, mut lost) = (&*self.feed, Vec::new());
        for watch in watches {
            if may_cache(watch) {
                self.covered.entry(watch.clone()).or_insert_with(|| manager.cover(watch.topic()));
            } else if self.covered.remove(watch).is_some() {
                lost.push(watch.topic());
            }
        }
        // The manager replays what the store does not confirm.
        let _ = manager.evict_tags(lost).await;
    }

    async fn lead_if_free(&mut self, status: Option<Status>) {
        let is_free = match status {
            Some(status) => !status.is_active,
            None => self.feed.shared_slot.is_none() && self.leading.is_empty(),
        };
        self.free_since = is_free.then(|| self.free_since.unwrap_or_else(Instant::now));
        if is_free
            && self.leading.is_empty()
            && (self.is_overdue() || self.feed.manager.health().await.is_ok())
        {
            self.leading.spawn(leader::lead(self.feed.clone(), self.patience));
            self.free_since = None;
        }
    }

    /// Whether nobody has followed the slot for a while.
    fn is_overdue(&self) -> bool {
        self.free_since.is_some_and(|since| since.elapsed() >= HEAD_START)
    }

    fn report(&mut self, checked: Result<Option<Status>, Error>) {
        self.feed.health.send_modify(|health| {
            let was_ok = health.is_ok();
            self.lag.note(checked.clone().ok().flatten(), health);
            health.error = checked.err().or_else(|| self.failure.clone());
            match (was_ok, health.is_ok(), &health.error) {
                (true, false, Some(error)) => tracing::warn!(%error, "the change feed has stopped; entries may be stale"),
                (true, false, None) => tracing::warn!(lag = ?health.lag, "the change feed is behind; entries may be stale"),
                (false, true, _) => tracing::info!("the change feed is up to date again"),
                _ => {}
            }
            #[cfg(feature = "metrics")]
            health.publish(&self.feed.name);
        });
    }
}
