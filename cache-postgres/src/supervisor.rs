//! What every process does: it watches the slot and the tables, and leads when nobody else does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::feed::Coverage;
use sqlx::PgConnection;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::catalog::{self, Member};
use crate::connection::{Session, patiently};
use crate::error::{Code, Error};
use crate::health::Lag;
use crate::message::Message;
use crate::shared::Shared;
use crate::slot::{self, Status};
use crate::watch::Watch;
use crate::{leader, setup};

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
    /// The tables as they last were, and when that was.
    tables: (Vec<Member>, Instant),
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
    pub(crate) fn new(feed: Arc<Shared>, tables: Vec<Member>) -> Self {
        let cover = |watch: &Watch| (watch.clone(), feed.manager.cover(watch.topic()));
        Self {
            covered: feed.watches.iter().map(cover).collect(),
            feed,
            session: Session::default(),
            tables: (tables, Instant::now()),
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
        if self.tables.1.elapsed() >= CHECK_TABLES_EVERY {
            self.check_tables(&mut db).await?;
            let is_intact = self.update_coverage(status.is_some()).await;
            let lacks_slot = status.is_none() && self.feed.shared_slot.is_some();
            if self.repairing.is_empty() && (!is_intact || lacks_slot) {
                let feed = self.feed.clone();
                self.repairing.spawn(async move { setup::prepare(&feed).await });
            } else if is_intact && status.is_some_and(|status| status.is_active) {
                self.failure = None;
            }
        }
        self.session.keep(db);
        self.lead_if_free(status).await;
        Ok(status)
    }

    async fn collect_failures(&mut self, db: &mut PgConnection) -> Result<(), Error> {
        if let Some(repaired) = self.repairing.try_join_next() {
            self.failure = repaired.unwrap_or_else(|panic| Err(Error::database(&panic))).err();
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

    /// Evicts the tables that a statement has changed without logging their rows.
    async fn check_tables(&mut self, db: &mut PgConnection) -> Result<(), Error> {
        let Shared { name, watches, .. } = &*self.feed;
        let tables = catalog::members(db, watches, name).await?;
        let of = |tables: &[Member], watch: &Watch| {
            Vec::from_iter(
                tables
                    .iter()
                    .filter(|member| member.root == watch.table)
                    .map(|member| member.definition.clone()),
            )
        };
        let changed =
            watches.iter().filter(|watch| of(&tables, watch) != of(&self.tables.0, watch));
        if let changed @ [_, ..] = &Vec::from_iter(changed.cloned())[..] {
            Message::Reset(changed.to_vec()).send(db, name).await?;
        }
        self.tables = (tables, Instant::now());
        Ok(())
    }

    /// Stops caching what would not be evicted. Returns whether all the tables are published.
    async fn update_coverage(&mut self, has_slot: bool) -> bool {
        let Shared { manager, watches, .. } = &*self.feed;
        let unpublished = Vec::from_iter(
            self.tables.0.iter().filter(|member| member.has_rows && !member.is_published),
        );
        let mut lost = Vec::new();
        for watch in watches {
            if has_slot && unpublished.iter().all(|member| member.root != watch.table) {
                self.covered.entry(watch.clone()).or_insert_with(|| manager.cover(watch.topic()));
            } else if self.covered.remove(watch).is_some() {
                lost.push(watch.topic());
            }
        }
        // The manager replays what the store does not confirm.
        let _ = manager.evict_tags(lost).await;
        unpublished.is_empty()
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
