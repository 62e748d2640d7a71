//! Reading responses, in any pieces and through the tracker.

use super::*;

pub(crate) fn read_response<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    answers_head: bool,
) -> Result<CapturedResponse, BodyError> {
    let mut reader = ResponseReader::new(answers_head);
    for mut piece in pieces {
        while !piece.is_empty() && !reader.is_complete() {
            reader.read(&mut piece)?;
        }
    }
    reader.close().map(|()| reader.take().unwrap())
}

pub(crate) fn exchange_of(request: &str, response: CapturedResponse) -> Exchange {
    let status = Ok(ResponseStatus::Http(response.head.status));
    Exchange { status, response: Some(Ok(response)), ..Feed::new(0).exchange(request.as_bytes()) }
}

/// A response whose end is marked, and its body.
fn responses() -> impl Strategy<Value = (Vec<u8>, Vec<u8>)> {
    let interim = "(HTTP/1\\.1 10[03] X\r\n(Link: [!-~]{0,9}\r\n)?\r\n){0,2}";
    (interim, messages("HTTP/1\\.1 (200|404|500) X"))
        .prop_map(|(interim, (bytes, body))| ([interim.into(), bytes].concat(), body))
}

impl Feed {
    /// Feeds a request and the start of its response, whose bytes are to follow from the sequence number `seq`.
    fn begin_response(&mut self, seq: u32) {
        self.add(Kind::DATA, 0, GET);
        let start =
            Record { sequel: Record::SENDS_RESPONSE, response_seq: seq, ..self.record(Kind::RESPONSE, GET.len()) };
        assert!(self.add_record(start, b"").is_none());
    }

    fn add_of_response(&mut self, kind: Kind, seq: u32, bytes: &[u8]) -> Option<Result<Vec<u8>, BodyError>> {
        let mut record = self.record(kind, 0);
        record.sample.seq = seq;
        self.add_record(record, bytes).map(|exchange| exchange.response.unwrap().map(|response| response.body))
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_response_in_any_pieces_and_with_any_repeats_gives_its_body_once(
        (bytes, body) in responses(), start in prop_oneof![any::<u32>(), u32::MAX - 300..], seed: u64,
    ) {
        let mut feed = Feed::new(0);
        feed.begin_response(start);
        let mut pieces = pieces(bytes.len(), seed);
        pieces.sort_by_key(|piece| piece.start);
        let seq = |at: usize| start.wrapping_add(at as u32);
        let ended: Vec<_> =
            pieces.into_iter().filter_map(|piece| feed.add_of_response(Kind::RESPONSE_DATA, seq(piece.start), &bytes[piece])).collect();
        prop_assert_eq!(ended, [Ok(body)]);
    }

    #[test]
    fn a_response_that_lacks_a_byte_is_never_taken_for_whole((bytes, _) in responses(), at: prop::sample::Index) {
        let at = at.index(bytes.len());
        prop_assert_eq!(read_response([&bytes[..at]], false), Err(BodyError::CutShort));
        let mut feed = Feed::new(0);
        feed.begin_response(0);
        prop_assert_eq!(feed.add_of_response(Kind::RESPONSE_DATA, 0, &bytes[..at]), None);
        prop_assert_eq!(feed.add_of_response(Kind::RESPONSE_DATA, at as u32 + 1, b"x"), Some(Err(BodyError::LostSegment)));
    }

    #[test]
    fn how_a_damaged_response_is_cut_up_changes_nothing((mut bytes, _) in responses(), at: prop::sample::Index, byte: u8, size in 1..50_usize) {
        *at.get_mut(&mut bytes) = byte;
        prop_assert_eq!(read_response(bytes.chunks(size), false), read_response([&bytes[..]], false));
    }
}

#[test]
fn a_body_that_cannot_be_had_says_why_as_soon_as_that_is_known() {
    let endless = "HTTP/1.1 200 OK\r\n\r\nab";
    for (text, then, expected) in [
        ("HTTP/1.1 200 OK\r\nContent-Type: Text/Event-Stream; a=b\r\n\r\n", None, Err(BodyError::Stream)),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1048577\r\n\r\n", None, Err(BodyError::TooLarge)),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n100001\r\n", None, Err(BodyError::TooLarge)),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nx\r\n", None, Err(BodyError::Malformed)),
        (endless, Some(Kind::POD_CLOSED), Ok(b"ab".to_vec())),
        (endless, Some(Kind::RESET), Err(BodyError::CutShort)),
        (endless, Some(Kind::RESPONSE_LOST), Err(BodyError::LostSegment)),
    ] {
        let mut feed = Feed::new(0);
        feed.begin_response(0);
        let ended = feed.add_of_response(Kind::RESPONSE_DATA, 0, text.as_bytes());
        assert_eq!(ended.or_else(|| feed.add_of_response(then?, 0, b"")), Some(expected), "{text}");
    }

    let mut feed = Feed::new(0);
    feed.begin_response(0);
    let ((), exchange) = feed.tracker.evict(feed.now + Duration::from_secs(5)).unwrap();
    assert_eq!((exchange.request, exchange.response), (parse(GET), Some(Err(BodyError::Stream))));
}
