//! Reading a gRPC body with no schema: each message becomes an object whose keys are its fields' numbers.
//!
//! The wire does not say whether a field repeats, so each key has a list. Nor does it say whether some bytes are a text
//! or a message. A wrong guess hides no difference, and only shows it at another depth.

use bytes::Buf;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Map, Value};

use super::{decode::decoded, difference::Uncompared};
use crate::tap::{BODY_MAX, BodyError, CapturedResponse, grpc};

const MESSAGES_MAX: usize = 4096;
/// A field takes hundreds of bytes of memory, however few it has in the body.
const FIELDS_MAX: usize = 65536;
/// A message that is deeper than this is compared as bytes.
const DEPTH_MAX: usize = 16;

/// The messages of a response, without their prefixes and their compression.
pub(super) fn messages(response: &CapturedResponse) -> Result<Vec<Vec<u8>>, Uncompared> {
    let mut rest = &response.body[..];
    let (mut messages, mut total_len) = (Vec::new(), 0);
    while !rest.is_empty() {
        let message;
        (message, rest) = grpc::split_message(rest).ok_or(BodyError::Malformed)?;
        let encoding = match &*response.head.encodings {
            _ if !message.is_compressed => "",
            known @ ("gzip" | "deflate" | "zstd") => known,
            _ => return Err(Uncompared::Encoding),
        };
        let message = decoded(message.bytes, encoding)?;
        total_len += message.len();
        if total_len > BODY_MAX || messages.len() == MESSAGES_MAX {
            return Err(BodyError::TooLarge.into());
        }
        messages.push(message.into_owned());
    }
    Ok(messages)
}

/// A list with a value for each message.
pub(super) fn parse(messages: &[Vec<u8>]) -> Result<Value, BodyError> {
    let mut fields_left = FIELDS_MAX;
    messages.iter().map(|message| as_message(message, 0, &mut fields_left)).collect()
}

/// An object, or the bytes if they are no message.
fn as_message(bytes: &[u8], depth: usize, fields_left: &mut usize) -> Result<Value, BodyError> {
    let Some(fields) = fields(bytes).filter(|_| depth < DEPTH_MAX) else {
        return Ok(bytes.escape_ascii().to_string().into());
    };
    *fields_left = fields_left.checked_sub(fields.len()).ok_or(BodyError::TooLarge)?;
    let mut object = Map::new();
    for (number, field) in fields {
        let value = match field {
            Field::Number(number) => number.into(),
            Field::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) if is_text(text) => text.into(),
                _ => as_message(bytes, depth + 1, fields_left)?,
            },
        };
        if let Value::Array(values) = object.entry(number.to_string()).or_insert(Value::Array(Vec::new())) {
            values.push(value);
        }
    }
    object.sort_keys();
    Ok(object.into())
}

/// A message whose first field is a long string is printable too. A short text often parses as numbers, but hardly so.
fn is_text(text: &str) -> bool {
    let starts_with_bytes = |fields: Vec<_>| matches!(fields[..], [(_, Field::Bytes(_)), ..]);
    !text.contains(char::is_control) && !fields(text.as_bytes()).is_some_and(starts_with_bytes)
}

enum Field<'a> {
    /// The bits of an integer or of a float.
    Number(u64),
    Bytes(&'a [u8]),
}

/// `None` unless all of the bytes are fields.
fn fields(mut bytes: &[u8]) -> Option<Vec<(u32, Field<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let field = match wire_type {
            WireType::Varint => Field::Number(decode_varint(&mut bytes).ok()?),
            WireType::SixtyFourBit => Field::Number(bytes.try_get_u64_le().ok()?),
            WireType::ThirtyTwoBit => Field::Number(bytes.try_get_u32_le().ok()?.into()),
            WireType::LengthDelimited => {
                let len = decode_varint(&mut bytes).ok()?.try_into().ok()?;
                Field::Bytes(bytes.split_off(..len)?)
            }
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        fields.push((number, field));
    }
    Some(fields)
}
