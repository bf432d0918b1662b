//! The Redis that the command line names.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use cache_core::stored::{Prefix, Target};
use cache_core::writer::{Bytes, Listener, Notice, Op, Reply};
use cache_core::{CacheManager, CacheWriter};
use cache_redis::{ClientTlsConfig, RedisCacheWriter, Scan, Server, TlsCertificates};

use crate::arguments::Connection;
use crate::output::Output;

const PROGRESS_EVERY: u64 = 100_000;

pub(crate) struct Store {
    pub(crate) prefix: Prefix,
    /// Evicts and explains as an application does.
    pub(crate) manager: CacheManager,
    writer: RedisCacheWriter,
    output: Output,
}

impl Store {
    /// Begins to connect, and passes notices to `hear` from now on.
    pub(crate) fn open(
        connection: &Connection,
        output: Output,
        hear: impl Fn(Notice<'_>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let (server, prefix) = (server(connection)?, connection.prefix.clone());
        let writer = || RedisCacheWriter::new(server.clone()).timeout(connection.timeout);
        let manager =
            CacheManager::builder().prefix(prefix.to_string()).writer(writer()).build()?;
        let store = Self { prefix, manager, writer: writer(), output };
        store.writer.start(&store.prefix.to_string(), Listener::new(hear));
        Ok(store)
    }

    /// Whether the store has this entry, or any entry that evicting this cache, tag or group would end.
    pub(crate) async fn has(&self, target: &Target) -> Result<bool> {
        let (key, is_entry) = (self.prefix.key_of(target), matches!(target, Target::Entry { .. }));
        let read = if is_entry { Op::ReadEntry(key) } else { Op::ReadStamp(key) };
        Ok(match self.writer.execute(vec![read]).await.remove(0).map_err(with_hint)? {
            Reply::Entry(contents) => !contents.records.is_empty(),
            reply => reply != Reply::Missing,
        })
    }

    pub(crate) async fn scan(&self) -> Result<Walk> {
        Ok(Walk {
            scan: self.writer.scan().await.map_err(with_hint)?,
            seen: 0,
            output: self.output,
        })
    }

    /// Fails unless the store has something of this cache.
    pub(crate) async fn check_cache(&self, name: &str) -> Result<()> {
        if self.has(&Target::Cache(name.to_owned())).await? {
            return Ok(());
        }
        // A cache that was cleared has no stamp.
        let (mut walk, mut known) = (self.scan().await?, BTreeSet::new());
        while let Some(keys) = walk.next_keys().await? {
            for target in keys.iter().filter_map(|key| self.prefix.target(key)) {
                let (Target::Entry { cache, .. } | Target::Cache(cache)) = target else { continue };
                known.insert(cache);
            }
            if known.contains(name) {
                self.output.end_progress();
                return Ok(());
            }
        }
        let distance = |other: &&String| strsim::damerau_levenshtein(name, other);
        match known.iter().min_by_key(distance) {
            Some(nearest) => bail!(
                "Redis has no cache {name:?}; did you mean {nearest:?}? `cachectl list` names them all"
            ),
            None => bail!("{}", self.nothing_here()),
        }
    }

    pub(crate) fn nothing_here(&self) -> String {
        format!(
            "Redis has no cache under the prefix `{}`; give the application's with --prefix",
            self.prefix
        )
    }
}

/// A scan that shows its progress.
pub(crate) struct Walk {
    pub(crate) scan: Scan,
    seen: u64,
    output: Output,
}

impl Walk {
    pub(crate) async fn next_keys(&mut self) -> Result<Option<Vec<Bytes>>> {
        let Some(keys) = self.scan.next_keys().await? else {
            self.output.end_progress();
            return Ok(None);
        };
        let before = self.seen / PROGRESS_EVERY;
        self.seen += keys.len() as u64;
        if self.seen / PROGRESS_EVERY > before {
            let total = self.scan.total().max(self.seen);
            self.output.progress(&format!("scanned {} of {total} keys", self.seen));
        }
        Ok(Some(keys))
    }
}

/// The library's advice is about its own API.
pub(crate) fn with_hint(error: impl Into<cache_core::Error>) -> anyhow::Error {
    match error.into().to_string() {
        text if text.contains("not a cluster") => {
            anyhow!("this Redis is not a cluster; leave out --cluster")
        }
        text if text.contains("node of a cluster") => {
            anyhow!("this Redis is a cluster; add --cluster")
        }
        text => anyhow!(text),
    }
}

fn server(connection: &Connection) -> Result<Server> {
    let Connection { url, cluster, sentinel, tls_ca, tls_cert, tls_key, .. } = connection;
    let url = url.as_deref().context("name the server with --url, or in REDIS_URL")?;
    let server = match (cluster, sentinel.is_empty()) {
        (false, true) => Server::single(url)?,
        (true, true) => Server::cluster([url])?,
        (false, false) => Server::sentinel(sentinel, url)?,
        (true, false) => bail!("give --cluster or --sentinel, not both"),
    };
    let read = |path: &Option<PathBuf>| {
        let read = |path| std::fs::read(path).with_context(|| format!("cannot read {path:?}"));
        path.as_ref().map(read).transpose()
    };
    let (root_cert, client) = (read(tls_ca)?, read(tls_cert)?.zip(read(tls_key)?));
    if root_cert.is_none() && client.is_none() {
        return Ok(server);
    }
    let client_tls =
        client.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    Ok(server.tls(TlsCertificates { client_tls, root_cert })?)
}
