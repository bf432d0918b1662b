//! The pub/sub link that brings other processes' notices.

use std::sync::Arc;
use std::time::Duration;

use backon::BackoffBuilder;
use cache_core::writer::Notice;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use redis::Value;
use redis::aio::PubSub;
use tokio::time::{sleep, timeout};

use crate::error::{Outage, Refusal};
use crate::link::Link;
use crate::monitor::RECONNECT;
use crate::options::Setup;
use crate::router::Router;

/// A link can die without a word, so it is tried this often.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub(crate) async fn listen(setup: Arc<Setup>, router: Router) {
    let notify = |notice: Notice<'_>| {
        router.hear(notice);
        setup.listener.notify(notice);
    };
    // Waiters poll meanwhile, so a server that denies pub/sub need not be asked often.
    let backoff = RECONNECT.with_max_delay(Duration::from_secs(2));
    let (mut delays, mut has_warned) = (backoff.build(), false);
    for attempt in rand::random::<u16>().into()..=usize::MAX {
        let Ok(link) = router.link_for_notices(attempt).await else {
            sleep(delays.next().unwrap_or_default()).await;
            continue;
        };
        let mut generation = link.generation.subscribe();
        let session = async {
            let subscribed =
                Outage::after(setup.options.connect_timeout(), subscribe(&link)).await?;
            check_publishing(&link).await?;
            delays = backoff.build();
            if std::mem::take(&mut has_warned) {
                tracing::info!("notices from Redis arrive again");
            }
            notify(Notice::LinkUp);
            let deliver = |message: &[u8]| {
                setup.channel.notice(message).map_or_else(|| setup.echoes.hear(message), notify);
            };
            relay(&setup, subscribed, deliver).await
        };
        let ended = tokio::select! {
            biased;
            () = link.primary_moved.notified() => None,
            Err(cause) = session => Some(cause),
        };
        notify(Notice::LinkDown);
        let Some(cause) = ended else { continue };
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(%cause, "no notices from Redis; waiters poll, and near copies last `near_ttl`");
        }
        let _ = timeout(delays.next().unwrap_or_default(), generation.changed()).await;
    }
}

/// Sends an echo through each primary, because a cluster keeps only each node's own messages in order.
pub(crate) async fn flush(router: Router) -> Result<(), Outage> {
    let echo = async |link: Arc<Link>| {
        let Setup { options, channel, echoes, .. } = &*link.setup;
        let (message, returned) = echoes.expect();
        link.breaker.check()?;
        link.probe(
            options.timeout,
            &[redis::cmd("PUBLISH").arg(&channel.name).arg(message).take()],
        )
        .await?;
        Outage::after(options.timeout, async { returned.await.or(Err(Outage::no_answer())) }).await
    };
    try_join_all(router.primaries().await?.into_iter().map(echo)).await.map(drop)
}

async fn subscribe(link: &Link) -> Result<PubSub, Outage> {
    let mut pubsub = link.setup.options.server.dialer.pubsub(&link.address().await?).await?;
    pubsub.subscribe(&link.setup.channel.name).await?;
    Ok(pubsub)
}

/// Other processes most likely have the same user. If it may not publish, no notice will come.
async fn check_publishing(link: &Link) -> Result<(), Outage> {
    let publish = redis::cmd("PUBLISH").arg(&link.setup.channel.name).arg("?").take();
    match link.probe(link.setup.options.connect_timeout(), &[publish]).await?.pop() {
        Some(Value::ServerError(error)) => Err(Refusal::of(error.code(), error.details()).into()),
        _ => Ok(()),
    }
}

/// Passes messages on until the link fails.
async fn relay(setup: &Setup, pubsub: PubSub, deliver: impl Fn(&[u8])) -> Result<!, Outage> {
    let (mut sink, mut messages) = pubsub.split();
    let heartbeat = async {
        loop {
            sleep(HEARTBEAT).await;
            let limit = setup.options.timeout.max(HEARTBEAT);
            timeout(limit, sink.ping::<Value>()).await.map_err(|_| Outage::no_answer())??;
        }
    };
    let relaying = async {
        while let Some(message) = messages.next().await {
            deliver(message.get_payload_bytes());
        }
        Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into())
    };
    tokio::select! {
        ended = heartbeat => ended,
        ended = relaying => ended,
    }
}
