//! Steady load: requests go to both sides in pairs, each on a new connection, however long the earlier ones take.

use std::{
    io,
    net::SocketAddr,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
    time::{MissedTickBehavior, interval, timeout},
};

use super::balancer::Side;
use crate::{Host, Reply, client::GET};

/// The time from one pair of requests to the next.
pub(super) const PERIOD: Duration = Duration::from_millis(20);
/// Bounds the load to half an hour.
const MOST_PAIRS: usize = 90_000;
/// How long a request may take, which is longer than HAProxy's timeouts.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Two requests that were sent at the same moment.
pub(super) struct Pair {
    pub sent: Instant,
    pub failed_alone: bool,
    pub failed_with_agent: bool,
}

/// A running load, which stops when this is dropped.
pub(super) struct Load {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Vec<Pair>>,
}

impl Load {
    pub fn start(from: &Host) -> Self {
        let (stop, stopped) = oneshot::channel();
        let from = from.clone();
        let thread = thread::spawn(move || {
            from.enter();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.block_on(send_until(stopped))
        });
        Self { stop, thread }
    }

    /// Waits for the requests that are under way, and gives all that were sent.
    pub fn finish(self) -> Vec<Pair> {
        self.stop.send(()).expect("the load ran out before the event ended");
        self.thread.join().expect("the load's thread")
    }
}

async fn send_until(mut stopped: oneshot::Receiver<()>) -> Vec<Pair> {
    let mut ticks = interval(PERIOD);
    let mut tasks = Vec::new();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while tasks.len() < MOST_PAIRS {
        tokio::select! {
            _ = ticks.tick() => tasks.push(tokio::spawn(send_pair())),
            _ = &mut stopped => break,
        }
    }
    drop(stopped);
    futures_util::future::try_join_all(tasks).await.expect("the requests' tasks")
}

async fn send_pair() -> Pair {
    let sent = Instant::now();
    let fails = async |side: Side| !matches!(timeout(TIMEOUT, status(side.frontend())).await, Ok(Ok(200)));
    let (failed_alone, failed_with_agent) = tokio::join!(fails(Side::ProxyAlone), fails(Side::WithAgent));
    Pair { sent, failed_alone, failed_with_agent }
}

async fn status(to: SocketAddr) -> io::Result<u16> {
    let mut stream = TcpStream::connect(to).await?;
    let mut response = Vec::new();
    stream.write_all(GET).await?;
    stream.read_to_end(&mut response).await?;
    Ok(Reply::parse(&response, false)?.status)
}
