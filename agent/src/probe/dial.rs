//! Connecting to a pod.

use std::{net::SocketAddr, time::Duration};

use socket2::SockRef;
use tokio::net::TcpStream;

use super::error::ProbeError;

/// Opens a connection that ends with a reset when it is dropped.
pub async fn dial(to: SocketAddr) -> Result<TcpStream, ProbeError> {
    let stream = TcpStream::connect(to).await?;
    stream.set_nodelay(true)?;
    // After a reset conntrack forgets a connection in 10 s, and otherwise in 120: enough to fill its table.
    SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    Ok(stream)
}
