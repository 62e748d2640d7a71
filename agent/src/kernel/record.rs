//! The record that the responder answers a health port from: a whole HTTP response, with a gap for the date.

use std::fmt::Write;

use nodepulse_common::{
    layout::{self, DATE_LEN, Part, RESPONSE_MAX},
    wire::checksum::Sum,
};

use crate::{
    model::{Answer, Offer},
    verdict::response,
};

/// The record for an answer.
pub fn encode(offer: &Offer, revision: u64) -> layout::Answer {
    let Offer { port, answer, memo, .. } = offer;
    let body = response::body(answer);
    let mut text = format!("HTTP/1.1 {}\r\n", if answer.healthy { "200 OK" } else { "503 Service Unavailable" });
    for (name, value) in response::headers(answer) {
        let _ = write!(text, "{name}: {value}\r\n");
    }
    text += "Date: ";
    let date_at = text.len();
    let _ = write!(text, "{}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", "\0".repeat(DATE_LEN), body.len());

    let part = |text: &str| Part { len: text.len() as u16, sum: Sum::of(text.as_bytes()).fold() };
    let mut record: layout::Answer = bytemuck::Zeroable::zeroed();
    record.head = part(&text);
    text += &body;
    record.whole = part(&text);
    // A key's length is bounded, and a test shows that the longest response fits.
    record.bytes[..text.len()].copy_from_slice(text.as_bytes());
    layout::Answer { revision, port: *port, date_at: date_at as u16, status: answer.status(), memo: *memo, ..record }
}

/// The answer in a record. `None` if the record holds no response that [`encode`] could have written.
pub fn decode(record: &layout::Answer) -> Option<Answer> {
    let mut bytes = record.bytes.get(..usize::from(record.whole.len).min(RESPONSE_MAX))?.to_vec();
    // The gap for the date holds zeros, which no header may.
    bytes.get_mut(usize::from(record.date_at)..)?.get_mut(..DATE_LEN)?.fill(b'-');
    let mut headers = [httparse::EMPTY_HEADER; 8];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(body_at) = response.parse(&bytes).ok()? else { return None };
    let weight = response.headers.iter().find(|header| header.name == Answer::WEIGHT_HEADER)?;
    Answer::parse(response.code?, Some(weight.value), &bytes[body_at..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Family, Key, Memo};

    #[test]
    fn the_longest_response_fits_and_reads_back() {
        let service = Key::new(&"n".repeat(63), &"s".repeat(63)).unwrap();
        let answer = Answer { service, healthy: false, local_endpoints: u32::MAX, weight: 1000, proxy_healthy: false };
        let memo = Memo { endpoint_weight: 1000, assumed: 0, drained: 0 };
        let offer = Offer { port: Family::V6.port(1), answer: answer.clone(), ingress: Vec::new(), memo };
        assert_eq!(decode(&encode(&offer, 0)), Some(answer));
    }
}
