//! HTTP/2 connections to a shadow. Copies share one until it has as many streams as the shadow allows.

use std::{
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use h2::{Ping, client::SendRequest};
use tokio::{net::TcpStream, sync::OnceCell, task::AbortHandle, time::Instant};

/// How long an unused connection is kept. A server says which streams it has not taken before it closes one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The streams that a shadow is taken to allow until it has said. RFC 9113 advises servers to allow no fewer.
const ASSUMED_STREAMS_MAX: usize = 100;
/// Connections to one endpoint. Beyond that, a copy waits for room on the one that is least busy.
const CHANNELS_MAX: usize = 8;
/// How many bytes of responses may be on their way on one connection.
const WINDOW: u32 = 1 << 20;
const HEADER_LIST_MAX: u32 = 64 << 10;

/// The connections to one shadow's endpoints, each with the time of its last use.
#[derive(Default)]
pub(super) struct ChannelPool(Mutex<Vec<(Arc<Channel>, Instant)>>);

/// A connection, which the first copy that needs it opens. It is closed once neither the pool nor a copy holds it.
pub(super) struct Channel {
    endpoint: SocketAddr,
    /// Holds `None` if it could not be opened.
    link: OnceCell<Option<Link>>,
}

pub(super) struct Link {
    pub sender: SendRequest<Bytes>,
    /// For the kernel's times of the connection.
    pub socket: OwnedFd,
    task: AbortHandle,
}

impl ChannelPool {
    /// A connection for one more stream. The stream's room is taken for as long as the result is held.
    pub fn take(&self, endpoint: SocketAddr) -> Arc<Channel> {
        let mut channels = self.channels();
        channels.retain(|(channel, _)| channel.is_usable());
        let own: Vec<_> = channels.iter_mut().filter(|(channel, _)| channel.endpoint == endpoint).collect();
        let is_at_limit = own.len() >= CHANNELS_MAX;
        let has_room = |channel: &Arc<Channel>| Arc::strong_count(channel) <= channel.streams_max();
        let candidates = own.into_iter().filter(|(channel, _)| is_at_limit || has_room(channel));
        if let Some((channel, used_at)) = candidates.min_by_key(|(channel, _)| Arc::strong_count(channel)) {
            *used_at = Instant::now();
            return channel.clone();
        }
        let channel = Arc::new(Channel { endpoint, link: OnceCell::new() });
        channels.push((channel.clone(), Instant::now()));
        channel
    }

    /// Keeps further copies off a connection. Those that are on it go on.
    pub fn retire(&self, retired: &Arc<Channel>) {
        self.channels().retain(|(channel, _)| !Arc::ptr_eq(channel, retired));
    }

    /// Lets go of the connections that have ended, or have had no new stream for [`IDLE_TIMEOUT`].
    pub fn close_idle(&self) {
        self.channels().retain(|(channel, used_at)| channel.is_usable() && used_at.elapsed() < IDLE_TIMEOUT);
    }

    pub fn is_empty(&self) -> bool {
        self.channels().is_empty()
    }

    fn channels(&self) -> MutexGuard<'_, Vec<(Arc<Channel>, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Channel {
    /// `None` if the endpoint cannot be reached.
    pub async fn link(&self) -> Option<&Link> {
        self.link.get_or_init(|| Link::open(self.endpoint)).await.as_ref()
    }

    fn is_usable(&self) -> bool {
        let is_open = |link: &Option<Link>| link.as_ref().is_some_and(|link| !link.task.is_finished());
        self.link.get().is_none_or(is_open)
    }

    fn streams_max(&self) -> usize {
        self.link
            .get()
            .into_iter()
            .flatten()
            .next()
            .map_or(ASSUMED_STREAMS_MAX, |link| link.sender.current_max_send_streams())
    }
}

impl Link {
    async fn open(endpoint: SocketAddr) -> Option<Self> {
        let stream = TcpStream::connect(endpoint).await.ok()?;
        stream.set_nodelay(true).ok()?;
        let socket = stream.as_fd().try_clone_to_owned().ok()?;
        let mut builder = h2::client::Builder::new();
        builder.enable_push(false).max_header_list_size(HEADER_LIST_MAX);
        builder.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
        let (sender, mut connection) = builder.handshake(stream).await.ok()?;
        let mut pings = connection.ping_pong()?;
        let link = Self { sender, socket, task: tokio::spawn(connection).abort_handle() };
        // Its settings come before the reply. A server may end a connection that has gone beyond them.
        pings.ping(Ping::opaque()).await.ok()?;
        Some(link)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}
