//! The record that the responder answers a health port from: a whole HTTP response, with a gap for the date.

use std::{
    fmt::{Display, Write},
    time::SystemTime,
};

use nodepulse_common::{
    layout::{self, DATE_LEN, Part, RESPONSE_MAX},
    wire::{checksum::Sum, request::NodePath},
};

use crate::{
    model::{Answer, Memo, NodeOffer, Offer, Port},
    verdict::response,
};

/// The record for an answer.
pub fn encode(offer: &Offer, revision: u64) -> layout::Answer {
    let Offer { port, answer, memo, .. } = offer;
    let record = render(answer.status(), &response::headers(answer), &response::body(answer));
    layout::Answer { revision, port: *port, memo: *memo, ..record }
}

/// The record for one path of the node-level port. It has no weight, so [`decode`] takes it for no Service's.
pub(super) fn encode_node_path(offer: &NodeOffer, path: NodePath, port: Port, revision: u64) -> layout::Answer {
    let body = response::node_body(&offer.answer, path, SystemTime::now());
    let record = render(offer.answer.status(path), &response::JSON_HEADERS, &body);
    layout::Answer { revision, port, memo: Memo { drained: offer.is_drained.into(), ..record.memo }, ..record }
}

/// A record with a response, and nothing else.
fn render(status: u16, headers: &[(&str, impl Display)], body: &str) -> layout::Answer {
    let mut text = format!("HTTP/1.1 {}\r\n", if status == 200 { "200 OK" } else { "503 Service Unavailable" });
    for (name, value) in headers {
        let _ = write!(text, "{name}: {value}\r\n");
    }
    text += "Date: ";
    let date_at = text.len();
    let _ = write!(text, "{}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", "\0".repeat(DATE_LEN), body.len());

    let part = |text: &str| Part { len: text.len() as u16, sum: Sum::of(text.as_bytes()).fold() };
    let mut record: layout::Answer = bytemuck::Zeroable::zeroed();
    record.head = part(&text);
    text += body;
    record.whole = part(&text);
    // A key's length is bounded, and tests show that the longest responses fit.
    record.bytes[..text.len()].copy_from_slice(text.as_bytes());
    layout::Answer { date_at: date_at as u16, status, ..record }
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
    use crate::model::{Family, Key, NodeAnswer};

    #[test]
    fn the_longest_response_fits_and_reads_back() {
        let service = Key::new(&"n".repeat(63), &"s".repeat(63)).unwrap();
        let answer = Answer { service, healthy: false, local_endpoints: u32::MAX, weight: 1000, proxy_healthy: false };
        let memo = Memo { endpoint_weight: 1000, assumed: 0, drained: 0 };
        let offer = Offer { port: Family::V6.port(1), answer: answer.clone(), ingress: Vec::new(), memo };
        assert_eq!(decode(&encode(&offer, 0)), Some(answer));
    }

    #[test]
    fn the_longest_node_level_response_fits_and_is_no_services_answer() {
        let answer = NodeAnswer { healthy: false, eligible: false, families: Family::ALL.into(), updated_at: None };
        let offer = NodeOffer { number: 10256, answer, addresses: Vec::new(), is_drained: true };
        let record = encode_node_path(&offer, NodePath::Healthz, Family::V4.port(10256), 0);
        assert_eq!((record.status, record.memo.drained, decode(&record)), (503, 1, None));
    }
}
