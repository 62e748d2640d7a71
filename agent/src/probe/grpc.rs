//! The gRPC health check.

use std::{error::Error, net::SocketAddr};

use hyper::{Uri, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::dial::{Trouble, dial};
use crate::http::client::drive;

const RESPONSE_MAX: usize = 10 * 1024;
/// gRPC's "too many requests".
const RESOURCE_EXHAUSTED: i32 = 8;

pub async fn check(to: SocketAddr, service: &str) -> Result<String, Trouble> {
    let origin: Uri = format!("http://{to}").parse().map_err(|_| Trouble::Ours("an unusable address".into()))?;
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(dial(to).await?)).await?;
    let channel = tower::service_fn(move |request| sender.send_request(request));
    let mut client = HealthClient::with_origin(channel, origin).max_decoding_message_size(RESPONSE_MAX);
    match drive(connection, client.check(HealthCheckRequest { service: service.into() })).await {
        Ok(response) => match response.into_inner().status() {
            ServingStatus::Serving => Ok("SERVING".into()),
            status => Err(Trouble::Status(status.as_str_name().into())),
        },
        Err(status) => {
            let reason = format!("gRPC status {:?}", status.code());
            Err(match status.code() as i32 {
                // The client makes a status of a broken connection too, and keeps the error behind it.
                _ if status.source().is_some() => Trouble::Pods(reason),
                RESOURCE_EXHAUSTED => Trouble::Throttled(reason),
                _ => Trouble::Status(reason),
            })
        }
    }
}
