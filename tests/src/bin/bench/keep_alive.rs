//! As many requests as nginx can serve, on connections that are kept alive.

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use nodepulse_lab::client::Connection;

use crate::load;

const CLIENTS: usize = 8;
/// Short, since a virtual machine's speed drifts by more than the differences that are sought.
const BURST: Duration = Duration::from_millis(60);
/// Load that is not counted. The agent works on a request some time after it, and must be at work for all of the burst.
const LEAD_IN: Duration = Duration::from_millis(40);
/// The directives of an nginx that does the least for a request.
pub const PLAIN: &str = "keepalive_requests 1000000; server { listen 8080; location / { empty_gif; } }";

/// Requests a second, over connections that are kept alive. The clients have one CPU, and production the other.
pub fn throughput(to: SocketAddr) -> f64 {
    let started = Instant::now();
    let client = || {
        load::pin_thread(0);
        let mut connection = Connection::open(to);
        let mut count = 0;
        while started.elapsed() < LEAD_IN + BURST {
            assert_eq!(connection.status(b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n"), 200);
            count += u32::from(started.elapsed() > LEAD_IN);
        }
        count
    };
    let counts = thread::scope(|scope| {
        [(); CLIENTS].map(|()| scope.spawn(client)).map(|client| client.join().expect("a client"))
    });
    f64::from(counts.iter().sum::<u32>()) / BURST.as_secs_f64()
}
