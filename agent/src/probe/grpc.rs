//! A `grpc` pod probe, which calls `grpc.health.v1.Health/Check`.

use std::{error::Error, net::SocketAddr};

use hyper::{Uri, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{dial::dial, error::ProbeError};
use crate::http::client::drive;

const RESPONSE_MAX: usize = 10 * 1024;
/// gRPC's "too many requests".
const RESOURCE_EXHAUSTED: i32 = 8;

pub async fn check(to: SocketAddr, service: &str) -> Result<String, ProbeError> {
    let origin: Uri =
        format!("http://{to}").parse().map_err(|_| ProbeError::NotAttempted("an unusable address".into()))?;
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(dial(to).await?)).await?;
    let channel = tower::service_fn(move |request| sender.send_request(request));
    let mut client = HealthClient::with_origin(channel, origin).max_decoding_message_size(RESPONSE_MAX);
    match drive(connection, client.check(HealthCheckRequest { service: service.into() })).await {
        Ok(response) => match response.into_inner().status() {
            ServingStatus::Serving => Ok("SERVING".into()),
            status => Err(ProbeError::FailingStatus(status.as_str_name().into())),
        },
        Err(status) => {
            let reason = format!("gRPC status {:?}", status.code());
            // The client makes a status of a broken connection too, and keeps the error behind it.
            if status.source().is_some() {
                Err(ProbeError::NoAnswer(reason))
            } else if status.code() as i32 == RESOURCE_EXHAUSTED {
                Err(ProbeError::Throttled(reason))
            } else {
                Err(ProbeError::FailingStatus(reason))
            }
        }
    }
}
