//! rustls configurations, made on first use since reading the system's roots takes milliseconds.

use std::sync::{Arc, OnceLock};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use crate::{Error, ErrorKind};

pub(super) struct TlsOptions {
    pub(super) verify: bool,
    pub(super) http2: bool,
    pub(super) roots: Vec<CertificateDer<'static>>,
    pub(super) config: Option<ClientConfig>,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Direct,
    /// A resumed session would tell the server that two routes are one client.
    Routed,
    /// A proxy is spoken to in HTTP/1.1.
    Proxy,
}

pub(super) struct Tls {
    options: TlsOptions,
    configs: OnceLock<Result<[Arc<ClientConfig>; 3], rustls::Error>>,
}

impl Tls {
    pub(super) fn new(options: TlsOptions) -> Self {
        Self { options, configs: OnceLock::new() }
    }

    pub(super) fn config(&self, purpose: Purpose) -> Result<Arc<ClientConfig>, Error> {
        match self.configs.get_or_init(|| self.options.configs()) {
            Ok(configs) => Ok(Arc::clone(&configs[purpose as usize])),
            Err(cause) => {
                Err(Error::new(ErrorKind::InvalidRequest, "TLS cannot be set up").caused_by(cause.clone()))
            }
        }
    }
}

impl TlsOptions {
    fn configs(&self) -> Result<[Arc<ClientConfig>; 3], rustls::Error> {
        let mut proxy = self.config.clone().map_or_else(|| self.default_config(), Ok)?;
        proxy.alpn_protocols = vec![b"http/1.1".to_vec()];
        let mut direct = proxy.clone();
        if self.http2 {
            direct.alpn_protocols.insert(0, b"h2".to_vec());
        }
        let mut routed = direct.clone();
        routed.resumption = Resumption::disabled();
        Ok([direct, routed, proxy].map(Arc::new))
    }

    fn default_config(&self) -> Result<ClientConfig, rustls::Error> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        if !self.verify {
            return Ok(builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
                .with_no_client_auth());
        }
        let (mut roots, system) = (RootCertStore::empty(), rustls_native_certs::load_native_certs());
        for error in system.errors {
            tracing::warn!("cannot read the trusted certificates: {error}");
        }
        roots.add_parsable_certificates(system.certs);
        self.roots.iter().try_for_each(|root| roots.add(root.clone()))?;
        Ok(builder.with_root_certificates(roots).with_no_client_auth())
    }
}

/// Accepts any certificate, for users who turn verification off.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
