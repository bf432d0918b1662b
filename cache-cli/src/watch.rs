//! `cachectl watch`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use anyhow::{Context, Result};
use cache_core::stored::Target;
use cache_core::writer::Notice;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::arguments::Connection;
use crate::output::{Output, describe};
use crate::store::Store;

/// How far the output may fall behind.
const MOST_WAITING: usize = 100_000;

enum Event {
    Evicted(Target, SystemTime),
    LinkUp,
    LinkDown,
}

pub(crate) async fn watch(
    connection: &Connection,
    only: Option<&str>,
    output: Output,
) -> Result<()> {
    let ((sender, mut events), dropped) =
        (mpsc::channel(MOST_WAITING), Arc::new(AtomicU64::new(0)));
    let (prefix, count) = (connection.prefix.clone(), dropped.clone());
    let store = Store::open(connection, output, move |notice| {
        let event = match notice {
            Notice::Invalidated(key) => {
                prefix.target(key).map(|target| Event::Evicted(target, SystemTime::now()))
            }
            Notice::LinkUp => Some(Event::LinkUp),
            Notice::LinkDown => Some(Event::LinkDown),
            _ => None,
        };
        if event.is_some_and(|event| sender.try_send(event).is_err()) {
            count.fetch_add(1, Relaxed);
        }
    })?;
    match only {
        Some(cache) => store.check_cache(cache).await?,
        None => _ = store.has(&Target::AllTags).await?,
    }
    let linked = async { while !matches!(events.recv().await, Some(Event::LinkUp) | None) {} };
    let linked = timeout(connection.timeout.saturating_mul(4), linked).await.ok();
    linked.context(
        "no notices arrive; the user needs +subscribe, +publish and the prefix's channels",
    )?;
    output.note("watching");

    let mut is_linked = true;
    while let Some(event) = events.recv().await {
        if let missed @ 1.. = dropped.swap(0, Relaxed) {
            output.note(&format!("{missed} evictions came too fast to be shown"));
        }
        match event {
            Event::Evicted(Target::Entry { cache, .. } | Target::Cache(cache), _)
                if only.is_some_and(|only| only != cache) => {}
            Event::Evicted(target, time) => {
                let ((name, mut json), time) =
                    (describe(&target), humantime::format_rfc3339_millis(time));
                json["time"] = time.to_string().into();
                output.print(format!("{time} {name}"), &json)?;
            }
            Event::LinkUp => {
                is_linked = true;
                output.note("watching again");
            }
            Event::LinkDown if std::mem::take(&mut is_linked) => {
                output.note("the link to Redis is down; evictions are not shown meanwhile");
            }
            Event::LinkDown => {}
        }
    }
    Ok(())
}
