//! Where PostgreSQL is, and the two kinds of connection to it.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use pgwire_replication::{ReplicationConfig, SslMode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection};
use url::Url;

use crate::error::Error;

pub(crate) const APPLICATION: &str = "cache-postgres";
/// How long PostgreSQL may take over a connection or a short statement.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Address(PgConnectOptions);

/// An ordinary connection, which is opened when it is needed.
///
/// It is taken out for each use, so one that failed or was left in mid-statement is never used again.
#[derive(Default)]
pub(crate) struct Session(Option<PgConnection>);

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self, Error> {
        let malformed = || {
            let form = "postgres://user:password@host:port/database";
            Error::Config(format!(
                "expected a URL like {form}; percent-encode any of / ? # @ in a password"
            ))
        };
        let mut url = Url::parse(url.trim()).map_err(|_| malformed())?;
        // Otherwise the start of such a password would be taken for the address.
        let is_cut = url.path().contains('@')
            || url.fragment().is_some()
            || url.query_pairs().any(|(name, _)| name.contains('@'));
        if is_cut || !matches!(url.scheme(), "postgres" | "postgresql") {
            return Err(malformed());
        }
        // sqlx does not know it, and would log its value.
        let known = Vec::from_iter(
            url.query_pairs().into_owned().filter(|(name, _)| name != "sslpassword"),
        );
        url.query_pairs_mut().clear().extend_pairs(known);
        let options =
            PgConnectOptions::from_url(&url).map_err(|error| Error::Config(error.to_string()))?;
        let address = Self(options.application_name(APPLICATION).disable_statement_logging());
        if address.ssl_mode().requires_tls() && !cfg!(feature = "tls") {
            return Err(Error::Config(
                "TLS needs the Cargo feature `tls` of `cache-postgres`".into(),
            ));
        }
        Ok(address)
    }

    pub(crate) async fn connect(&self) -> Result<PgConnection, Error> {
        // Its own commits must be flushed, or they are not streamed, and need not wait for a standby.
        let options = self.0.clone().options([("synchronous_commit", "local")]);
        patiently(async { Ok(options.connect().await?) }).await
    }

    pub(crate) fn for_replication(&self, slot: &str, publication: &str) -> ReplicationConfig {
        let options = &self.0;
        // It is the only way to the password and the certificates, and panics on some users and hosts.
        let url = options.clone().username("user").host("localhost").to_url_lossy();
        let file = |name| {
            let (_, value) = url.query_pairs().find(|(key, _)| key == name)?;
            Some(PathBuf::from(value.strip_prefix("file: ").unwrap_or(&value)))
        };
        let host = match options.get_socket() {
            Some(folder) => folder.to_string_lossy().into_owned(),
            None => options.get_host().trim_matches(['[', ']']).to_owned(),
        };
        let (user, password) =
            (options.get_username(), percent_decode_str(url.password().unwrap_or_default()));
        let database = options.get_database().unwrap_or(user);
        let mut config = ReplicationConfig::new(
            &host,
            user,
            password.decode_utf8_lossy(),
            database,
            slot,
            publication,
        )
        .with_port(options.get_port())
        .with_application_name(APPLICATION)
        // A leader that has stopped without a word keeps the slot for this long.
        .with_options(format!(
            "{} -c wal_sender_timeout=10s",
            options.get_options().unwrap_or_default()
        ))
        .with_wakeup_interval(Duration::from_secs(1))
        // `caught_up` waits for these reports.
        .with_status_interval(Duration::from_millis(2))
        .with_buffer_size(512);
        config.tls.mode = self.ssl_mode();
        config.tls.sni_hostname = Some(host);
        config.tls.ca_pem_path = file("sslrootcert");
        config.tls.client_cert_pem_path = file("sslcert");
        config.tls.client_key_pem_path = file("sslkey");
        config
    }

    fn ssl_mode(&self) -> SslMode {
        match self.0.get_ssl_mode() {
            PgSslMode::Prefer if cfg!(feature = "tls") => SslMode::Prefer,
            PgSslMode::Disable | PgSslMode::Allow | PgSslMode::Prefer => SslMode::Disable,
            PgSslMode::Require => SslMode::Require,
            PgSslMode::VerifyCa => SslMode::VerifyCa,
            PgSslMode::VerifyFull => SslMode::VerifyFull,
        }
    }
}

impl Session {
    pub(crate) async fn take(&mut self, address: &Address) -> Result<PgConnection, Error> {
        match self.0.take() {
            Some(connection) => Ok(connection),
            None => address.connect().await,
        }
    }

    pub(crate) fn keep(&mut self, connection: PgConnection) {
        self.0 = Some(connection);
    }
}

/// Fails if PostgreSQL stays silent.
pub(crate) async fn patiently<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let silent = |_| Error::database(&format_args!("no answer within {PATIENCE:?}"));
    tokio::time::timeout(PATIENCE, work).await.map_err(silent)?
}
