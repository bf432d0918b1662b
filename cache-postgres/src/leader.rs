//! Follows the slot: evicts each commit once it is visible, and confirms it once the store has that.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::feed::FeedTag;
use futures_util::FutureExt;
use pg_walstream::protocol::{LogicalReplicationMessage as Change, LogicalReplicationParser};
use pgwire_replication::{Lsn, ReplicationClient, ReplicationEvent as Event};
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use crate::catalog::{self, Lineage};
use crate::changes::{Changes, Relation};
use crate::connection::{Session, patiently};
use crate::error::Error;
use crate::message::{Message, probe_tag};
use crate::registry::Registry;
use crate::setup;
use crate::shared::Shared;
use crate::snapshot::Snapshot;

/// What has arrived is evicted together, up to about this many tags or events.
const MOST_TAGS: usize = 2000;
const MOST_EVENTS: usize = 10_000;
/// How soon it looks again at a commit that is not visible, or at evictions that the store lacks.
const RETRY_BOUNDS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];

struct Leader {
    feed: Arc<Shared>,
    stream: ReplicationClient,
    session: Session,
    parser: LogicalReplicationParser,
    changes: Changes,
    /// The transaction that is arriving.
    open: Option<Commit>,
    /// The topics that it need not evict at its end.
    evicted_early: HashSet<FeedTag>,
    /// In order, those whose tags are yet to be evicted.
    waiting: Vec<Commit>,
    /// The end of the last commit that has arrived, or of the log that had nothing for the feed.
    received: Lsn,
    /// Since when the manager has been replaying evictions that the store did not confirm.
    owing_since: Option<Instant>,
}

struct Commit {
    xid: u32,
    /// What may be confirmed while it waits.
    after: Lsn,
    tags: Vec<String>,
}

/// Runs until the stream fails, or the store has not confirmed an eviction for `patience`.
pub(crate) async fn lead(feed: Arc<Shared>, patience: Duration) -> Result<!, Error> {
    let mut leader = Leader::begin(feed).await?;
    let [soonest, latest] = RETRY_BOUNDS;
    let mut pause = soonest;
    loop {
        let is_settled = leader.waiting.is_empty() && leader.owing_since.is_none();
        pause = if is_settled { soonest } else { latest.min(2 * pause) };
        leader.receive(if is_settled { Duration::MAX } else { pause }).await?;
        leader.evict_topics_early();
        leader.evict_visible().await?;
        if leader.owing_since.is_some_and(|since| since.elapsed() > patience) {
            return Err(Error::Unconfirmed);
        }
    }
}

impl Leader {
    async fn begin(feed: Arc<Shared>) -> Result<Self, Error> {
        let own_slot = || format!("{}_{:08x}", feed.name, rand::random::<u32>());
        let slot = feed.shared_slot.clone().unwrap_or_else(own_slot);
        let mut stream =
            ReplicationClient::connect_gated(feed.address.for_replication(&slot, &feed.name))
                .await?;
        if feed.shared_slot.is_none() {
            let create = format!(
                "CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT"
            );
            stream
                .simple_query(&create)
                .await
                .map_err(|error| setup::with_slot_advice(error.into()))?;
            // It knows nothing of earlier commits.
            let _ = feed
                .manager
                .evict_tags(Vec::from_iter(feed.watches.iter().map(|watch| watch.topic())))
                .await;
        }
        stream.start().await?;
        patiently(async { Ok(stream.wait_started().await?) }).await?;

        // Only now, so that any later watch comes as a message.
        let (mut session, mut changes) = (Session::default(), Changes::default());
        let mut db = session.take(&feed.address).await?;
        let registered = patiently(Registry::read(&mut db, &feed.name)).await?;
        session.keep(db);
        registered
            .unwrap_or_default()
            .watches
            .into_iter()
            .chain(feed.watches.clone())
            .for_each(|watch| _ = changes.follow(watch));
        tracing::info!(slot, "this process follows PostgreSQL's commits");
        feed.health.send_modify(|health| (health.slot, health.is_leader) = (Some(slot), true));
        let parser = LogicalReplicationParser::with_protocol_version(1);
        Ok(Self {
            feed,
            stream,
            session,
            parser,
            changes,
            open: None,
            evicted_early: HashSet::new(),
            waiting: Vec::new(),
            received: Lsn::default(),
            owing_since: None,
        })
    }

    /// Waits this long for an event, and takes in all that have arrived.
    async fn receive(&mut self, limit: Duration) -> Result<(), Error> {
        let (mut next, mut tags) = (timeout(limit, self.stream.recv()).await.ok(), 0);
        for count in 1.. {
            let Some(event) = next else { break };
            tags += self
                .take_in(event?.ok_or_else(|| Error::database(&"it ended the stream"))?)
                .await?;
            let has_room = tags < MOST_TAGS && count < MOST_EVENTS;
            next = has_room.then(|| unconstrained(self.stream.recv()).now_or_never()).flatten();
        }
        Ok(())
    }

    /// Returns how many more tags are waiting.
    async fn take_in(&mut self, event: Event) -> Result<usize, Error> {
        match event {
            Event::Begin { xid, .. } => {
                self.open = Some(Commit { xid, after: self.received, tags: Vec::new() });
            }
            Event::XLogData { data, .. } => {
                // Its error could quote a row.
                let change = self
                    .parser
                    .parse_wal_message_bytes(data)
                    .map_err(|_| Error::database(&"it sent a change of an unknown form"))?;
                match change.message {
                    Change::Relation {
                        relation_id,
                        namespace,
                        relation_name,
                        replica_identity,
                        columns,
                    } => {
                        let lineage = self.lineage(relation_id, &namespace, &relation_name).await?;
                        self.changes.describe(
                            relation_id,
                            Relation::new(columns, replica_identity, lineage),
                        );
                    }
                    change => self.changes.add(&change),
                }
            }
            Event::Message { prefix, content, transactional: true, .. }
                if prefix == self.feed.name =>
            {
                match serde_json::from_slice(&content) {
                    Ok(Message::Reset(watches)) => {
                        watches.into_iter().for_each(|watch| self.changes.reset(watch));
                    }
                    Ok(Message::Probe(number)) => {
                        self.open.iter_mut().for_each(|commit| commit.tags.push(probe_tag(number)));
                    }
                    Ok(Message::Position) | Err(_) => {}
                }
            }
            Event::Commit { end_lsn, .. } => {
                self.received = end_lsn;
                let Some(mut commit) = self.open.take() else { return Ok(0) };
                let tags = self
                    .changes
                    .take_tags()
                    .into_iter()
                    .filter(|tag| !self.evicted_early.contains(tag));
                commit.tags.extend(tags.map(|tag| tag.to_string()));
                self.evicted_early.clear();
                let count = commit.tags.len();
                self.waiting.extend((count > 0).then_some(commit));
                return Ok(count);
            }
            // Confirming this lets PostgreSQL free the log while only other tables change.
            Event::KeepAlive { wal_end, .. } if self.open.is_none() => {
                self.received = self.received.max(wal_end);
            }
            _ => {}
        }
        Ok(0)
    }

    async fn lineage(&mut self, id: u32, schema: &str, name: &str) -> Result<Lineage, Error> {
        let mut db = self.session.take(&self.feed.address).await?;
        loop {
            let snapshot = patiently(Snapshot::take(&mut db)).await?;
            let lineage = patiently(catalog::lineage(&mut db, id, schema, name)).await?;
            // The transaction itself may have made it a partition of a watched table.
            if self.changes.is_watched(&lineage)
                || self.open.as_ref().is_none_or(|commit| snapshot.sees(commit.xid))
            {
                self.session.keep(db);
                return Ok(lineage);
            }
            sleep(10 * RETRY_BOUNDS[0]).await;
        }
    }

    /// A huge transaction takes seconds to arrive. What it has changed whole need not wait for its end.
    fn evict_topics_early(&mut self) {
        let Some(Commit { xid, after, .. }) = self.open else { return };
        let topics = self.changes.topics().filter(|topic| self.evicted_early.insert(topic.clone()));
        let tags = Vec::from_iter(topics.map(|topic| topic.to_string()));
        if !tags.is_empty() {
            self.waiting.push(Commit { xid, after, tags });
        }
    }

    /// Any sooner than its commit is visible, a reader could cache the old row again.
    async fn evict_visible(&mut self) -> Result<(), Error> {
        let manager = &self.feed.manager;
        if !self.waiting.is_empty() {
            let mut db = self.session.take(&self.feed.address).await?;
            let snapshot = patiently(Snapshot::take(&mut db)).await?;
            self.session.keep(db);
            let visible = self.waiting.extract_if(.., |commit| snapshot.sees(commit.xid));
            let tags = HashSet::<_>::from_iter(visible.flat_map(|commit| commit.tags));
            // It goes on meanwhile, as the rest of a cluster may be taking evictions.
            if manager.evict_tags(tags).await.is_err() {
                self.owing_since.get_or_insert_with(Instant::now);
            }
        }
        if self.owing_since.is_some() && manager.pending_evictions() == 0 {
            self.owing_since = None;
        }
        if self.owing_since.is_none() {
            self.stream.update_applied_lsn(
                self.waiting.first().map_or(self.received, |commit| commit.after),
            );
        }
        Ok(())
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        // Closing the connection frees the slot at once.
        self.stream.abort();
        let slot = self.feed.shared_slot.clone();
        self.feed.health.send_modify(|health| (health.slot, health.is_leader) = (slot, false));
    }
}
