use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Starts listening for SIGTERM and SIGINT, and gives what waits for either. As process 1 in a container, we would
/// not even be sent them otherwise.
pub fn stop() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
