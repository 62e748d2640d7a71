//! TLS that trusts any certificate, as kubelet's probes do.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        self,
        AlertDescription::{HandshakeFailure, IllegalParameter, InsufficientSecurity},
        ClientConfig, DigitallySignedStruct,
        Error::{AlertReceived, PeerIncompatible},
        SignatureScheme,
        client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, ServerName, UnixTime},
    },
};

use super::error::ProbeError;

/// HTTP/2's name in the handshake.
pub const HTTP2: &[u8] = b"h2";

static CONFIG: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> = LazyLock::new(|| {
    let builder = ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    let mut config =
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AcceptAnyCertificate)).with_no_client_auth();
    config.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
    Ok(config.into())
});

#[expect(deprecated, reason = "kube's client brings ring already, and a pod probe has no secret to keep")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

pub async fn handshake(stream: TcpStream, pod: IpAddr) -> Result<TlsStream<TcpStream>, ProbeError> {
    let config = CONFIG.clone().map_err(|error| ProbeError::NotAttempted(error.to_string()))?;
    let connected = TlsConnector::from(config).connect(pod.into(), stream).await;
    connected.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        // Go has CBC ciphers and the curve P-521, which rustls lacks.
        Some(AlertReceived(HandshakeFailure | InsufficientSecurity | IllegalParameter) | PeerIncompatible(_)) => {
            ProbeError::Unsupported("the pod takes none of the agent's TLS ciphers or curves")
        }
        _ => ProbeError::NoAnswer("the TLS handshake failed".into()),
    })
}

#[derive(Debug)]
struct AcceptAnyCertificate;

impl ServerCertVerifier for AcceptAnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_tls12_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = provider().signature_verification_algorithms.supported_schemes();
        // No signature is checked, so a key that ring lacks is as good as any.
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}
