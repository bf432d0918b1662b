//! Sends each op to the primary that has its key, in one pipeline for each primary.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::writer::{Notice, Op, OpResult, Reply, WriterError, background};
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, SetOnce};

use super::slots::{Address, SlotMap, slot_of};
use super::stamps::{Readings, TRUSTED_FOR};
use crate::breaker::Breaker;
use crate::error::{Outage, Redirect};
use crate::link::{Discovery, Link};
use crate::node::{Failure, Node, Routing};
use crate::options::Setup;
use crate::url::{self, host_and_port};

const MOST_REDIRECTS: u32 = 12;
/// Nodes can disagree for a moment while a slot moves, so later redirects wait this much longer each.
const REDIRECT_PAUSE: Duration = Duration::from_millis(3);

pub(crate) struct Cluster {
    pub(super) setup: Arc<Setup>,
    pub(super) slots: RwLock<SlotMap>,
    /// Open until some node has told where the slots are.
    pub(super) breaker: Breaker,
    /// Set once one has, or the breaker has opened.
    pub(super) is_settled: SetOnce<()>,
    pub(super) has_changed: Notify,
    readings: Mutex<Readings>,
    /// The start of the key of every stamp.
    stamp_prefix: String,
}

/// The ops that go to one node, by their indices.
struct Share {
    node: Arc<Node>,
    routing: Routing,
    indices: Vec<usize>,
}

impl Cluster {
    pub(crate) fn new(setup: Arc<Setup>, prefix: &str) -> Arc<Self> {
        Arc::new(Self {
            setup,
            slots: SlotMap::empty().into(),
            breaker: Breaker::default(),
            is_settled: SetOnce::new(),
            has_changed: Notify::new(),
            readings: Mutex::default(),
            stamp_prefix: format!("{prefix}:~"),
        })
    }

    pub(crate) async fn execute(&self, ops: &[Op], called: Instant) -> Vec<OpResult> {
        let mut results = self.execute_once(ops, called).await;
        // Shards answer in any order, so a stamp may have been made just after it was found missing,
        // and before a record that quotes it was read. Taken for void, that would be loaded again.
        let is_missing_stamp = |&at: &usize| {
            matches!(
                (&ops[at], &results[at]),
                (Op::ReadStamp(_) | Op::ReadEntryStamp(_), Ok(Reply::Missing))
            )
        };
        let missing = Vec::from_iter((0..ops.len()).filter(is_missing_stamp));
        if !missing.is_empty()
            && results.iter().any(|result| matches!(result, Ok(Reply::Record(_))))
        {
            let again = Vec::from_iter(missing.iter().map(|&at| ops[at].clone()));
            let again = Box::pin(self.execute_once(&again, called)).await;
            missing.into_iter().zip(again).for_each(|(at, result)| results[at] = result);
        }
        results
    }

    async fn execute_once(&self, ops: &[Op], called: Instant) -> Vec<OpResult> {
        self.is_settled.wait().await;
        let no_owner = self
            .breaker
            .check()
            .err()
            .unwrap_or_else(|| Outage("no node of the cluster has this slot".into()));
        let mut results = vec![Err(WriterError::NotSent(no_owner.0)); ops.len()];
        let (sent, mut shares, mut uses_stamps) = (Instant::now(), Vec::new(), Vec::new());
        for (index, op) in ops.iter().enumerate() {
            if self.uses_stamp(op) {
                if let Some(reply) = self.before_stamp_op(op, sent) {
                    results[index] = Ok(reply);
                    continue;
                }
                uses_stamps.push(index);
            }
            self.slots
                .read()
                .owner(op.key())
                .inspect(|node| add(&mut shares, node, Routing::Owner, index));
        }
        for redirects in 0..MOST_REDIRECTS {
            if shares.is_empty() {
                break;
            } else if redirects > 2 {
                pause(REDIRECT_PAUSE * redirects).await;
            }
            shares = self.send(shares, ops, called, &mut results).await;
        }
        let mut has_deleted_a_stamp = false;
        for index in uses_stamps {
            has_deleted_a_stamp |= matches!((&ops[index], &results[index]), (Op::Delete(_), Ok(_)));
            self.after_stamp_op(&ops[index], &mut results[index], sent);
        }
        if has_deleted_a_stamp {
            pause(TRUSTED_FOR).await;
        }
        results
    }

    pub(crate) fn is_reachable(&self, key: &[u8]) -> bool {
        let slots = self.slots.read();
        slots
            .owner(key)
            .map_or(!self.is_settled.initialized(), |node| node.link.breaker.check().is_ok())
    }

    pub(crate) fn problem(&self) -> Option<WriterError> {
        let undiscovered =
            self.breaker.check().err().map(|Outage(cause)| WriterError::NotSent(cause));
        undiscovered.or_else(|| self.links().iter().find_map(|link| link.problem()))
    }

    /// Waits until they are known.
    pub(crate) async fn primaries(&self) -> Result<Vec<Arc<Link>>, Outage> {
        self.is_settled.wait().await;
        self.breaker.check().map(|()| self.links())
    }

    /// Any node gets every notice. Each attempt gives another of those that answer.
    pub(crate) async fn link_for_notices(&self, attempt: usize) -> Result<Arc<Link>, Outage> {
        let mut links = self.primaries().await?;
        links.retain(|link| link.breaker.check().is_ok());
        attempt
            .checked_rem(links.len())
            .map(|index| links.swap_remove(index))
            .ok_or_else(Outage::no_answer)
    }

    pub(crate) fn hear(&self, notice: Notice<'_>) {
        let now = Instant::now();
        match notice {
            Notice::Invalidated(key) if key.starts_with(self.stamp_prefix.as_bytes()) => {
                self.readings.lock().forget(key, now);
            }
            Notice::LinkUp => self.readings.lock().start_listening(now),
            // The checks show which shards have outlived the link.
            Notice::LinkDown if self.readings.lock().stop_listening(now) => {
                self.links().iter().for_each(|link| link.check_now.notify_one());
            }
            _ => {}
        }
    }

    pub(super) fn links(&self) -> Vec<Arc<Link>> {
        self.slots.read().nodes.iter().map(|(_, node)| node.link.clone()).collect()
    }

    pub(super) fn start_node(&self, (host, port): &Address) -> Arc<Node> {
        let address = url::at(self.setup.options.server.first(), host, *port);
        Node::start(Link::new(self.setup.clone(), Discovery::Cluster, Some(address))).into()
    }

    /// Sends every share at once. Returns those for the ops that were redirected.
    async fn send(
        &self,
        shares: Vec<Share>,
        ops: &[Op],
        called: Instant,
        results: &mut [OpResult],
    ) -> Vec<Share> {
        let mut requests = Vec::with_capacity(shares.len());
        for Share { node, routing, indices } in &shares {
            let own = Vec::from_iter(indices.iter().map(|&index| &ops[index]));
            requests.push(async move { node.execute(&own, *routing, called).await });
        }
        let (replies, mut redirected) = (join_all(requests).await, Vec::new());
        for (Share { node, indices, .. }, replies) in shares.iter().zip(replies) {
            for (&index, reply) in indices.iter().zip(replies) {
                if let Err(Failure::Redirected(redirect)) = &reply {
                    let (to, routing) = self.follow(redirect, node, ops[index].key());
                    add(&mut redirected, &to, routing, index);
                }
                results[index] = reply.map_err(WriterError::from);
            }
        }
        redirected
    }

    fn follow(&self, redirect: &Redirect, from: &Arc<Node>, key: &[u8]) -> (Arc<Node>, Routing) {
        let mut slots = self.slots.write();
        let (Redirect::Moved(host, port) | Redirect::Ask(host, port)) = redirect else {
            return (slots.owner(key).unwrap_or(from).clone(), Routing::Owner);
        };
        let own_host = || {
            Some(host_and_port(from.link.address.borrow().as_ref()?.as_ref().ok()?)?.0.to_owned())
        };
        let address =
            (host.is_empty().then(own_host).flatten().unwrap_or_else(|| host.clone()), *port);
        let place = slots.place(&address, || self.start_node(&address));
        if let Redirect::Ask(..) = redirect {
            return (slots.nodes[place].1.clone(), Routing::Importer);
        }
        slots.assign(slot_of(key)..=slot_of(key), place);
        self.has_changed.notify_one();
        (slots.nodes[place].1.clone(), Routing::Owner)
    }

    fn uses_stamp(&self, op: &Op) -> bool {
        match op {
            Op::ReadStamp(_) | Op::HoldStamp { .. } | Op::OpenGroup { .. } | Op::ExtendGroup(_) => {
                true
            }
            Op::Delete(key) => key.starts_with(self.stamp_prefix.as_bytes()),
            _ => false,
        }
    }

    /// Returns the reply, if the op need not be sent.
    fn before_stamp_op(&self, op: &Op, now: Instant) -> Option<Reply> {
        let Op::ReadStamp(key) = op else { return None };
        self.readings.lock().trusted(key, now)
    }

    fn after_stamp_op(&self, op: &Op, result: &mut OpResult, sent: Instant) {
        let (mut readings, now) = (self.readings.lock(), Instant::now());
        match (op, &*result) {
            (Op::Delete(key) | Op::ExtendGroup(key), _) => readings.forget(key, now),
            (_, Ok(Reply::Stamp(stamp))) => readings.note(op.key(), Some(*stamp), sent, now),
            (_, Ok(_)) => readings.note(op.key(), None, sent, now),
            (_, Err(WriterError::NotSent(_) | WriterError::OutcomeUnknown(_))) => {
                let checked =
                    self.slots.read().owner(op.key()).and_then(|node| *node.link.last_check.lock());
                if let Some(reply) = readings.stand_in(op.key(), checked, now) {
                    *result = Ok(reply);
                }
            }
            _ => {}
        }
    }
}

fn add(shares: &mut Vec<Share>, node: &Arc<Node>, routing: Routing, index: usize) {
    match shares.iter_mut().find(|share| Arc::ptr_eq(&share.node, node) && share.routing == routing)
    {
        Some(share) => share.indices.push(index),
        None => shares.push(Share { node: node.clone(), routing, indices: vec![index] }),
    }
}

/// The caller's runtime may have no timer.
fn pause(time: Duration) -> tokio::time::Sleep {
    let _timer = background().enter();
    tokio::time::sleep(time)
}
