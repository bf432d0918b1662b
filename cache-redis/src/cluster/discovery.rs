//! Keeps the map of slots up to date.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{ConnectionInfo, Value};
use tokio::time::{sleep, timeout};

use super::routing::Cluster;
use super::slots::{Layout, SLOTS, SlotMap};
use crate::error::{Outage, Refusal};
use crate::link::Link;
use crate::stream::Progress;
use crate::url::{self, host_and_port};

/// A process that makes no calls must still learn of a failover, to repeat its evictions.
const REFRESH_EVERY: Duration = Duration::from_secs(1);
/// While a primary is away, or slots are moving.
const LEAST_PAUSE: Duration = Duration::from_millis(200);

impl Cluster {
    pub(crate) async fn discover(self: Arc<Self>, seeds: Vec<ConnectionInfo>) {
        let mut others = seeds.clone();
        for round in rand::random::<u16>().into()..=usize::MAX {
            let found = {
                let mut asking = pin!(self.ask(round, &others));
                match timeout(self.setup.options.timeout, &mut asking).await {
                    Ok(found) => found,
                    Err(_) => {
                        self.note_failure(&Outage::no_answer());
                        asking.await
                    }
                }
            };
            match found {
                Ok(layout) => {
                    let nodes =
                        layout.ranges.iter().map(|(_, primary)| primary).chain(&layout.replicas);
                    let nodes = std::collections::BTreeSet::from_iter(nodes).into_iter();
                    others = seeds
                        .iter()
                        .cloned()
                        .chain(nodes.map(|(host, port)| url::at(&seeds[0], host, *port)))
                        .collect();
                    self.adopt(&layout);
                }
                Err(cause) => self.note_failure(&cause),
            }
            sleep(LEAST_PAUSE).await;
            if self.breaker.check().is_ok()
                && self.links().iter().all(|link| link.breaker.check().is_ok())
            {
                let _ = timeout(REFRESH_EVERY - LEAST_PAUSE, self.has_changed.notified()).await;
            }
        }
    }

    /// Asks one of the primaries that answer, and failing that, all of `others` at once.
    ///
    /// During a failover, a node can briefly know no owner of some slots. So a layout that has lost
    /// slots counts only if no node has a better one.
    async fn ask(&self, round: usize, others: &[ConnectionInfo]) -> Result<Layout, Outage> {
        let (options, command) = (&self.setup.options, redis::cmd("CLUSTER").arg("SLOTS").take());
        let mut links = self.links();
        let expected = if links.is_empty() { SLOTS } else { self.slots.read().assigned() };
        links.retain(|link| link.breaker.check().is_ok() && link.failed_check.lock().is_none());
        let ask_primary = async |link: &Link| {
            let answers = link.probe(options.timeout, std::slice::from_ref(&command)).await?;
            layout(&answers, &link.address().await?)
        };
        if let Some(index) = round.checked_rem(links.len())
            && let Ok(layout) = ask_primary(&links[index]).await
            && layout.assigned() >= expected
        {
            return Ok(layout);
        }
        let mut attempts = FuturesUnordered::new();
        for node in others {
            let mut commands = redis::pipe();
            commands.add_command(command.clone());
            attempts.push(async move {
                let connection = options.server.dialer.connect(node, &Progress::default()).await?;
                layout(&connection.send(&commands).await?, node)
            });
        }
        let mut best: Result<Layout, _> = Err(Outage::no_answer());
        let asking = async {
            while let Some(answer) = attempts.next().await {
                let assigned =
                    |found: &Result<Layout, _>| found.as_ref().ok().map(Layout::assigned);
                if assigned(&answer) >= assigned(&best) {
                    best = answer;
                }
                if assigned(&best) >= Some(expected) {
                    break;
                }
            }
        };
        let _ = timeout(options.connect_timeout(), asking).await;
        best
    }

    fn adopt(&self, layout: &Layout) {
        let (mut slots, mut new) = (self.slots.write(), SlotMap::empty());
        for (range, address) in &layout.ranges {
            let known =
                slots.nodes.iter().find(|(known, _)| known == address).map(|(_, node)| node);
            let place =
                new.place(address, || known.cloned().unwrap_or_else(|| self.start_node(address)));
            new.assign(range.clone(), place);
        }
        let mut replaced = std::mem::replace(&mut *slots, new).nodes;
        replaced.retain(|(address, _)| slots.nodes.iter().all(|(kept, _)| kept != address));
        drop(slots);
        for (_, node) in replaced {
            // It may leave the cluster, and then gets no notices.
            node.link.primary_moved.notify_one();
            tracing::info!(server = ?node.link, "this node is no longer a primary of the cluster");
            node.link.is_retired.store(true, SeqCst);
            node.link.repeat_evictions();
        }
        if self.breaker.check().is_err() {
            self.breaker.close();
            tracing::info!(server = ?self.setup.options.server, "Redis is reachable again");
        }
        let _ = self.is_settled.set(());
    }

    /// Once there is a map, the breakers of its nodes take over.
    fn note_failure(&self, cause: &Outage) {
        if self.links().is_empty() && self.breaker.open(cause) {
            tracing::warn!(server = ?self.setup.options.server, %cause, "Redis is unreachable; calls go on without it");
        }
        let _ = self.is_settled.set(());
    }
}

fn layout(answers: &[Value], asked: &ConnectionInfo) -> Result<Layout, Outage> {
    let (host, _) = host_and_port(asked).unwrap_or_default();
    match answers {
        [Value::ServerError(error)] => Err(match Refusal::of(error.code(), error.details()) {
            Refusal::Other(_) => {
                Outage("this Redis is not a cluster; connect with `Server::single`".into())
            }
            refusal => refusal.into(),
        }),
        [answer] => Layout::parse(answer, host)
            .ok_or_else(|| Outage("the cluster has assigned no slots".into())),
        _ => Err(Refusal::Unexpected.into()),
    }
}
