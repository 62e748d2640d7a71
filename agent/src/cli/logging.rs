//! The log. Lines go through a queue to a thread of their own, so that a log that is full or closed holds nobody up.

use std::{
    io::{self, IsTerminal, Write, stderr},
    sync::{
        OnceLock,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use prometheus_client::metrics::counter::Counter;
use tracing::error;
use tracing_subscriber::EnvFilter;

use super::flags::LogFormat;

/// The libraries are silent, since they log every retry of a failure that the agent reports once.
const DEFAULT_FILTER: &str = "off,nodepulse=info";
/// How many lines may wait to be written.
const QUEUE: usize = 4096;
/// How long a process that is ending waits for its last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static LOG: OnceLock<Queue> = OnceLock::new();

struct Queue {
    lines: SyncSender<Message>,
    dropped: Counter,
}

enum Message {
    Line(Vec<u8>),
    /// Its sender is dropped once all earlier lines have been written.
    Flush(mpsc::Sender<()>),
}

/// The subscriber writes each line in one call.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.lines.try_send(Message::Line(line.into())).is_err() {
            self.dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the log, and gives the count of the lines that it drops.
pub fn start(format: LogFormat) -> Counter {
    let queue = LOG.get_or_init(|| {
        let (lines, waiting) = mpsc::sync_channel(QUEUE);
        let dropped = Counter::default();
        let counter = dropped.clone();
        // Without the thread the queue is closed, and every line is counted as dropped.
        let _ = thread::Builder::new().name("log".into()).spawn(move || write_lines(&waiting, &counter));
        Queue { lines, dropped }
    });
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_FILTER));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(move || queue).with_target(false);
    match format {
        LogFormat::Text => logger.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
    std::panic::set_hook(Box::new(|panic| error!(thread = thread::current().name(), "{panic}")));
    queue.dropped.clone()
}

fn write_lines(waiting: &Receiver<Message>, dropped: &Counter) {
    for message in waiting {
        match message {
            Message::Line(line) => {
                if stderr().write_all(&line).is_err() {
                    dropped.inc();
                }
            }
            Message::Flush(done) => drop(done),
        }
    }
}

/// Writes a process's last message, if it has one, and waits a little for all that the log still holds.
pub fn finish(last_message: Option<String>) {
    let Some(queue) = LOG.get() else {
        // There is nowhere to report that this has failed.
        let _ = stderr().write_all(last_message.unwrap_or_default().as_bytes());
        return;
    };
    let (done, flushed) = mpsc::channel();
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    for mut message in last_message.map(|text| Message::Line(text.into())).into_iter().chain([Message::Flush(done)]) {
        while let Err(mpsc::TrySendError::Full(unsent)) = queue.lines.try_send(message) {
            if deadline <= Instant::now() {
                return;
            }
            message = unsent;
            thread::sleep(Duration::from_millis(5));
        }
    }
    let _ = flushed.recv_timeout(deadline.saturating_duration_since(Instant::now()));
}
