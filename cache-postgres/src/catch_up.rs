//! Waits until the commits so far have been evicted, whichever process leads.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::connection::Session;
use crate::error::Error;
use crate::message::Message;
use crate::shared::Shared;
use crate::slot;

const POLL_BOUNDS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(50)];

/// Callers take turns, and one that began after another asked serves that one too.
#[derive(Default)]
pub(crate) struct CatchUp(Mutex<Turn>);

#[derive(Default)]
struct Turn {
    session: Session,
    /// Every commit before this has been evicted.
    reached: Option<Instant>,
}

impl CatchUp {
    pub(crate) async fn wait(&self, feed: &Shared, limit: Duration) -> Result<(), Error> {
        let (asked, mut failure) = (Instant::now(), None);
        let waiting = async {
            let mut turn = self.0.lock().await;
            while turn.reached <= Some(asked) {
                if let Err(error) = turn.reach_the_present(feed).await {
                    failure = Some(error);
                    sleep(POLL_BOUNDS[1]).await;
                }
            }
        };
        timeout(limit, waiting).await.map_err(|_| {
            let cause = match feed.health.borrow().error.clone().or(failure) {
                Some(error) => error.to_string(),
                None => "its leader is behind, cannot reach the store, or waits for a commit to be visible".into(),
            };
            Error::TimedOut { limit, cause }
        })
    }
}

impl Turn {
    async fn reach_the_present(&mut self, feed: &Shared) -> Result<(), Error> {
        let no_slot = || Error::database(&"the feed has no replication slot just now");
        let (began, name) = (Instant::now(), feed.slot().ok_or_else(no_slot)?);
        let mut db = self.session.take(&feed.address).await?;
        // A slot that is made later would start past the position, without having evicted anything.
        slot::status(&mut db, &name).await?.ok_or_else(no_slot)?;
        let (position, [mut pause, longest]) =
            (Message::Position.send(&mut db, &feed.name).await?, POLL_BOUNDS);
        loop {
            sleep(pause).await;
            let status = slot::status(&mut db, &name).await?.ok_or_else(no_slot)?;
            if status.retained_from > position {
                return Err(no_slot());
            } else if status.confirmed >= position {
                break;
            }
            pause = longest.min(pause.mul_f32(1.5));
        }
        self.session.keep(db);
        feed.manager.notices_received().await;
        self.reached = Some(began);
        Ok(())
    }
}
