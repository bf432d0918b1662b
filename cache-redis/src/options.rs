use std::time::Duration;

use cache_core::writer::Listener;
use redis::ConnectionInfo;

use crate::connection::Connection;
use crate::echoes::Echoes;
use crate::error::Outage;
use crate::protocol::Channel;
use crate::server::Server;
use crate::stream::Progress;

/// How a writer was set up.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub(crate) server: Server,
    pub(crate) timeout: Duration,
    #[cfg(feature = "deadpool")]
    pub(crate) pool: Option<crate::pool::Pool>,
}

/// What every part of a writer that has started needs.
pub(crate) struct Setup {
    pub(crate) options: Options,
    pub(crate) channel: Channel,
    pub(crate) listener: Listener,
    pub(crate) echoes: Echoes,
}

impl Options {
    pub(crate) async fn connect(
        &self,
        to: &ConnectionInfo,
        progress: &Progress,
    ) -> Result<Connection, Outage> {
        #[cfg(feature = "deadpool")]
        if let Some(connection) = self.pool.as_ref().and_then(|pool| pool.connect(&self.server)) {
            return Ok(connection.await?);
        }
        self.server.dialer.connect(to, progress).await
    }

    /// How long a connection may take to set up, which is several round trips.
    pub(crate) fn connect_timeout(&self) -> Duration {
        self.timeout.saturating_mul(4).max(Duration::from_secs(1))
    }
}
