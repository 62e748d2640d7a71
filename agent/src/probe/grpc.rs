//! The gRPC health check.

use std::net::SocketAddr;

use hyper::{Uri, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::dial::{Trouble, dial};
use crate::http::client::drive;

const RESPONSE_MAX: usize = 10 * 1024;

pub async fn check(to: SocketAddr, service: &str) -> Result<String, Trouble> {
    let origin: Uri = format!("http://{to}").parse().map_err(|_| Trouble::Ours("an unusable address".into()))?;
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(dial(to).await?)).await?;
    let channel = tower::service_fn(move |request| sender.send_request(request));
    let mut client = HealthClient::with_origin(channel, origin).max_decoding_message_size(RESPONSE_MAX);
    match drive(connection, client.check(HealthCheckRequest { service: service.into() })).await {
        Ok(response) => match response.into_inner().status() {
            ServingStatus::Serving => Ok("SERVING".into()),
            status => Err(Trouble::Pods(status.as_str_name().into())),
        },
        Err(status) => Err(Trouble::Pods(format!("gRPC status {:?}", status.code()))),
    }
}
