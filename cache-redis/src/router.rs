//! The one primary or the cluster that a writer's ops go to.

use std::sync::Arc;

use cache_core::writer::{Notice, WriterError};
use tokio::task::JoinSet;

use crate::error::Outage;
use crate::link::{Discovery, Link};
use crate::node::Node;
use crate::options::Setup;
use crate::server::Topology;

#[derive(Clone)]
pub(crate) enum Router {
    One(Arc<Node>),
    #[cfg(feature = "cluster")]
    Cluster(Arc<crate::cluster::Cluster>),
}

impl Router {
    /// What finds the primaries goes into `tasks`.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(crate) fn start(setup: &Arc<Setup>, prefix: &str, tasks: &mut JoinSet<()>) -> Self {
        let node = |discovery, address| {
            Arc::new(Node::start(Link::new(setup.clone(), discovery, address)))
        };
        match setup.options.server.topology.clone() {
            Topology::Single(address) => Self::One(node(Discovery::Url, Some(*address))),
            #[cfg(feature = "cluster")]
            Topology::Cluster(seeds) => {
                let cluster = crate::cluster::Cluster::new(setup.clone(), prefix);
                tasks.spawn_on(cluster.clone().discover(seeds), cache_core::writer::background());
                Self::Cluster(cluster)
            }
            #[cfg(feature = "sentinel")]
            Topology::Sentinel { sentinels, primary } => {
                let node = node(Discovery::Sentinel, None);
                let following = crate::sentinel::follow(node.link.clone(), sentinels, *primary);
                tasks.spawn_on(following, cache_core::writer::background());
                Self::One(node)
            }
        }
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(crate) fn is_reachable(&self, key: &[u8]) -> bool {
        match self {
            Self::One(node) => node.link.breaker.check().is_ok(),
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.is_reachable(key),
        }
    }

    pub(crate) fn problem(&self) -> Option<WriterError> {
        match self {
            Self::One(node) => node.link.problem(),
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.problem(),
        }
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(crate) async fn link_for_notices(&self, attempt: usize) -> Result<Arc<Link>, Outage> {
        match self {
            Self::One(node) => Ok(node.link.clone()),
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.link_for_notices(attempt).await,
        }
    }

    pub(crate) async fn primaries(&self) -> Result<Vec<Arc<Link>>, Outage> {
        match self {
            Self::One(node) => Ok(vec![node.link.clone()]),
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.primaries().await,
        }
    }

    /// Sees each notice before the manager does.
    pub(crate) fn hear(&self, notice: Notice<'_>) {
        match (self, notice) {
            #[cfg(feature = "cluster")]
            (Self::Cluster(cluster), notice) => cluster.hear(notice),
            // The server may have been replaced.
            (Self::One(node), Notice::LinkDown) => node.link.check_now.notify_one(),
            _ => {}
        }
    }
}
