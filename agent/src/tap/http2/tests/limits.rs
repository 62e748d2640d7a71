//! What a hostile peer of the pod can make the tap hold.

use super::*;

impl Feed {
    fn limits_met(&mut self) -> Vec<(Limit, u64)> {
        self.tracker.take_statistics().limits.into_iter().collect()
    }

    /// Goes on with another connection.
    fn connect(&mut self, peer_port: u32) {
        (self.peer_port, self.client_len) = (peer_port, 0);
        self.client(&[PREFACE.into()]);
    }
}

#[test]
fn headers_that_expand_are_refused_and_the_table_stays_in_step() {
    let mut feed = Feed::new();
    let long = inserted("a", &"x".repeat(4000));
    feed.client(&[headers(END, 1, &[POST, &long, &[NEWEST; 16000], &inserted("b", "c")])]);
    feed.client(&[headers(END, 3, &[POST, &[NEWEST; 200]]), headers(END, 5, &[POST, &[NEWEST]])]);
    assert_eq!(feed.requests(), [Err(CaptureError::TooLarge), Err(CaptureError::TooLarge), copied("b=c ")]);
    assert_eq!(feed.limits_met(), [(Limit::DecodedHeaders, 2)]);
}

#[test]
fn an_endless_header_block_a_huge_table_and_a_huge_body_are_not_kept() {
    let mut feed = Feed::new();
    feed.client(&[headers(END_STREAM, 1, &[POST])]);
    (0..5000).for_each(|_| feed.client(&[frame(9, 0, 1, &[0x82; 16000])]));
    feed.client(&[frame(9, END_HEADERS, 1, &[])]);
    feed.client(&[headers(END_HEADERS, 3, &[&integer(0x20, 5, 1 << 30), POST]), data(0, 3, &[0; LIMITS.body + 1])]);
    assert_eq!(feed.requests(), [Err(CaptureError::TooLarge), Err(CaptureError::TooLarge)]);

    feed.thresholds.request = 0;
    let entry = inserted("a", &"x".repeat(16000));
    (2..5000).for_each(|number| feed.client(&[headers(END, 2 * number + 1, &[&entry])]));
    assert_eq!(feed.limits_met(), [(Limit::HeaderTable, 1), (Limit::HeaderBlock, 1)]);
}

#[test]
fn open_streams_are_limited_on_each_connection_and_on_all() {
    let mut feed = Feed::new();
    for port in 1..=9 {
        feed.connect(port);
        feed.client(&Vec::from_iter((0..1030).map(|number| headers(END_HEADERS, 2 * number + 1, &[POST]))));
    }
    let refused = 8 * 6 + 1030;
    assert_eq!(feed.requests(), vec![Err(CaptureError::MemoryFull); refused]);
    assert_eq!(feed.limits_met(), [(Limit::Streams, refused as u64)]);
    feed.wait(30);
    assert_eq!(feed.requests(), vec![Err(CaptureError::OpenStream); 8192]);
    feed.client(&[headers(END_HEADERS, 9999, &[POST]), data(END_STREAM, 9999, b"again")]);
    assert_eq!(feed.requests(), [copied("again")]);
}

#[test]
fn the_connection_that_holds_the_most_is_forgotten_and_no_other() {
    let mut feed = Feed::new();
    feed.client(&[headers(END, 1, &[POST, &inserted("a", "b")])]);
    let client_len = feed.client_len;
    feed.connect(1);
    (1..9000).for_each(|piece| feed.add(Kind::HTTP2_CLIENT_DATA, piece * 8192, &[0; 8192]));
    assert_eq!(feed.limits_met(), [(Limit::Memory, 1)]);
    (feed.peer_port, feed.client_len) = (0, client_len);
    feed.client(&[headers(END, 3, &[POST, &[NEWEST]])]);
    assert_eq!(feed.requests(), [copied("a=b "), copied("a=b ")]);
}

#[test]
fn a_connection_beyond_the_limit_waits_until_others_are_idle() {
    let mut feed = Feed::new();
    (1..4100).for_each(|port| feed.connect(port));
    feed.client(&[headers(END, 1, &[POST])]);
    assert_eq!((feed.requests(), feed.limits_met()), (vec![], vec![(Limit::Connections, 4)]));
    feed.wait(60);
    feed.client(&[headers(END, 3, &[POST])]);
    assert_eq!(feed.requests(), [copied("")]);
}

#[test]
fn a_table_that_has_been_emptied_still_counts_for_the_room_that_it_took() {
    let mut feed = Feed::new();
    feed.thresholds.request = 0;
    let block = [integer(0x20, 5, 65536), inserted("", "").repeat(2049), vec![0x20]].concat();
    for port in 1..400 {
        feed.connect(port);
        feed.client(&[headers(END, 1, &[&block])]);
    }
    assert!(matches!(feed.limits_met()[..], [(Limit::Memory, _)]));
}

#[test]
fn one_acknowledgement_ends_a_bounded_number_of_streams() {
    let mut feed = Feed::new();
    feed.client(&Vec::from_iter((0..5000).map(|number| headers(END, 2 * number + 1, &[POST]))));
    assert_eq!((feed.requests().len(), feed.limits_met()), (4096, vec![(Limit::Streams, 904)]));
}
