//! The events of a watch, parsed from a response's body with one at a time in memory.

use bytes::BytesMut;
use hyper::StatusCode;
use kube::client::Body;
use serde::{Deserialize, de::DeserializeSeed};
use serde_json::Value;
use tokio::task;

use super::{
    field_filter::FieldTree,
    request::{ApiError, next_chunk},
};

/// Far more bytes than the API server lets any object have.
const MAX_EVENT: usize = 32 << 20;
/// The fields that are read of the `Status` object in an `ERROR` event.
const STATUS_FIELDS: &[&str] = &["code", "details", "message"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum EventType {
    Added,
    Modified,
    Deleted,
    /// No change, but a newer version to resume from.
    Bookmark,
}

#[derive(Debug)]
pub(super) struct WatchEvent {
    pub kind: EventType,
    pub object: Value,
}

/// The events of a watch, one to a line.
pub(super) struct EventStream {
    body: Body,
    fields: FieldTree,
    buffer: BytesMut,
    /// How many bytes at the start of the buffer are known to hold no newline.
    searched: usize,
}

impl EventStream {
    /// Keeps only `object_fields` of each event's object.
    pub fn new(body: Body, object_fields: FieldTree) -> Self {
        let fields = object_fields.with_paths(STATUS_FIELDS).nested_in("object").with_paths(&["type"]);
        Self { body, fields, buffer: BytesMut::new(), searched: 0 }
    }

    /// The next event, or `None` once the API server has ended the watch in good order. This is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<WatchEvent>, ApiError> {
        // A backlog must not keep the thread from other tasks.
        task::coop::consume_budget().await;
        loop {
            if let Some(offset) = self.buffer[self.searched..].iter().position(|byte| *byte == b'\n') {
                let line = self.buffer.split_to(self.searched + offset + 1);
                self.searched = 0;
                return self.parse(&line).map(Some);
            }
            self.searched = self.buffer.len();
            let Some(chunk) = next_chunk(&mut self.body).await? else {
                if self.buffer.is_empty() {
                    return Ok(None);
                }
                return Err(ApiError::new("the watch has ended within an event"));
            };
            if self.buffer.len() > MAX_EVENT {
                return Err(ApiError::new("an event is too large"));
            }
            self.buffer.extend_from_slice(&chunk);
        }
    }

    fn parse(&self, line: &[u8]) -> Result<WatchEvent, ApiError> {
        let event = self.fields.filter().deserialize(&mut serde_json::Deserializer::from_slice(line));
        let mut event = event.map_err(ApiError::caused_by)?;
        let object = event.get_mut("object").map(Value::take).unwrap_or_default();
        if event["type"] == "ERROR" {
            let code = u16::deserialize(&object["code"]).ok().and_then(|code| StatusCode::from_u16(code).ok());
            return Err(ApiError::from_status(code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), &object));
        }
        Ok(WatchEvent { kind: EventType::deserialize(&event["type"]).map_err(ApiError::caused_by)?, object })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stream(body: &str) -> EventStream {
        EventStream::new(Body::from(body.as_bytes().to_vec()), FieldTree::default().with_paths(&["spec"]))
    }

    #[tokio::test]
    async fn each_line_is_an_event_with_only_the_chosen_fields() {
        let added = json!({ "type": "ADDED", "object": { "spec": 1, "status": 2 } });
        let mut events = stream(&format!("{added}\n{}\n", json!({ "type": "BOOKMARK" })));
        let first = events.next().await.unwrap().unwrap();
        assert_eq!((first.kind, first.object), (EventType::Added, json!({ "spec": 1 })));
        assert_eq!(events.next().await.unwrap().unwrap().kind, EventType::Bookmark);
        assert!(events.next().await.unwrap().is_none());
    }

    #[tokio::test]
    async fn an_error_event_and_a_cut_line_are_errors() {
        let expired = json!({ "type": "ERROR", "object": { "code": 410, "message": "too old" } });
        let error = stream(&format!("{expired}\n")).next().await.unwrap_err();
        assert_eq!((error.code, error.cause.as_str()), (Some(StatusCode::GONE), "too old"));
        assert_eq!(stream("{").next().await.unwrap_err().cause, "the watch has ended within an event");
    }
}
