//! Steady load: requests go to all frontends together, each on a new connection, however long the earlier ones take.

use std::{
    io,
    net::SocketAddr,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use futures_util::future::{join_all, try_join_all};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
    time::{MissedTickBehavior, interval, timeout},
};

use crate::{Host, Reply, client::GET};

/// Bounds the load in time.
const LONGEST: Duration = Duration::from_secs(1800);
/// How long a request may take, which is longer than HAProxy's timeouts.
const TIMEOUT: Duration = Duration::from_secs(15);

/// One request to each frontend, all sent at the same moment.
pub(crate) struct Round {
    pub sent: Instant,
    /// In the order of the frontends.
    pub failed: Vec<bool>,
}

/// A running load, which stops when this is dropped.
pub(crate) struct Load {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Vec<Round>>,
}

impl Load {
    /// Sends a round in every `period`.
    pub fn start(from: &Host, frontends: Vec<SocketAddr>, period: Duration) -> Self {
        let (stop, stopped) = oneshot::channel();
        let from = from.clone();
        let thread = thread::spawn(move || {
            from.enter();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.block_on(send_until(stopped, &frontends, period))
        });
        Self { stop, thread }
    }

    /// Waits for the requests that are under way, and gives all that were sent.
    pub fn finish(self) -> Vec<Round> {
        self.stop.send(()).expect("the load ran out before the event ended");
        self.thread.join().expect("the load's thread")
    }
}

async fn send_until(mut stopped: oneshot::Receiver<()>, frontends: &[SocketAddr], period: Duration) -> Vec<Round> {
    let mut ticks = interval(period);
    let mut tasks = Vec::new();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while period * (tasks.len() as u32) < LONGEST {
        tokio::select! {
            _ = ticks.tick() => tasks.push(tokio::spawn(send_round(frontends.to_vec()))),
            _ = &mut stopped => break,
        }
    }
    drop(stopped);
    try_join_all(tasks).await.expect("the requests' tasks")
}

async fn send_round(frontends: Vec<SocketAddr>) -> Round {
    let sent = Instant::now();
    let fails = |frontend| async move { !matches!(timeout(TIMEOUT, status(frontend)).await, Ok(Ok(200))) };
    Round { sent, failed: join_all(frontends.into_iter().map(fails)).await }
}

async fn status(to: SocketAddr) -> io::Result<u16> {
    let mut stream = TcpStream::connect(to).await?;
    let mut response = Vec::new();
    stream.write_all(GET).await?;
    stream.read_to_end(&mut response).await?;
    Ok(Reply::parse(&response, false)?.status)
}
