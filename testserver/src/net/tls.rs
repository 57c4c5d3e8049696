//! TLS, with certificates made on demand.

use std::{
    collections::HashMap,
    error::Error,
    io,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use tokio_rustls::{
    LazyConfigAcceptor,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig,
        crypto::{CryptoProvider, aws_lc_rs},
        pki_types::{CertificateDer, PrivatePkcs8KeyDer},
        server::Acceptor,
    },
    server::TlsStream,
};

use super::{
    Connection,
    wire::{Io, Wire},
};
use crate::{Server, lock, record::request::split_port};

/// The first byte of a TLS connection.
pub(super) const HANDSHAKE: u8 = 22;
const MAX_CACHED: usize = 4096;

/// The kind of certificate that a host presents.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Certificate {
    /// Signed by the server's CA, for the name or address that the client asked for.
    Valid,
    /// The same, but it ran out in 2001.
    Expired,
    /// For the right name, but signed by itself.
    SelfSigned,
    /// Signed by the server's CA, for `wrong-name.invalid`.
    WrongName,
}

/// The process's CA. Its key never leaves memory.
struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    leaf_key: KeyPair,
    serial: AtomicU64,
    provider: Arc<CryptoProvider>,
    /// By name, certificate and whether HTTP/2 is offered.
    configs: Mutex<HashMap<ConfigKey, Arc<ServerConfig>>>,
}

type ConfigKey = (String, Certificate, bool);

static AUTHORITY: LazyLock<Authority> =
    LazyLock::new(|| Authority::new().expect("a key pair can be generated"));

impl Authority {
    fn new() -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "tower-crawl-testserver CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            leaf_key: KeyPair::generate()?,
            serial: AtomicU64::new(1),
            provider: Arc::new(aws_lc_rs::default_provider()),
            configs: Mutex::default(),
        })
    }

    fn issue(&self, name: &str, kind: Certificate) -> Result<rcgen::Certificate, rcgen::Error> {
        let name = if kind == Certificate::WrongName { "wrong-name.invalid" } else { name };
        let mut params = CertificateParams::new([name.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.serial_number = Some(self.serial.fetch_add(1, Ordering::Relaxed).into());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        if kind == Certificate::Expired {
            params.not_after = date_time_ymd(2001, 1, 1);
        }
        match kind {
            Certificate::SelfSigned => params.self_signed(&self.leaf_key),
            _ => params.signed_by(&self.leaf_key, &self.issuer),
        }
    }

    fn config(&self, key: ConfigKey) -> Result<Arc<ServerConfig>, Box<dyn Error + Send + Sync>> {
        if let Some(config) = lock(&self.configs).get(&key) {
            return Ok(config.clone());
        }
        let (name, kind, http2) = &key;
        let chain = vec![self.issue(name, *kind)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der()).into())?;
        config.alpn_protocols.extend(http2.then(|| b"h2".to_vec()));
        config.alpn_protocols.extend([b"http/1.1".to_vec(), b"http/1.0".to_vec()]);
        let mut configs = lock(&self.configs);
        if configs.len() >= MAX_CACHED {
            configs.clear();
        }
        Ok(configs.entry(key).or_insert(Arc::new(config)).clone())
    }
}

/// Does the handshake, and notes it on the connection.
pub(super) async fn accept(connection: &mut Connection, wire: Wire) -> io::Result<Wire> {
    let handshake = LazyConfigAcceptor::new(Acceptor::default(), wire).await?;
    let peer = Arc::make_mut(&mut connection.peer);
    peer.is_https = true;
    peer.server_name = handshake.client_hello().server_name().map(str::to_owned);
    // A client that dials an IP address sends no name.
    let name = peer.server_name.as_deref().unwrap_or(split_port(&peer.listener).0.trim_matches(['[', ']']));
    #[cfg(feature = "http2")]
    let http2 = connection.host.http2.is_some() && !peer.is_proxy;
    #[cfg(not(feature = "http2"))]
    let http2 = false;
    let kind = connection.host.certificate.unwrap_or(Certificate::Valid);
    let config = AUTHORITY.config((name.to_owned(), kind, http2)).map_err(io::Error::other)?;
    Ok(Wire::new(handshake.into_stream(config).await?))
}

impl Io for TlsStream<Wire> {
    fn arm_reset(&self) {
        self.get_ref().0.arm_reset();
    }
}

/// The CA, which is generated once in each process and shared by its servers.
impl Server {
    /// The CA's certificate as PEM, for `curl --cacert`, `SSL_CERT_FILE` and most clients.
    pub fn ca_pem(&self) -> String {
        AUTHORITY.issuer.pem()
    }

    /// The CA's certificate as DER.
    pub fn ca_der(&self) -> CertificateDer<'static> {
        AUTHORITY.issuer.der().clone()
    }

    /// A rustls configuration that trusts this CA and no other. It sets no ALPN protocols.
    pub fn client_config(&self) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates([self.ca_der()]);
        ClientConfig::builder_with_provider(AUTHORITY.provider.clone())
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth()
    }
}
