//! The agent's own HTTP API.

mod metrics;

mod routes;

use std::convert::Infallible;

pub use routes::Audience;
use tokio::net::TcpListener;

use crate::{
    engine::Handle,
    http::{self, Server},
    telemetry::Telemetry,
};

const CONNECTIONS: usize = 256;

pub async fn serve(listener: TcpListener, audience: Audience, engine: Handle, telemetry: Telemetry) -> Infallible {
    let server = Server::new(CONNECTIONS, telemetry);
    loop {
        let (stream, _) = http::accept(&listener).await;
        let engine = engine.clone();
        server.serve(stream, Vec::new(), move |request| routes::route(request, audience, engine.clone()));
    }
}
