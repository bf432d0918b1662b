//! Deployments of more than one plain server.

mod cluster;
mod sentinels;
mod tls;

pub use self::cluster::Cluster;
pub use self::sentinels::Sentinels;
pub use self::tls::{Authority, Tls};
use crate::Redis;

/// Makes a new replica ready at once.
const QUICK_SYNC: &str = "repl-diskless-sync-delay 0\n";

fn replication(server: &Redis) -> String {
    server.try_run("INFO replication").unwrap_or_default()
}

fn is_primary(server: &Redis) -> bool {
    replication(server).contains("role:master")
}

fn is_synced_replica(server: &Redis) -> bool {
    replication(server).contains("master_link_status:up")
}

/// Keeps a replica from hearing its primary, or lets it again.
fn hold_back(replica: &Redis, is_held: bool) {
    let password = if is_held { "wrong" } else { "" };
    replica.run::<()>(&format!("CONFIG SET masterauth {password}"));
    if is_held {
        replica.run::<u64>("CLIENT KILL TYPE master");
    }
}
