//! Where Redis is, and how to connect to it.

use std::fmt;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, ConnectionInfo, IntoConnectionInfo, RedisResult};

use crate::connection::Connection;

/// A Redis deployment: one server, a cluster, or a primary that sentinels watch.
///
/// A URL is `redis://[[user]:password@]host[:port][/database]`, the same with `rediss` for TLS, or
/// `unix:///path[?db=..&user=..&pass=..]`. Percent-encode special characters in a password.
#[derive(Clone)]
pub struct Server {
    topology: Topology,
    #[cfg(feature = "tls")]
    certificates: Option<redis::TlsCertificates>,
}

#[derive(Clone)]
enum Topology {
    Single(Box<ConnectionInfo>),
    #[cfg(feature = "cluster")]
    Cluster(Vec<ConnectionInfo>),
    /// The primary's host is the name under which the sentinels know it.
    #[cfg(feature = "sentinel")]
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        primary: Box<ConnectionInfo>,
    },
}

/// Why a Redis address cannot be used. It never quotes the URL, which may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid Redis address: {0}")]
pub struct OpenError(String);

impl From<redis::RedisError> for OpenError {
    fn from(error: redis::RedisError) -> Self {
        Self(error.to_string().replace(" - InvalidClientConfig", ""))
    }
}

impl Server {
    /// One server.
    pub fn single(url: &str) -> Result<Self, OpenError> {
        Ok(Self::of(Topology::Single(parse(url)?.into())))
    }

    /// A Redis Cluster, from the URLs of some of its nodes. Notices come through one of those.
    #[cfg(feature = "cluster")]
    pub fn cluster(urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, OpenError> {
        let nodes = parse_all(urls)?;
        redis::cluster::ClusterClient::new(nodes.clone())?;
        Ok(Self::of(Topology::Cluster(nodes)))
    }

    /// A primary that sentinels watch, which is followed through failovers.
    ///
    /// `primary` is a URL whose host is the service's name, such as `redis://:secret@mymaster/2`.
    #[cfg(feature = "sentinel")]
    pub fn sentinel(
        sentinels: impl IntoIterator<Item: AsRef<str>>,
        primary: &str,
    ) -> Result<Self, OpenError> {
        let (sentinels, primary) = (parse_all(sentinels)?, parse(primary)?);
        let server = Self::of(Topology::Sentinel {
            sentinels: sentinels.clone(),
            primary: primary.clone().into(),
        });
        server.sentinel_client(&sentinels, &primary)?;
        Ok(server)
    }

    /// Trusts a custom CA, or presents a client certificate. The URLs must be `rediss://`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, certificates: redis::TlsCertificates) -> Result<Self, OpenError> {
        if certificates.root_cert.as_ref().is_some_and(|pem| !pem.windows(5).any(|w| w == b"-----"))
        {
            return Err(OpenError("the root certificate is not in PEM format".to_owned()));
        }
        Client::build_with_tls(self.first().clone(), certificates.clone())?;
        self.certificates = Some(certificates);
        Ok(self)
    }

    fn of(topology: Topology) -> Self {
        Self {
            topology,
            #[cfg(feature = "tls")]
            certificates: None,
        }
    }

    fn first(&self) -> &ConnectionInfo {
        match &self.topology {
            Topology::Single(info) => info,
            #[cfg(feature = "cluster")]
            Topology::Cluster(nodes) => &nodes[0],
            #[cfg(feature = "sentinel")]
            Topology::Sentinel { primary, .. } => primary,
        }
    }

    pub(crate) fn database(&self) -> i64 {
        self.first().redis_settings().db()
    }

    /// `timeout` is the writer's. The caller bounds the whole attempt.
    pub(crate) async fn connect(&self, timeout: Duration) -> RedisResult<Connection> {
        #[cfg(feature = "cluster")]
        if let Topology::Cluster(nodes) = &self.topology {
            let builder = redis::cluster::ClusterClient::builder(nodes.clone())
                .tcp_settings(tcp_settings())
                // One dead node must not hold up the connection to the others.
                .connection_timeout(2 * timeout)
                .response_timeout(8 * timeout)
                .min_retry_wait(10)
                .max_retry_wait(50);
            #[cfg(feature = "tls")]
            let builder = self.certificates.clone().into_iter().fold(builder, |b, c| b.certs(c));
            return Ok(Connection::Cluster(builder.build()?.get_async_connection().await?));
        }
        let _ = timeout;
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client = self.node(0).await?;
        Ok(Connection::Single(client.get_multiplexed_async_connection_with_config(&config).await?))
    }

    /// A node that sees every notice. Each attempt tries another of a cluster's.
    pub(crate) async fn node(&self, attempt: usize) -> RedisResult<Client> {
        let _ = attempt;
        match &self.topology {
            Topology::Single(info) => self.client(info),
            #[cfg(feature = "cluster")]
            Topology::Cluster(nodes) => self.client(&nodes[attempt % nodes.len()]),
            #[cfg(feature = "sentinel")]
            Topology::Sentinel { sentinels, primary } => {
                self.sentinel_client(sentinels, primary)?.async_get_client().await
            }
        }
    }

    /// The sentinels, and the start of their announcement that this service has a new primary.
    pub(crate) fn sentinels(&self) -> Vec<(Client, String)> {
        #[cfg(feature = "sentinel")]
        if let Topology::Sentinel { sentinels, primary } = &self.topology {
            let name = service_name(primary).unwrap_or_default();
            return sentinels
                .iter()
                .flat_map(|info| self.client(info))
                .map(|c| (c, format!("{name} ")))
                .collect();
        }
        Vec::new()
    }

    fn client(&self, info: &ConnectionInfo) -> RedisResult<Client> {
        #[cfg(feature = "tls")]
        if let Some(certificates) = self.certificates.clone().filter(|_| tls_mode(info).is_some()) {
            return Client::build_with_tls(info.clone(), certificates);
        }
        Client::open(info.clone())
    }

    #[cfg(feature = "sentinel")]
    fn sentinel_client(
        &self,
        sentinels: &[ConnectionInfo],
        primary: &ConnectionInfo,
    ) -> RedisResult<redis::sentinel::SentinelClient> {
        use redis::sentinel::{SentinelClientBuilder as Builder, SentinelServerType};

        fn set<T>(
            builder: Builder,
            value: Option<T>,
            setter: fn(Builder, T) -> Builder,
        ) -> Builder {
            value.into_iter().fold(builder, setter)
        }

        let name = service_name(primary).ok_or((
            redis::ErrorKind::InvalidClientConfig,
            "the primary's host must be the service's name",
        ))?;
        let addresses = sentinels.iter().map(|info| info.addr().clone());
        let (to_redis, to_sentinel) = (primary.redis_settings(), sentinels[0].redis_settings());
        let mut builder = Builder::new(addresses, name, SentinelServerType::Master)?
            .set_client_to_redis_db(to_redis.db())
            .set_client_to_redis_tcp_settings(tcp_settings());
        builder = set(builder, to_redis.username(), Builder::set_client_to_redis_username);
        builder = set(builder, to_redis.password(), Builder::set_client_to_redis_password);
        builder = set(builder, to_sentinel.username(), Builder::set_client_to_sentinel_username);
        builder = set(builder, to_sentinel.password(), Builder::set_client_to_sentinel_password);
        #[cfg(feature = "tls")]
        {
            let certificates = |info| tls_mode(info).and(self.certificates.clone());
            builder = set(builder, tls_mode(primary), Builder::set_client_to_redis_tls_mode);
            builder =
                set(builder, certificates(primary), Builder::set_client_to_redis_certificates);
            builder =
                set(builder, tls_mode(&sentinels[0]), Builder::set_client_to_sentinel_tls_mode);
            builder = set(
                builder,
                certificates(&sentinels[0]),
                Builder::set_client_to_sentinel_certificates,
            );
        }
        builder.build()
    }
}

/// Shows only an address, and no credentials.
impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server({})", self.first().addr())
    }
}

fn parse(url: &str) -> Result<ConnectionInfo, OpenError> {
    const ENCODE: &str = "percent-encode any of / ? # @ in a password";
    let Some(url) = redis::parse_redis_url(url.trim()) else {
        let form =
            "expected redis://[[user]:password@]host[:port][/database], rediss:// or unix://";
        return Err(OpenError(format!("{form}; {ENCODE}")));
    };
    // Otherwise the start of such a password would be taken for the address, and logged.
    if !url.scheme().ends_with("unix")
        && [url.query(), url.fragment()].iter().flatten().any(|p| p.contains('@'))
    {
        return Err(OpenError(ENCODE.to_owned()));
    }
    let info = url.into_connection_info()?;
    #[cfg(feature = "tls")]
    if tls_mode(&info).is_some() {
        // rustls panics without a choice if the application links a second provider. This fails,
        // as it should, if the application has made its own.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    Ok(info.set_tcp_settings(tcp_settings()))
}

#[cfg(any(feature = "cluster", feature = "sentinel"))]
fn parse_all(urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<ConnectionInfo>, OpenError> {
    let nodes: Vec<_> =
        urls.into_iter().map(|url| parse(url.as_ref())).collect::<Result<_, _>>()?;
    if nodes.is_empty() {
        Err(OpenError("the list of URLs is empty".to_owned()))
    } else {
        Ok(nodes)
    }
}

fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

#[cfg(feature = "tls")]
fn tls_mode(info: &ConnectionInfo) -> Option<redis::TlsMode> {
    match info.addr() {
        redis::ConnectionAddr::TcpTls { insecure: true, .. } => Some(redis::TlsMode::Insecure),
        redis::ConnectionAddr::TcpTls { .. } => Some(redis::TlsMode::Secure),
        _ => None,
    }
}

#[cfg(feature = "sentinel")]
fn service_name(primary: &ConnectionInfo) -> Option<&str> {
    match primary.addr() {
        redis::ConnectionAddr::Tcp(host, _) | redis::ConnectionAddr::TcpTls { host, .. } => {
            Some(host)
        }
        _ => None,
    }
}
