//! Finds out whether one script may work on several keys.
//!
//! A single address can hide many servers. Some such proxies refuse a script whose keys lie apart,
//! and others run it on the first key's server without a word. Neither says so when asked, so a
//! script writes some keys, and a plain `DEL`, which proxies do split, must find them all.

use redis::{Cmd, Value};

use crate::scripts::{self, Naming};

/// With two shards, this many land on the same one by chance once in eight million times.
const PROBE_KEYS: usize = 24;

/// How the keys behind a connection are spread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharding {
    OneServer,
    /// Or it could not be told, as on a server that is full.
    Sharded,
}

impl Sharding {
    pub(crate) fn probe(prefix: &str) -> [Cmd; 2] {
        let key = |_| format!("{prefix}:~probe:{:x}", rand::random::<u64>());
        let keys: [_; PROBE_KEYS] = std::array::from_fn(key);
        let mark = scripts::MARK.on(keys.iter().map(String::as_bytes), Naming::BySource, 0);
        [mark, redis::cmd("DEL").arg(&keys).take()]
    }

    /// Reads the answer to the probe's last command.
    pub(crate) fn of(deleted: Option<&Value>) -> Self {
        if deleted == Some(&Value::Int(PROBE_KEYS as i64)) {
            Self::OneServer
        } else {
            Self::Sharded
        }
    }

    /// The most keys for one script. More would save little, and hold up the server's other clients.
    pub(crate) fn keys_per_script(self) -> usize {
        match self {
            Self::OneServer => 32,
            Self::Sharded => 1,
        }
    }
}
