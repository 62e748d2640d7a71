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

/// From one pair of requests to the next.
pub(super) const PERIOD: Duration = Duration::from_millis(20);
/// Half an hour's worth.
const MOST_PAIRS: usize = 90_000;
/// Longer than HAProxy's timeouts.
const PATIENCE: Duration = Duration::from_secs(10);

/// Two requests that were sent at the same moment.
pub(super) struct Pair {
    pub sent: Instant,
    pub failed_alone: bool,
    pub failed_beside: bool,
}

/// It stops when this is dropped.
pub(super) struct Load {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Vec<Pair>>,
}

impl Load {
    pub fn start(from: &Host) -> Self {
        let ((stop, stopped), from) = (oneshot::channel(), from.clone());
        let thread = thread::spawn(move || {
            from.enter();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.block_on(send_until(stopped))
        });
        Self { stop, thread }
    }

    /// Waits for the requests that are under way, and gives all that were sent.
    pub fn finish(self) -> Vec<Pair> {
        self.stop.send(()).expect("the load ran out before the events did");
        self.thread.join().expect("the load's thread")
    }
}

async fn send_until(mut stopped: oneshot::Receiver<()>) -> Vec<Pair> {
    let (mut ticks, mut tasks) = (interval(PERIOD), Vec::new());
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
    let fails = async |side: Side| !matches!(timeout(PATIENCE, status(side.frontend())).await, Ok(Ok(200)));
    let (failed_alone, failed_beside) = tokio::join!(fails(Side::Alone), fails(Side::Beside));
    Pair { sent, failed_alone, failed_beside }
}

async fn status(to: SocketAddr) -> io::Result<u16> {
    let (mut stream, mut response) = (TcpStream::connect(to).await?, Vec::new());
    stream.write_all(GET).await?;
    stream.read_to_end(&mut response).await?;
    Ok(Reply::parse(&response, false)?.status)
}
