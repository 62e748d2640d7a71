//! Undoing a body's content encodings, within the limit on its size.

use std::{borrow::Cow, io::Read};

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::StreamingDecoder;

use super::difference::Uncompared;
use crate::tap::{BODY_MAX, BodyError};

/// Each may expand to the limit, so their number is bounded too.
const ENCODINGS_MAX: usize = 2;
/// What RFC 9659 lets a server ask of a decoder's memory.
const ZSTD_WINDOW_MAX: u64 = 8 << 20;

/// `encodings` has names in lower case, with commas.
pub(super) fn decoded<'a>(encoded: &'a [u8], encodings: &str) -> Result<Cow<'a, [u8]>, Uncompared> {
    let mut body = Cow::from(encoded);
    let encodings = encodings.rsplit(',').map(str::trim).filter(|name| !matches!(*name, "" | "identity"));
    // The response to a `HEAD` names the encoding of a body that it does not have.
    for (nth, encoding) in encodings.enumerate().filter(|_| !encoded.is_empty()) {
        let mut bytes = &body[..];
        let mut plain = Vec::new();
        match encoding {
            _ if nth == ENCODINGS_MAX => return Err(Uncompared::Encoding),
            "gzip" | "x-gzip" => expand(MultiGzDecoder::new(bytes), &mut plain)?,
            // Some servers leave out zlib's header, whose first byte names the method 8.
            "deflate" if bytes.first().is_some_and(|byte| byte & 15 == 8) => {
                expand(ZlibDecoder::new(bytes), &mut plain)?;
            }
            "deflate" => expand(DeflateDecoder::new(bytes), &mut plain)?,
            "br" if bytes.first().is_some_and(|byte| byte & 0x7f == BROTLI_LARGE_WINDOW) => {
                return Err(BodyError::Malformed.into());
            }
            "br" => expand(brotli_decompressor::Decompressor::new(bytes, 4096), &mut plain)?,
            "zstd" => {
                while !bytes.is_empty() {
                    let frame = StreamingDecoder::new_with_max_window_size(&mut bytes, ZSTD_WINDOW_MAX);
                    expand(frame.or(Err(BodyError::Malformed))?, &mut plain)?;
                }
            }
            _ => return Err(Uncompared::Encoding),
        }
        body = plain.into();
    }
    Ok(body)
}

/// The first bits of a stream whose window may be 1 GiB. That is no part of HTTP's brotli.
const BROTLI_LARGE_WINDOW: u8 = 0x11;

fn expand(decoder: impl Read, plain: &mut Vec<u8>) -> Result<(), BodyError> {
    let room = BODY_MAX - plain.len();
    let len = decoder.take(room as u64 + 1).read_to_end(plain).or(Err(BodyError::Malformed))?;
    if len > room { Err(BodyError::TooLarge) } else { Ok(()) }
}
