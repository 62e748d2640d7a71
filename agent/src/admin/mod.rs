//! The agent's own HTTP API.

mod view;

mod bulk;
mod metrics;
mod pinned;
mod released;
mod shadows;

mod routes;

use std::{convert::Infallible, sync::Arc};

pub use pinned::status_from_pins;
pub use routes::{Api, Audience, STARTING};
use tokio::net::TcpListener;
pub use view::Sources;

use crate::http::{self, Server};

const CONNECTIONS: usize = 256;

pub async fn serve(listener: TcpListener, audience: Audience, api: Arc<Api>) -> Infallible {
    let server = Server::new(CONNECTIONS, api.sources.telemetry.clone());
    loop {
        let (stream, _) = http::accept(&listener).await;
        let api = api.clone();
        server.serve(stream, Vec::new(), move |request| routes::route(request, audience, api.clone()));
    }
}
