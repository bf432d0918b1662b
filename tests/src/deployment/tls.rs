use cache_redis::{ClientTlsConfig, TlsCertificates};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::Redis;

/// A server that speaks only TLS, has a CA of its own, and demands client certificates.
pub struct Tls {
    /// The server.
    pub server: Redis,
    /// What a client needs.
    pub certificates: TlsCertificates,
    _files: TempDir,
}

/// A certificate authority of our own.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Makes its key.
    pub fn generate() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap())
    }

    /// Its own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for the loopback address, and its key.
    pub fn issue(&self) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let subject = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        (subject.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}

impl std::fmt::Debug for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

impl Tls {
    /// Makes the certificates and starts the server.
    pub fn start() -> Self {
        let authority = Authority::generate();
        let (files, (certificate, key)) = (TempDir::new().unwrap(), authority.issue());
        let mut config = "port 0\ntls-auth-clients yes\n".to_owned();
        for (name, pem) in [
            ("tls-ca-cert-file", authority.pem()),
            ("tls-cert-file", certificate),
            ("tls-key-file", key),
        ] {
            let path = files.path().join(name);
            std::fs::write(&path, pem).unwrap();
            config += &format!("{name} {}\n", path.display());
        }
        let (certificate, key) = authority.issue();
        Self {
            server: Redis::configured(|port| format!("{config}tls-port {port}")),
            certificates: TlsCertificates {
                client_tls: Some(ClientTlsConfig {
                    client_cert: certificate.into(),
                    client_key: key.into(),
                }),
                root_cert: Some(authority.pem().into()),
            },
            _files: files,
        }
    }

    /// Its `rediss://` URL.
    pub fn url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.server.port)
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.server.fmt(f)
    }
}
