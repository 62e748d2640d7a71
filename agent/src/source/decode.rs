//! Lists and watch events from response bodies, with one object at a time in memory.

use std::{
    fmt,
    io::{self, BufReader, Read},
    sync::Arc,
};

use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::StatusCode;
use kube::client::Body;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use tokio::{sync::mpsc, task, time::timeout};

use super::{
    fields::Fields,
    request::{Failure, PATIENCE},
};

/// Far more than the API server lets any object have.
const MAX_EVENT: usize = 32 << 20;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListMetadata {
    pub resource_version: String,
    /// Leads to the next page.
    #[serde(rename = "continue")]
    pub token: Option<String>,
}

/// Reads one page of a list, and keeps what `convert` makes of each item.
///
/// The API server's cache sends a whole cluster as one page. So the page is parsed as it arrives, and on another
/// thread, where it delays no watch.
pub(super) async fn page<T: Send + 'static>(
    mut body: Body,
    fields: Arc<Fields>,
    convert: impl Fn(&Value) -> Option<T> + Send + 'static,
) -> Result<(ListMetadata, Vec<T>), Failure> {
    let (chunks, received) = mpsc::channel(8);
    let parser = task::spawn_blocking(move || {
        let (mut items, reader) = (Vec::new(), BufReader::new(Chunks { received, current: Bytes::new() }));
        let visitor = Page(Items { fields: &fields, add: &mut |item| items.extend(convert(&item)) });
        let metadata = serde_json::Deserializer::from_reader(reader).deserialize_map(visitor);
        metadata.map(|metadata| (metadata, items))
    });
    let stalled = |_| Failure::new("a list has stalled");
    while let Some(chunk) = timeout(PATIENCE, next_chunk(&mut body)).await.map_err(stalled)?? {
        if chunks.send(chunk).await.is_err() {
            break;
        }
    }
    drop(chunks);
    parser.await.map_err(Failure::caused_by)?.map_err(Failure::caused_by)
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Failure> {
    let frame = body.frame().await.transpose().map_err(Failure::caused_by)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// A body, for a thread that may block.
struct Chunks {
    received: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.received.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        (&mut self.current).reader().read(buffer)
    }
}

struct Page<'a>(Items<'a>);

impl<'de> Visitor<'de> for Page<'_> {
    type Value = ListMetadata;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of Kubernetes objects")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<ListMetadata, A::Error> {
        let mut metadata = None;
        while let Some(name) = map.next_key::<String>()? {
            match name.as_str() {
                "metadata" => metadata = Some(map.next_value()?),
                "items" => map.next_value_seed(&mut self.0)?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        metadata.ok_or_else(|| Error::missing_field("metadata"))
    }
}

struct Items<'a> {
    fields: &'a Fields,
    add: &'a mut dyn FnMut(Value),
}

impl<'de> DeserializeSeed<'de> for &mut Items<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list's items")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element_seed(self.fields.filter())? {
            (self.add)(item);
        }
        Ok(())
    }

    /// Go writes an empty list as `null`.
    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum EventType {
    Added,
    Modified,
    Deleted,
    /// No change, but a newer version to resume from.
    Bookmark,
}

pub(super) struct Event {
    pub kind: EventType,
    pub object: Value,
}

/// The events of a watch, one to a line.
pub(super) struct Events {
    body: Body,
    fields: Fields,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line's end.
    searched: usize,
}

impl Events {
    pub fn new(body: Body, fields: Fields) -> Self {
        let fields = fields.and(&["code", "details", "message"]).within("object").and(&["type"]);
        Self { body, fields, buffer: BytesMut::new(), searched: 0 }
    }

    /// `None` once the API server has ended the watch in good order. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>, Failure> {
        // A backlog must not keep the thread from other tasks.
        task::coop::consume_budget().await;
        loop {
            if let Some(end) = self.buffer[self.searched..].iter().position(|byte| *byte == b'\n') {
                let line = self.buffer.split_to(std::mem::take(&mut self.searched) + end + 1);
                return self.parse(&line).map(Some);
            }
            self.searched = self.buffer.len();
            match next_chunk(&mut self.body).await? {
                Some(_) if self.buffer.len() > MAX_EVENT => return Err(Failure::new("an event is too large")),
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(Failure::new("the watch has ended within an event")),
            }
        }
    }

    fn parse(&self, line: &[u8]) -> Result<Event, Failure> {
        let event = self.fields.filter().deserialize(&mut serde_json::Deserializer::from_slice(line));
        let mut event = event.map_err(Failure::caused_by)?;
        let object = event.get_mut("object").map(Value::take).unwrap_or_default();
        if event["type"] == "ERROR" {
            let code = u16::deserialize(&object["code"]).ok().and_then(|code| StatusCode::from_u16(code).ok());
            return Err(Failure::refusal(code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), &object));
        }
        Ok(Event { kind: EventType::deserialize(&event["type"]).map_err(Failure::caused_by)?, object })
    }
}
