//! Connections to a shadow. They are used again, which spares the node's CPU and its conntrack table.

use std::{
    net::SocketAddr,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Buf;
use socket2::SockRef;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::TcpStream,
    time::{Instant, timeout_at},
};

use super::{Outcome, response::Response};

/// Less than servers wait before they close one. A copy is never sent twice, so it must not meet a closing connection.
pub(super) const IDLE: Duration = Duration::from_secs(1);
/// How long the rest of a response is read after its status.
const DISCARD_PATIENCE: Duration = Duration::from_secs(1);

/// The connections that are not in use, the newest last.
#[derive(Default)]
pub(super) struct Connections(Mutex<Vec<(SocketAddr, Instant, TcpStream)>>);

impl Connections {
    /// Sends a copy. Its outcome goes to `report` as soon as that is known, before the response's body is thrown away.
    pub async fn send(
        &self,
        to: SocketAddr,
        mut copy: impl Buf,
        head_only: bool,
        deadline: Instant,
        report: impl FnOnce(Outcome),
    ) {
        let mut stream = match timeout_at(deadline, self.open(to)).await {
            Ok(Some(stream)) => stream,
            Ok(None) => return report(Outcome::ShadowUnreachable),
            Err(_) => return report(Outcome::ShadowTimeout),
        };
        let (reader, mut writer) = stream.split();
        let mut reader = BufReader::new(reader);
        // A shadow may respond before it has read everything, and then stop reading or read on.
        let (written, response) = tokio::join!(
            timeout_at(deadline, writer.write_all_buf(&mut copy)),
            timeout_at(deadline, Response::read_head(&mut reader, head_only))
        );
        drop(copy);
        let response = match response {
            Ok(Some(response)) => response,
            Ok(None) => return report(Outcome::ShadowFailed),
            Err(_) => return report(Outcome::ShadowTimeout),
        };
        report(response.outcome);
        let ended = timeout_at(Instant::now() + DISCARD_PATIENCE, response.discard_body(&mut reader)).await;
        if matches!((written, ended), (Ok(Ok(())), Ok(Some(())))) && response.keeps_alive && reader.buffer().is_empty()
        {
            self.idle().push((to, Instant::now(), stream));
        } else {
            // After a reset conntrack forgets a connection in 10 s, and otherwise in 120.
            let _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
        }
    }

    async fn open(&self, to: SocketAddr) -> Option<TcpStream> {
        self.close_old();
        let is_quiet = |stream: &TcpStream| {
            stream.try_read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        };
        let take = || {
            let mut idle = self.idle();
            idle.iter().rposition(|(address, ..)| *address == to).map(|at| idle.remove(at).2)
        };
        if let Some(stream) = std::iter::from_fn(take).find(is_quiet) {
            return Some(stream);
        }
        TcpStream::connect(to).await.ok().filter(|stream| stream.set_nodelay(true).is_ok())
    }

    /// Says whether any is left.
    pub fn close_old(&self) -> bool {
        let mut idle = self.idle();
        let old = idle.partition_point(|(_, since, _)| since.elapsed() >= IDLE);
        idle.drain(..old);
        !idle.is_empty()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(SocketAddr, Instant, TcpStream)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
