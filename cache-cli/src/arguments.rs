//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use cache_core::stored::{Prefix, StoredKey};
use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};

/// Lists, explains and evicts what cache-core keeps in Redis.
#[derive(Parser)]
#[command(name = "cachectl", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(flatten, next_help_heading = "Connection")]
    pub(crate) connection: Connection,
}

#[derive(Args)]
pub(crate) struct Connection {
    /// The server, such as redis://127.0.0.1. With --sentinel, its host is the service's name
    #[arg(long, short, global = true, env = "REDIS_URL", hide_env_values = true)]
    pub(crate) url: Option<String>,
    /// The URL names a node of a cluster
    #[arg(long, global = true, env = "REDIS_CLUSTER", value_parser = BoolishValueParser::new())]
    pub(crate) cluster: bool,
    /// The URL of a sentinel; give several with commas, or repeat this
    #[arg(long, global = true, value_name = "URL", value_delimiter = ',')]
    #[arg(env = "REDIS_SENTINELS", hide_env_values = true)]
    pub(crate) sentinel: Vec<String>,
    /// The application's `prefix`
    #[arg(long, global = true, env = "CACHE__PREFIX", default_value = "cache")]
    pub(crate) prefix: Prefix,
    /// How long Redis may be silent
    #[arg(long, global = true, default_value = "2s", value_parser = cache_syntax::parse_duration)]
    pub(crate) timeout: Duration,
    /// A PEM file with the CA to trust
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) tls_ca: Option<PathBuf>,
    /// A PEM file with a client certificate
    #[arg(long, global = true, value_name = "FILE", requires = "tls_key")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's key
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Count each cache's entries and bytes
    List,
    /// Say why an entry is fresh, void or missing
    Explain {
        /// The name of the cache
        #[arg(value_parser = cache_name)]
        cache: String,
        /// The key as it is stored, such as 7, lamp or acme:7
        #[arg(allow_negative_numbers = true)]
        key: String,
        #[command(flatten)]
        form: KeyForm,
        /// Show the value too, which is in this codec
        #[arg(long, value_name = "CODEC", num_args = 0..=1, require_equals = true, ignore_case = true)]
        #[arg(default_missing_value = "messagepack")]
        value: Option<Codec>,
    },
    /// Evict entries, in every process
    Evict {
        /// The name of the cache
        #[arg(value_parser = cache_name)]
        cache: String,
        /// Keys as they are stored, such as 7, lamp or acme:7
        #[arg(required = true, allow_negative_numbers = true)]
        keys: Vec<String>,
        #[command(flatten)]
        form: KeyForm,
        /// Go on although Redis has nothing of this cache, as for a `local` one
        #[arg(long)]
        force: bool,
    },
    /// Evict every entry with one of these tags
    EvictTag {
        /// Tags as the application writes them, such as vendor:3
        #[arg(required = true)]
        tags: Vec<String>,
    },
    /// Evict every member of these groups
    EvictGroup {
        /// Groups as the application writes them
        #[arg(required = true)]
        groups: Vec<String>,
    },
    /// Evict a whole cache
    Clear {
        /// The name of the cache
        #[arg(value_parser = cache_name)]
        cache: String,
        /// Go on although Redis has nothing of this cache, as for a `local` one
        #[arg(long)]
        force: bool,
    },
    /// Print evictions and puts as they happen
    Watch {
        /// Leave out those that name another cache
        #[arg(value_parser = cache_name)]
        cache: Option<String>,
    },
}

#[derive(Args)]
pub(crate) struct KeyForm {
    /// Take each key as one string, with nothing escaped, such as "user:7" or "red lamp"
    #[arg(long)]
    string: bool,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Codec {
    #[value(alias = "msgpack")]
    Messagepack,
    Json,
    /// Shown as hexadecimal bytes, because only the application knows its layout
    Bincode,
}

impl KeyForm {
    pub(crate) fn parse(&self, key: &str) -> anyhow::Result<StoredKey> {
        match self.string {
            true => Ok(StoredKey::of(key)?),
            false => key.parse().map_err(|error| anyhow::anyhow!("{error}, or pass --string")),
        }
    }
}

fn cache_name(text: &str) -> Result<String, String> {
    match text.trim() {
        whole if whole.contains("::") => {
            Err("give the name and the key apart, as in `products 7`".into())
        }
        name => {
            cache_syntax::check_cache_name(name).map(|()| name.into()).map_err(|e| e.to_string())
        }
    }
}
