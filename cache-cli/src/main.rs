//! `cachectl` lists, explains and evicts what `cache-core` keeps in Redis.

mod arguments;
mod evict;
mod explain;
mod list;
mod output;
mod store;
mod watch;

use std::io::ErrorKind;
use std::process::ExitCode;

use cache_core::stored::Target;
use clap::Parser;

use self::arguments::{Arguments, Command};
use self::output::Output;
use self::store::Store;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = Output { is_json: arguments.json };
    match run(arguments, output).await {
        Ok(()) => ExitCode::SUCCESS,
        // As when it is piped into `head`.
        Err(error)
            if error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output.note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(
    Arguments { connection, command, .. }: Arguments,
    output: Output,
) -> anyhow::Result<()> {
    let store = || Store::open(&connection, output, |_| {});
    match command {
        Command::List => list::list(&store()?, output).await,
        Command::Explain { cache, key, form, value } => {
            let key = form.parse(&key)?;
            explain::explain(&store()?, &cache, &key, value, output).await
        }
        Command::Evict { cache, keys, form, force } => {
            let keys = keys.iter().map(|key| form.parse(key)).collect::<Result<Vec<_>, _>>()?;
            let targets = keys.into_iter().map(|key| Target::Entry { cache: cache.clone(), key });
            evict::evict(&store()?, targets.collect(), force, output).await
        }
        Command::Clear { cache, force } => {
            evict::evict(&store()?, vec![Target::Cache(cache)], force, output).await
        }
        Command::EvictTag { tags } => {
            evict::evict(&store()?, tags.into_iter().map(Target::Tag).collect(), true, output).await
        }
        Command::EvictGroup { groups } => {
            let targets = groups.into_iter().map(Target::Group).collect();
            evict::evict(&store()?, targets, true, output).await
        }
        Command::Watch { cache } => watch::watch(&connection, cache.as_deref(), output).await,
    }
}
