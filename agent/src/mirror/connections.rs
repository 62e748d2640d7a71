//! HTTP/1 connections to a shadow. They are reused, which spares the node's CPU and its conntrack table.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Buf;
use futures_util::FutureExt;
use socket2::SockRef;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};

use super::{Outcome, ShadowResponse, timing};
use crate::{
    compare::Answer,
    tap::{BodyError, ResponseStatus},
};

/// How long an unused connection is kept. Servers wait longer before they close one, which matters because a copy
/// that meets a closing connection is not sent again.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the rest of a response is read after its status.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);
/// Responses of one shadow whose rest is being read. Any further one is cut off at once.
const DISCARDING_MAX: usize = 64;

/// The connections to one shadow's endpoints.
pub(super) struct ConnectionPool {
    /// Those that are not in use, the newest last.
    idle: Mutex<Vec<IdleConnection>>,
    discarding: Arc<Semaphore>,
}

impl Default for ConnectionPool {
    fn default() -> Self {
        Self { idle: Mutex::default(), discarding: Semaphore::new(DISCARDING_MAX).into() }
    }
}

/// A connection on which a response has begun.
struct UsedConnection {
    endpoint: SocketAddr,
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
    response: ShadowResponse,
    /// The whole copy has been written, and nothing has gone wrong with the response.
    is_sound: bool,
}

struct IdleConnection {
    endpoint: SocketAddr,
    since: Instant,
    stream: TcpStream,
}

/// How much of a response is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Head,
    TimedHead,
    TimedBody,
}

impl ConnectionPool {
    /// Sends a copy, and returns as soon as what is needed of the response has come. The rest is thrown away later.
    pub async fn send(
        self: &Arc<Self>,
        endpoint: SocketAddr,
        mut copy: impl Buf,
        is_head: bool,
        reading: Reading,
        deadline: Instant,
    ) -> Result<(Outcome, Answer), Outcome> {
        let connected = timeout_at(deadline, self.connect(endpoint)).await.or(Err(Outcome::ShadowTimeout))?;
        let (reader, mut writer) = connected.or(Err(Outcome::ShadowUnreachable))?.into_split();
        let mut reader = BufReader::new(reader);
        let sent_at = Instant::now();
        let read = async {
            // As with production, a 1xx response does not stop the clock.
            let response = ShadowResponse::read_head(&mut reader, is_head).await?;
            let mut latency = sent_at.elapsed();
            if reading != Reading::Head {
                latency = timing::shadows_share(reader.get_ref().as_ref(), latency);
            }
            Some((response, latency))
        };
        // A shadow may respond before it has read everything, and then stop reading or read on.
        let (written, head) =
            tokio::join!(timeout_at(deadline, writer.write_all_buf(&mut copy)), timeout_at(deadline, read));
        drop(copy);
        let (mut response, latency) = head.or(Err(Outcome::ShadowTimeout))?.ok_or(Outcome::ShadowFailed)?;

        let mut answer = Answer { status: ResponseStatus::Http(response.status), latency, response: None };
        if reading == Reading::TimedBody {
            let body = timeout_at(deadline, response.read_body(&mut reader)).await;
            answer.response = Some(body.unwrap_or(Err(BodyError::Stream)));
        }
        let outcome = response.outcome;
        let is_sound = matches!(written, Ok(Ok(()))) && !matches!(answer.response, Some(Err(_)));
        self.finish(UsedConnection { endpoint, reader, writer, response, is_sound });
        Ok((outcome, answer))
    }

    /// Reads a response to its end: now if that has come, and otherwise aside, so that a stream keeps no copy waiting.
    fn finish(self: &Arc<Self>, mut used: UsedConnection) {
        if let Some(end) = used.response.skip_body(&mut used.reader).now_or_never() {
            return self.release(used, end.is_some());
        }
        let Ok(permit) = self.discarding.clone().try_acquire_owned() else { return self.release(used, false) };
        let pool = self.clone();
        tokio::spawn(async move {
            let end = timeout(DISCARD_TIMEOUT, used.response.skip_body(&mut used.reader)).await;
            pool.release(used, matches!(end, Ok(Some(()))));
            drop(permit);
        });
    }

    /// Keeps a connection for the next copy, if it is at the exact end of a response.
    fn release(
        &self,
        UsedConnection { endpoint, reader, writer, response, is_sound }: UsedConnection,
        has_ended: bool,
    ) {
        let is_reusable = is_sound && has_ended && response.keeps_alive && reader.buffer().is_empty();
        let Ok(stream) = reader.into_inner().reunite(writer) else { return };
        if is_reusable {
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
