//! What the tap's consumers learn of an exchange from the loaded programs.

use std::{io::Write, time::Instant};

use nodepulse::{
    kernel::{Ring, Tap, since_boot},
    mirror::{CaptureLimits, Exchange, ExchangeTracker, ResponseStatus},
};
use nodepulse_common::sample::Record;
use nodepulse_lab::client::Connection;

use super::*;

const EVERY_REQUEST: u64 = 1 << 32;

/// Reads the ring until an exchange is complete.
async fn next_exchange(ring: &mut Ring) -> Exchange {
    let mut tracker = ExchangeTracker::new(CaptureLimits { body: 1024, memory: 1 << 20 });
    let mut exchanges = Vec::new();
    while exchanges.is_empty() {
        let read = ring.read(|record: Record, bytes| {
            let data = &bytes[..record.sample.len.into()];
            exchanges.extend(tracker.add(&record, data, Instant::now(), || Some(())).map(|((), exchange)| exchange));
        });
        tokio::time::timeout(Duration::from_secs(30), read).await.expect("the ring has a record").unwrap();
    }
    exchanges.remove(0)
}

#[test]
fn an_exchange_has_productions_status_and_the_times_at_which_its_segments_passed() {
    const PAUSE: Duration = Duration::from_millis(200);
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("record");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let (mut tap, mut ring, _) = Tap::load(setup.node.cgroup()).unwrap();
    tap.set(&[(setup.v4(), EVERY_REQUEST), (setup.v6(), EVERY_REQUEST)].into()).unwrap();

    for (pod, status) in [(setup.v4(), 201), (setup.v6(), 503)] {
        let request = post(&format!("/status/{status}"), "", b"body");
        let (head, body) = request.split_at(request.len() - 4);
        let mut connection = Connection::open(pod);
        let sent_head_at = since_boot();
        connection.stream.write_all(head).unwrap();
        sleep(PAUSE);
        let sent_body_at = since_boot();
        assert_eq!(connection.status(body), status);
        let answered_at = since_boot();

        let exchange = runtime.block_on(next_exchange(&mut ring));
        assert_eq!(exchange.request.unwrap().body, "body");
        assert_eq!(exchange.status, Ok(ResponseStatus::Http(status)));
        let times = exchange.times;
        let in_order = [
            sent_head_at,
            times.request_began,
            sent_body_at,
            times.request_ended,
            times.response_began.unwrap(),
            answered_at,
        ];
        assert!(in_order.is_sorted(), "{in_order:?}");
    }
}
