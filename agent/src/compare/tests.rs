//! Tables for bodies and paths, and the bounds on what is counted.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use flate2::{Compression, write::GzEncoder};
use nodepulse_diff::{Kind, ShadowReport, Tally, Verdict};
use serde_json::json;

use super::{difference::Uncompared, template::Templates, window::Window, *};
use crate::{
    model::{Comparison, FieldPattern},
    tap::{
        BODY_MAX, BodyError, CapturedResponse, Exchange, ResponseStatus,
        tests::{exchange_of, read_response},
    },
};

fn options(ignored: &str) -> Comparison {
    let ignored = ignored.split_whitespace().map(|text| FieldPattern::parse(text).unwrap()).collect();
    Comparison { reads_bodies: true, control: None, ignored, keeps_examples: true }
}

fn response(headers: &str, body: impl AsRef<[u8]>) -> CapturedResponse {
    read_response([format!("HTTP/1.1 200 OK\r\n{headers}\r\n").as_bytes(), body.as_ref()], false).unwrap()
}

fn differences(production: &str, shadow: &str, ignored: &str) -> Vec<String> {
    let found = body::compare(&response("", production), &response("", shadow), &options(ignored)).unwrap();
    found.iter().map(|difference| format!("{} {}", difference.kind.words(), difference.subject)).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn json_is_compared_by_value_and_each_difference_is_named_once() {
    for (production, shadow, expected) in [
        (r#"{"a":1,"b":[1e2,"é",-0.0]}"#, "\u{feff}{ \"b\": [100, \"\\u00e9\", 0],\r\n \"a\": 1.0 }", &[][..]),
        (r#"{"id":9007199254740993}"#, r#"{"id":9007199254740992}"#, &["value $.id"]),
        (r#"{"a":"1"}"#, r#"{"a":1}"#, &["value $.a"]),
        (r#"{"a":{"b":1,"c":2}}"#, r#"{"a":null}"#, &["value $.a"]),
        (r#"{"a":{"b":1},"c":1}"#, r#"{"c":1,"d":[1]}"#, &["missing $.a", "extra $.d"]),
        (r#"[{"n":1},{"n":2}]"#, r#"[{"n":1}]"#, &["missing $[]"]),
        (r#"[{"n":1,"t":[1]},{"n":2,"t":[2]}]"#, r#"[{"n":2,"t":[2]},{"n":1,"t":[1]}]"#, &["order $[]"]),
        (r#"[{"n":1,"p":1},{"n":2,"p":2}]"#, r#"[{"n":2,"p":200},{"n":1,"p":1}]"#, &["value $[].p", "order $[]"]),
        ("[[1],[2,3]]", "[[1,2],[3]]", &["order $[]"]),
        (r#"{"1001":1,"1002":2}"#, r#"{"1001":2,"1002":1}"#, &["value $.*"]),
        (r#"{"t":1,"t.z":1}"#, r#"{"t":2,"t.z":2}"#, &["value $.t", "value $.t%2Ez"]),
        ("{}", "{", &["body "]),
        ("one", "two", &["body "]),
    ] {
        assert_eq!(differences(production, shadow, ""), expected, "{production}");
    }
}

#[test]
fn what_is_too_deep_or_too_wide_for_paths_is_still_compared() {
    let deep = |leaf| format!("{}{leaf}{}", "[".repeat(100), "]".repeat(100));
    assert_eq!(differences(&deep(1), &deep(2), ""), [format!("value ${}", "[]".repeat(16))]);
    let wide = |leaf| json!(serde_json::Map::from_iter((0..5000).map(|n| (word(n), json!(leaf))))).to_string();
    assert_eq!(differences(&wide(1), &wide(2), ""), ["value $"]);
    let noisy = |leaf| json!(serde_json::Map::from_iter((0..100).map(|n| (word(n), json!(leaf))))).to_string();
    assert_eq!(differences(&noisy(1), &noisy(2), "").len(), 100);
    let objects = response("", json!(vec![json!({}); 40_000]).to_string());
    assert_eq!(body::compare(&objects, &response("", "[]"), &options("")), Err(BodyError::TooLarge.into()));
}

#[test]
fn an_ignored_path_covers_what_is_below_it_and_nothing_beside_it() {
    let (production, shadow) =
        (r#"{"m":{"t":1},"mm":1,"l":[{"i":1},{"i":2}]}"#, r#"{"m":{"t":2},"mm":2,"l":[{"i":2},{"i":1}]}"#);
    for (ignored, expected) in [
        ("m", &["value $.mm", "order $.l[]"][..]),
        ("$.*.t mm", &["order $.l[]"]),
        ("l[*]:order m:order mm", &["value $.m.t"]),
        ("$", &[]),
    ] {
        assert_eq!(differences(production, shadow, ignored), expected, "{ignored}");
    }
    assert_eq!(["a b", "a[0]", "a..b", "a["].map(FieldPattern::parse), [None, None, None, None]);
}

#[test]
fn an_encoding_is_undone_within_the_limit() {
    let compare = |encoding: &str, body: Vec<u8>| {
        let shadow = response(&format!("Content-Encoding: {encoding}\r\n"), body);
        body::compare(&response("", "{}"), &shadow, &options("")).map(|found| found.len())
    };
    assert_eq!(compare("GZIP, identity", gzip(b"{ }")), Ok(0));
    assert_eq!(compare("gzip,gzip", gzip(&gzip(b"{}"))), Ok(0));
    assert_eq!(compare("gzip", gzip(&vec![0; BODY_MAX])), Ok(1));
    assert_eq!(compare("gzip", gzip(&vec![0; BODY_MAX + 1])), Err(BodyError::TooLarge.into()));
    assert_eq!(compare("compress", b"{}".into()), Err(Uncompared::Encoding));
    for encoding in ["gzip", "deflate", "br", "zstd"] {
        assert_eq!(compare(encoding, b"\x11 broken".into()), Ok(1), "{encoding}");
    }
}

#[test]
fn paths_become_templates() {
    let mut templates = Templates::default();
    for (path, expected) in [
        ("/", "GET /"),
        ("/v1/orders/17/", "GET /v1/orders/{n}/"),
        ("/u/3f2b8c1e-9d4a-4b6f-8e2a-1c5d7e9f0a3b/sha256", "GET /u/{id}/sha256"),
        ("/u/ann%40example.com", "GET /u/{id}"),
        ("/a/b/c/d/e/f/g/h/i/j", "GET /a/b/c/d/e/f/g/h/…"),
    ] {
        assert_eq!(templates.route("GET", path), expected);
    }
    let products: Vec<_> = (0..40).map(|n| templates.route("BREW", &format!("/products/{}", word(n)))).collect();
    assert_eq!([&products[0], &products[39]], ["OTHER /products/a", "OTHER /products/{name}"]);
}

/// A word of letters alone, which is another for each number.
fn word(number: u32) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect()
}

fn side(exchange: &Exchange, status: u16, body: &str) -> Side {
    let answer = Answer {
        status: ResponseStatus::Http(status),
        latency: Duration::ZERO,
        response: Some(Ok(response("", body))),
    };
    Side::new(exchange, Reply::Answered(answer), &options(""))
}

fn record(window: &mut Window, exchange: &Exchange, shadow: Side, control: Option<Side>, now: Instant) {
    let request = exchange.request.as_ref().unwrap();
    let stripped = &[hyper::header::COOKIE];
    window.record(&Pair { id: "1", exchange, request, stripped, keeps_examples: true, shadow, control }, now);
}

fn answered_with(body: &str) -> Exchange {
    exchange_of("GET / HTTP/1.1\r\nCookie: secret\r\nAccept: all\r\n\r\n", response("", body))
}

#[test]
fn the_counts_stop_growing_however_many_paths_and_keys_there_are() {
    let (mut window, now) = (Window::default(), Instant::now());
    let mut exchange = answered_with("{}");
    let mut sizes = Vec::new();
    for number in 0..1_000_000 {
        let word = word(number);
        exchange.request.as_mut().unwrap().target = format!("/{}/{word}", &word[word.len() - 1..]);
        let differences = Ok(vec![difference::Difference::new(Kind::Extra, format!("$.{word}"))]);
        record(
            &mut window,
            &exchange,
            Side { status: Some(ResponseStatus::Http(200)), latency: None, differences },
            None,
            now,
        );
        if number == 9_999 || number == 999_999 {
            sizes.push(serde_json::to_vec(&window.tally(now)).unwrap().len());
        }
    }
    assert!(sizes[1] < sizes[0] * 101 / 100 && sizes[1] < 100_000, "{sizes:?}");
    assert_eq!(ShadowReport::new(window.tally(now)).pairs, 1_000_000);
}

#[test]
fn a_pair_leaves_the_window_after_half_an_hour() {
    let (mut window, start) = (Window::default(), Instant::now());
    let (exchange, minutes) = (answered_with("1"), |count: u64| start + Duration::from_secs(60 * count));
    for (at, body) in [(0, "2"), (10, "1")] {
        (0..100).for_each(|_| record(&mut window, &exchange, side(&exchange, 200, body), None, minutes(at)));
    }
    let verdicts = [29, 30, 40].map(|at| ShadowReport::new(window.tally(minutes(at))).verdict);
    assert_eq!(verdicts, [Verdict::Differs, Verdict::Same, Verdict::Unknown]);
}

#[test]
fn a_shadow_differs_by_its_silence_only_if_it_had_a_copy_and_twice_productions_time() {
    let mut exchange = answered_with("{}");
    exchange.times.response_began = Some(exchange.times.request_ended + Duration::from_secs(4));
    let kinds = |reply| {
        let differences = Side::new(&exchange, reply, &options("")).differences;
        differences.map(|found| Vec::from_iter(found.iter().map(|difference| difference.kind)))
    };
    assert_eq!(kinds(Reply::Silent(Duration::from_secs(8))), Ok(vec![Kind::NoAnswer]));
    assert_eq!(kinds(Reply::Silent(Duration::from_secs(7))), Err(Uncompared::ProductionSlow));
    assert_eq!(kinds(Reply::NotSent), Err(Uncompared::NotSent));
}

#[test]
fn a_control_that_proves_nothing_makes_no_shadow_the_same() {
    let exchange = answered_with("1");
    let silent = || Side::new(&exchange, Reply::Silent(Duration::from_secs(10)), &options(""));
    let refused = || side(&exchange, 401, "");
    for (both, reason) in [(&silent as &dyn Fn() -> Side, "control_failed"), (&refused, "credentials")] {
        let (mut window, now) = (Window::default(), Instant::now());
        (0..200).for_each(|_| record(&mut window, &exchange, both(), Some(both()), now));
        let report = ShadowReport::new(Tally { control: Some("control".into()), ..window.tally(now) });
        assert_eq!((report.verdict, report.uncompared[reason]), (Verdict::Unknown, 200));
    }
}

#[test]
fn an_example_has_both_values_and_no_stripped_header() {
    let (mut window, now, exchange) = (Window::default(), Instant::now(), answered_with(r#"{"a":[1,2]}"#));
    record(&mut window, &exchange, side(&exchange, 200, r#"{"a":[2,100]}"#), None, now);
    let example = ShadowReport::new(window.tally(now)).findings.remove(0).counts.example.unwrap();
    assert_eq!(
        (&*example.production, &*example.shadow, &example.headers[..]),
        ("1", "100", &["Accept: all".into()][..])
    );
}

/// A gRPC response. Messages that start as gzip does are flagged as compressed.
fn grpc_response(messages: &[&[u8]]) -> CapturedResponse {
    let prefixed = |message: &&[u8]| {
        [&[message.starts_with(b"\x1f").into()][..], &(message.len() as u32).to_be_bytes(), message].concat()
    };
    response(
        "Content-Type: application/grpc\r\nContent-Encoding: gzip\r\n",
        messages.iter().flat_map(prefixed).collect::<Vec<_>>(),
    )
}

#[test]
fn protobuf_is_compared_by_field_number() {
    const ORDER: &[u8] = b"\x08\x01\x12\x02id\x1a\x02\x08\x05\x1a\x02\x08\x06";
    let zipped = gzip(ORDER);
    type Messages<'a> = &'a [&'a [u8]];
    let cases: [(Messages, &str, &[&str]); 9] = [
        (&[b"\x12\x02id\x1a\x02\x08\x05\x08\x01\x1a\x02\x08\x06"], "", &[]),
        (&[&zipped], "", &[]),
        (&[b"\x08\x02\x12\x02ID\x1a\x02\x08\x05\x1a\x02\x08\x06"], "", &["value $.1", "value $.2"]),
        (&[b"\x08\x02\x12\x02ID\x1a\x02\x08\x05\x1a\x02\x08\x07"], "1 2", &["value $.3.1"]),
        (&[b"\x08\x01\x12\x02id\x1a\x02\x08\x06\x1a\x02\x08\x05"], "", &["order $.3.1"]),
        (&[b"\x08\x01\x12\x02id\x1a\x02\x08\x05\x85\x7d\0\0\0\0"], "", &["missing $.3", "extra $.2000"]),
        (&[ORDER, ORDER], "", &["extra $"]),
        (&[b"no message"], "", &["value $"]),
        (&[b"\x1fno gzip"], "", &["body cannot be decoded"]),
    ];
    for (shadow, ignored, expected) in cases {
        let found = body::compare(&grpc_response(&[ORDER]), &grpc_response(shadow), &options(ignored)).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|own| format!("{} {}", own.kind.words(), own.subject))), expected);
    }

    let bomb = gzip(&vec![0; BODY_MAX / 2 + 1]);
    for shadow in [vec![&bomb[..]; 2], vec![ORDER; 4097], vec![&b"\x08\x01".repeat(65537)]] {
        let found = body::compare(&grpc_response(&[ORDER]), &grpc_response(&shadow), &options(""));
        assert_eq!(found, Err(BodyError::TooLarge.into()));
    }
}

#[test]
fn a_message_that_could_be_a_text_has_fields_and_a_message_has_one_encoding() {
    let with_id = |id: &str| grpc_response(&[format!("\x12\x26\x22\x24{id:36}").as_bytes()]);
    assert_eq!(body::compare(&with_id("one"), &with_id("two"), &options("2.4")), Ok(vec![]));

    let mut nested = grpc_response(&[&gzip(&gzip(b""))]);
    nested.head.encodings = "gzip,gzip".into();
    assert_eq!(body::compare(&with_id("one"), &nested, &options("")), Err(Uncompared::Encoding));
}

#[test]
fn a_call_with_several_messages_is_not_timed_since_the_shadow_gets_them_all_at_once() {
    let mut exchange = exchange_of("POST / HTTP/1.1\r\ncontent-type: application/grpc\r\n\r\n", response("", ""));
    for (messages, is_timed) in [(1, true), (2, false)] {
        let request = exchange.request.as_mut().unwrap();
        (request.version, request.body) = (2, b"\0\0\0\0\x02\x08\x01".repeat(messages).into());
        assert_eq!(side(&exchange, 200, "").latency.is_some(), is_timed);
    }
}
