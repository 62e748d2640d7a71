//! An answer as HTTP, byte for byte as kube-proxy words it.

use std::fmt::Write;

use nodepulse_common::{
    layout::{self, DATE_LEN, Part, RESPONSE_MAX},
    wire::checksum::Sum,
};

use crate::model::{Answer, Offer};

/// The headers that do not depend on how the response is sent.
pub fn headers(answer: &Answer) -> [(&'static str, String); 3] {
    [
        ("Content-Type", "application/json".into()),
        ("X-Content-Type-Options", "nosniff".into()),
        (Answer::WEIGHT_HEADER, answer.weight.to_string()),
    ]
}

pub fn body(answer: &Answer) -> String {
    let Answer { service, local_endpoints, proxy_healthy, .. } = answer;
    let (namespace, name) = (service.namespace(), service.name());
    format!(
        "{{\n\t\"service\": {{\n\t\t\"namespace\": \"{namespace}\",\n\t\t\"name\": \"{name}\"\n\t}},\n\
         \t\"localEndpoints\": {local_endpoints},\n\t\"serviceProxyHealthy\": {proxy_healthy}\n}}"
    )
}

/// The record that the kernel answers from.
pub fn render(offer: &Offer, revision: u64) -> layout::Answer {
    let Offer { port, answer, memo, .. } = offer;
    let body = body(answer);
    let mut text = format!("HTTP/1.1 {}\r\n", if answer.healthy { "200 OK" } else { "503 Service Unavailable" });
    for (name, value) in headers(answer) {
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

/// The answer in a record.
pub fn parse(record: &layout::Answer) -> Option<Answer> {
    let mut bytes = record.bytes.get(..usize::from(record.whole.len).min(RESPONSE_MAX))?.to_vec();
    bytes.get_mut(usize::from(record.date_at)..)?.get_mut(..DATE_LEN)?.fill(b'-');
    let mut headers = [httparse::EMPTY_HEADER; 8];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(body_at) = response.parse(&bytes).ok()? else { return None };
    let weight = response.headers.iter().find(|header| header.name == Answer::WEIGHT_HEADER)?;
    Answer::parse(response.code?, Some(weight.value), &bytes[body_at..])
}
