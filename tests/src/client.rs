//! Sending health checks as load balancers do, with ordinary sockets, and validating every response.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{Host, eventually};

pub const GET: &[u8] = b"GET /healthz HTTP/1.1\r\nHost: node\r\nConnection: close\r\n\r\n";
pub const HEAD: &[u8] = b"HEAD /healthz HTTP/1.1\r\nHost: node\r\nConnection: close\r\n\r\n";
pub const OPTIONS: &[u8] = b"OPTIONS / HTTP/1.0\r\n\r\n";
pub const POST: &[u8] = b"POST /any HTTP/1.1\r\nHost: node\r\nConnection: close\r\nContent-Length: 2\r\n\r\nhi";
pub const VERBOSE: &[u8] = b"GET /healthz?verbose HTTP/1.1\r\nHost: node\r\nConnection: close\r\n\r\n";
/// A health check as Google Cloud sends it.
pub const CLOUD: &[u8] =
    b"GET /healthz HTTP/1.1\r\nHost: 198.18.1.2\r\nUser-Agent: GoogleHC/1.0\r\nConnection: Keep-alive\r\n\r\n";
pub const PROXY_V1: &[u8] = b"PROXY TCP4 198.18.1.1 198.18.1.2 40000 30000\r\n";

/// A version 2 header as AWS sends it: LOCAL, with 84 bytes of padding in a TLV.
pub fn proxy_v2() -> Vec<u8> {
    [b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\x54\x04\0\x51".as_slice(), &[0; 81]].concat()
}

/// Longer than any exchange takes that works, also with packets lost.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A whole, well-formed response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub status: u16,
    /// Each value, by its header's name in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Reply {
    /// Parses a response, and checks its length and date. With `head_only` it must have no body.
    pub fn parse(bytes: &[u8], head_only: bool) -> io::Result<Self> {
        let malformed = |why: &str| io::Error::other(format!("{why}: {:?}", String::from_utf8_lossy(bytes)));
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        let Ok(httparse::Status::Complete(body_at)) = response.parse(bytes) else {
            return Err(malformed("no whole head"));
        };
        let header =
            |header: &httparse::Header| (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into());
        let reply = Self {
            status: response.code.unwrap_or_default(),
            headers: response.headers.iter().map(header).collect(),
            body: String::from_utf8_lossy(&bytes[body_at..]).into(),
        };
        let promised =
            if head_only { Some(0) } else { reply.header("content-length").and_then(|len| len.parse().ok()) };
        if promised.is_some_and(|len: usize| len != bytes.len() - body_at) {
            return Err(malformed("the body has the wrong length"));
        }
        if reply.header("date").is_some_and(|date| httpdate::parse_http_date(date).is_err()) {
            return Err(malformed("the date is malformed"));
        }
        Ok(reply)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn weight(&self) -> Option<u32> {
        self.header("x-load-balancing-endpoint-weight")?.parse().ok()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The status and the weight, which is what most tests are about.
    pub fn summary(&self) -> (u16, u32) {
        (self.status, self.weight().unwrap_or(u32::MAX))
    }

    /// The reply without `Connection` and the value of `Date`, in which it may differ from kube-proxy's.
    #[must_use]
    pub fn comparable(mut self) -> Self {
        self.headers.remove("connection");
        self.headers.entry("date".into()).and_modify(String::clear);
        self
    }
}

/// Connects from the calling thread's host.
pub fn connect(to: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&to, TIMEOUT)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

/// Repeats a read that a signal has interrupted, as `read_exact` and `read_to_end` do by themselves.
///
/// The kernel restarts no read of a socket that has a timeout, and any thread may be woken for another's child that ends.
#[doc(hidden)]
pub fn uninterrupted<T>(mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match read() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Sends each piece in a segment of its own, and reads until the server's FIN.
pub fn exchange(stream: &mut TcpStream, pieces: &[&[u8]]) -> io::Result<Reply> {
    pieces.iter().try_for_each(|piece| stream.write_all(piece))?;
    let mut bytes = Vec::with_capacity(1024);
    stream.read_to_end(&mut bytes)?;
    Reply::parse(&bytes, pieces.iter().any(|piece| piece.starts_with(b"HEAD")))
}

/// One request from the calling thread's host.
pub fn send(to: SocketAddr, pieces: &[&[u8]]) -> io::Result<Reply> {
    exchange(&mut connect(to)?, pieces)
}

/// A connection that is kept alive, from the calling thread's host.
pub struct Connection {
    pub stream: TcpStream,
    unread: Vec<u8>,
}

impl Connection {
    pub fn open(to: SocketAddr) -> Self {
        Self { stream: connect(to).unwrap_or_else(|error| panic!("{to}: {error}")), unread: Vec::new() }
    }

    /// Sends each piece in a segment of its own, and reads one response, which may be a 100.
    pub fn ask(&mut self, pieces: &[&[u8]]) -> Reply {
        Reply::parse(&self.exchange(pieces).1, false).expect("a response")
    }

    /// Sends a request, and gives only the response's status, which is quicker than [`Connection::ask`].
    pub fn status(&mut self, request: &[u8]) -> u16 {
        self.exchange(&[request]).0
    }

    fn exchange(&mut self, pieces: &[&[u8]]) -> (u16, Vec<u8>) {
        pieces.iter().try_for_each(|piece| self.stream.write_all(piece)).expect("sending");
        let mut buffer = [0; 2048];
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut response = httparse::Response::new(&mut headers);
            if let httparse::Status::Complete(head) = response.parse(&self.unread).expect("a response") {
                let length = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
                let end =
                    head + length.map_or(0, |header| String::from_utf8_lossy(header.value).parse().expect("a length"));
                if let Some(status) = response.code.filter(|_| end <= self.unread.len()) {
                    return (status, self.unread.drain(..end).collect());
                }
            }
            let read = uninterrupted(|| self.stream.read(&mut buffer)).expect("reading");
            assert_ne!(read, 0, "the server has closed the connection");
            self.unread.extend(&buffer[..read]);
        }
    }
}

impl Host {
    /// One request from this host, with each piece in a segment of its own.
    pub fn send(&self, to: SocketAddr, pieces: &[&[u8]]) -> io::Result<Reply> {
        self.run(|| send(to, pieces))
    }

    pub fn get(&self, to: SocketAddr, path: &str) -> io::Result<Reply> {
        self.send(to, &[format!("GET {path} HTTP/1.0\r\nHost: {to}\r\n\r\n").as_bytes()])
    }

    /// The status and weight that a health check gets, or the kind of its error.
    pub fn health_check(&self, to: SocketAddr) -> Result<(u16, u32), io::ErrorKind> {
        self.send(to, &[GET]).map(|reply| reply.summary()).map_err(|error| error.kind())
    }
}

/// Sends 200 health checks a second in the background, for ten minutes at most, and counts their outcomes.
pub struct HealthChecker {
    shared: Arc<Progress>,
    thread: Option<JoinHandle<()>>,
}

/// What a [`HealthChecker`] shares with its thread.
#[derive(Default)]
struct Progress {
    stop: AtomicBool,
    sent: AtomicU64,
    outcomes: Mutex<BTreeMap<String, u64>>,
}

impl HealthChecker {
    pub fn start(from: &Host, to: SocketAddr, pieces: &[&[u8]]) -> Self {
        let shared = Arc::<Progress>::default();
        let progress = shared.clone();
        let from = from.clone();
        let pieces: Vec<_> = pieces.iter().map(|piece| piece.to_vec()).collect();
        let thread = thread::spawn(move || {
            from.enter();
            let pieces: Vec<_> = pieces.iter().map(Vec::as_slice).collect();
            let started = Instant::now();
            while !progress.stop.load(Ordering::Relaxed) && started.elapsed() < Duration::from_secs(600) {
                let outcome = match send(to, &pieces).map(|reply| (reply.status, reply.weight())) {
                    Ok((status, Some(weight))) => format!("{status} weight {weight}"),
                    Ok((status, None)) => status.to_string(),
                    Err(error) => error.to_string(),
                };
                *progress.outcomes.lock().expect("the outcomes").entry(outcome).or_default() += 1;
                let sent = progress.sent.fetch_add(1, Ordering::Relaxed) + 1;
                let due = Duration::from_millis(5 * sent);
                thread::sleep(due.saturating_sub(started.elapsed()));
            }
        });
        Self { shared, thread: Some(thread) }
    }

    /// Waits until this many more health checks have been sent.
    pub fn await_checks(&self, count: u64) {
        let goal = self.shared.sent.load(Ordering::Relaxed) + count;
        eventually("the health checks go on", true, || self.shared.sent.load(Ordering::Relaxed) >= goal);
    }

    /// Sends a few more health checks, stops, and gives each distinct outcome, such as `200 weight 2`.
    pub fn finish(mut self) -> Vec<String> {
        self.await_checks(10);
        self.stop();
        self.shared.outcomes.lock().expect("the outcomes").keys().cloned().collect()
    }

    fn stop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for HealthChecker {
    fn drop(&mut self) {
        self.stop();
    }
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, process::Command};

    use super::*;

    #[test]
    fn a_response_is_read_while_other_threads_start_programs() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut connection = Connection::open(listener.local_addr().unwrap());
        let (mut server, _) = listener.accept().unwrap();
        let client = thread::spawn(move || connection.status(GET));
        for _ in 0..100 {
            for mut child in [(); 2].map(|()| Command::new("true").spawn().unwrap()) {
                child.wait().unwrap();
            }
        }
        server.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        assert_eq!(client.join().unwrap(), 204);
    }
}
