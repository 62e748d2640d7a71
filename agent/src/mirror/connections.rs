//! Connections to a shadow. They are reused, which spares the node's CPU and its conntrack table.

use std::{
    io,
    net::SocketAddr,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Buf;
use socket2::SockRef;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};

use super::{Outcome, ShadowResponse};

/// How long an unused connection is kept. Servers wait longer before they close one, which matters because a copy
/// that meets a closing connection is not sent again.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the rest of a response is read after its status.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

/// The connections to one shadow's endpoints.
#[derive(Default)]
pub(super) struct ConnectionPool {
    /// Those that are not in use, the newest last.
    idle: Mutex<Vec<IdleConnection>>,
}

struct IdleConnection {
    endpoint: SocketAddr,
    since: Instant,
    stream: TcpStream,
}

impl ConnectionPool {
    /// Sends a copy. Its outcome goes to `report` as soon as that is known, before the response's body is discarded.
    pub async fn send(
        &self,
        endpoint: SocketAddr,
        mut copy: impl Buf,
        is_head: bool,
        deadline: Instant,
        report: impl FnOnce(Outcome),
    ) {
        let mut stream = match timeout_at(deadline, self.connect(endpoint)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(_)) => return report(Outcome::ShadowUnreachable),
            Err(_) => return report(Outcome::ShadowTimeout),
        };
        let (reader, mut writer) = stream.split();
        let mut reader = BufReader::new(reader);
        // A shadow may respond before it has read everything, and then stop reading or read on.
        let (written, response) = tokio::join!(
            timeout_at(deadline, writer.write_all_buf(&mut copy)),
            timeout_at(deadline, ShadowResponse::read_head(&mut reader, is_head))
        );
        drop(copy);
        let response = match response {
            Ok(Some(response)) => response,
            Ok(None) => return report(Outcome::ShadowFailed),
            Err(_) => return report(Outcome::ShadowTimeout),
        };
        report(response.outcome);

        let discarded = timeout(DISCARD_TIMEOUT, response.discard_body(&mut reader)).await;
        let wrote_all = matches!(written, Ok(Ok(())));
        let read_exactly_all = matches!(discarded, Ok(Some(()))) && reader.buffer().is_empty();
        if wrote_all && read_exactly_all && response.keeps_alive {
            self.idle().push(IdleConnection { endpoint, since: Instant::now(), stream });
        } else {
            // Close with a reset, after which conntrack forgets a connection in 10 s rather than 120.
            let _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
        }
    }

    /// An idle connection on which the endpoint has neither sent nor closed, or else a new one.
    async fn connect(&self, endpoint: SocketAddr) -> io::Result<TcpStream> {
        self.close_idle();
        while let Some(stream) = self.take_newest(endpoint) {
            if stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return Ok(stream);
            }
        }
        let stream = TcpStream::connect(endpoint).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    fn take_newest(&self, endpoint: SocketAddr) -> Option<TcpStream> {
        let mut idle = self.idle();
        let index = idle.iter().rposition(|connection| connection.endpoint == endpoint)?;
        Some(idle.remove(index).stream)
    }

    /// Closes the connections that have been unused for [`IDLE_TIMEOUT`].
    pub fn close_idle(&self) {
        let mut idle = self.idle();
        let expired = idle.partition_point(|connection| connection.since.elapsed() >= IDLE_TIMEOUT);
        idle.drain(..expired);
    }

    /// Whether no connection waits to be reused.
    pub fn is_empty(&self) -> bool {
        self.idle().is_empty()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<IdleConnection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
