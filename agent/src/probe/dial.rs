//! Connecting to a pod, and whose fault it is when that fails.

use std::{io, net::SocketAddr, time::Duration};

use nix::errno::Errno;
use socket2::SockRef;
use tokio::net::TcpStream;

/// Why an attempt did not pass. The words may be shown, so they hold nothing that the pod sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The pod refuses, hangs, or breaks off.
    Pods(String),
    /// The pod has answered, with a status that fails.
    Status(String),
    /// The pod has answered that it gets too many requests.
    Throttled(String),
    /// The node is short of something, which says nothing about the pod.
    Ours(String),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        use Errno::*;
        match error.raw_os_error().map(Errno::from_raw) {
            Some(errno @ (EMFILE | ENFILE | ENOBUFS | ENOMEM | ENOSPC | EADDRNOTAVAIL | EADDRINUSE | EAGAIN)) => {
                Self::Ours(errno.desc().to_lowercase())
            }
            _ => Self::Pods(error.kind().to_string()),
        }
    }
}

impl From<hyper::Error> for Trouble {
    fn from(error: hyper::Error) -> Self {
        Self::Pods(error.to_string())
    }
}

pub async fn dial(to: SocketAddr) -> Result<TcpStream, Trouble> {
    let stream = TcpStream::connect(to).await?;
    stream.set_nodelay(true)?;
    // After a reset conntrack forgets a connection in 10 s, and otherwise in 120: enough to fill its table.
    SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    Ok(stream)
}
