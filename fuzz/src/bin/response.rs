//! Reading and comparing responses: how one is cut up must not change what comes out, and none differs from itself.

#![no_main]

use nodepulse::mirror::{CapturedResponse, ResponseReader, differences};

fn read<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Option<CapturedResponse> {
    let mut reader = ResponseReader::new(false);
    for mut piece in pieces {
        while !piece.is_empty() && !reader.is_complete() {
            reader.read(&mut piece).ok()?;
        }
    }
    reader.close().ok()?;
    reader.take()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, bytes @ ..] = input else { return };
    let whole = read([bytes].into_iter());
    assert_eq!(read(bytes.chunks(usize::from(*size) + 1)), whole);

    // The same bytes as two bodies, in any of the encodings, and as gRPC too.
    let encoding = ["", "", "", "", "gzip", "deflate", "br", "zstd"][usize::from(size % 8)];
    let media_type = if size & 8 == 0 { "application/json" } else { "application/grpc" };
    let head = format!("HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nContent-Encoding: {encoding}\r\n\r\n");
    let mut bodies = bytes.splitn(2, |byte| *byte == 0xfe).filter_map(|body| read([head.as_bytes(), body].into_iter()));
    if let (Some(production), Some(shadow)) = (bodies.next(), bodies.next()) {
        assert_eq!(differences(&production, &production), Some(0));
        differences(&production, &shadow);
    }
});
