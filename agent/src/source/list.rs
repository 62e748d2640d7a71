//! A page of a list, parsed from a response's body with one unconverted object at a time in memory.

use std::{
    fmt,
    io::{self, BufReader, Read},
};

use bytes::{Buf, Bytes};
use kube::client::Body;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use tokio::{sync::mpsc, task, time::timeout};

use super::{
    field_filter::FieldTree,
    request::{ApiError, RESPONSE_TIMEOUT, next_chunk},
};

pub(super) struct Page<T> {
    pub metadata: ListMetadata,
    pub items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListMetadata {
    pub resource_version: String,
    /// Leads to the next page.
    #[serde(rename = "continue")]
    pub continue_token: Option<String>,
}

/// Reads one page of a list, and keeps what `convert` makes of each item.
///
/// The API server's cache sends a whole cluster as one page. So the page is parsed as it arrives, and on another
/// thread, where it delays no watch.
pub(super) async fn read_page<T: Send + 'static>(
    mut body: Body,
    fields: FieldTree,
    convert: impl Fn(&Value) -> Option<T> + Send + 'static,
) -> Result<Page<T>, ApiError> {
    let (chunks, received) = mpsc::channel(8);
    let parser = task::spawn_blocking(move || {
        let reader = BufReader::new(BlockingBody { received, current: Bytes::new() });
        let mut items = Vec::new();
        let mut on_item = |item| items.extend(convert(&item));
        let visitor = PageVisitor { items: ItemsVisitor { fields: &fields, on_item: &mut on_item } };
        let metadata = serde_json::Deserializer::from_reader(reader).deserialize_map(visitor);
        metadata.map(|metadata| Page { metadata, items })
    });
    loop {
        let chunk = timeout(RESPONSE_TIMEOUT, next_chunk(&mut body)).await;
        let chunk = chunk.map_err(|_| ApiError::new("a list has stalled"))?;
        let Some(chunk) = chunk? else { break };
        let parser_has_ended = chunks.send(chunk).await.is_err();
        if parser_has_ended {
            break;
        }
    }
    drop(chunks);
    let parsed = parser.await.map_err(ApiError::caused_by)?;
    parsed.map_err(ApiError::caused_by)
}

/// The chunks of a body, as a reader for a thread that may block.
struct BlockingBody {
    received: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for BlockingBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.received.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        (&mut self.current).reader().read(buffer)
    }
}

/// Reads a list object: hands its items on, and gives its metadata.
struct PageVisitor<'a> {
    items: ItemsVisitor<'a>,
}

impl<'de> Visitor<'de> for PageVisitor<'_> {
    type Value = ListMetadata;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of Kubernetes objects")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<ListMetadata, A::Error> {
        let mut metadata = None;
        while let Some(name) = map.next_key::<String>()? {
            match name.as_str() {
                "metadata" => metadata = Some(map.next_value()?),
                "items" => map.next_value_seed(&mut self.items)?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        metadata.ok_or_else(|| Error::missing_field("metadata"))
    }
}

/// Reads a list's `items`, and calls `on_item` with the chosen `fields` of each.
struct ItemsVisitor<'a> {
    fields: &'a FieldTree,
    on_item: &'a mut dyn FnMut(Value),
}

impl<'de> DeserializeSeed<'de> for &mut ItemsVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut ItemsVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list's items")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element_seed(self.fields.filter())? {
            (self.on_item)(item);
        }
        Ok(())
    }

    /// Go writes an empty list as `null`.
    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
