//! The objects in documents, through the same conversions as the API server's.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::syntax::{self, Fault};
use crate::model::{Change, Invalid, Key, Node, Service, Slice, quoted};

pub struct Objects<'a> {
    node_name: &'a str,
    /// A folder may hold YAML that is not Kubernetes', such as a chart's values.
    tolerates_strangers: bool,
    services: BTreeMap<Key, Service>,
    slices: BTreeMap<Key, Slice>,
    node: Node,
    warnings: Vec<String>,
}

impl<'a> Objects<'a> {
    pub fn new(node_name: &'a str, tolerates_strangers: bool) -> Self {
        let (services, slices) = Default::default();
        Self { node_name, tolerates_strangers, services, slices, node: Node::default(), warnings: Vec::new() }
    }

    pub fn add_file(&mut self, text: &str) -> Result<(), Fault> {
        for mut document in syntax::documents(text)? {
            let added = self.add(document.take(), None);
            added.map_err(|invalid| Fault { line: document.line(&invalid.field), cause: describe(&invalid) })?;
        }
        Ok(())
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    pub fn into_changes(self) -> Vec<Change> {
        vec![
            Change::Services(self.services.into_values().collect()),
            Change::Slices(self.slices.into_values().collect()),
            Change::Node(Some(self.node)),
        ]
    }

    /// Adds an object or a list. The items of a `ServiceList` have no kind of their own, but an `implied` one.
    fn add(&mut self, mut value: Value, implied: Option<&str>) -> Result<(), Invalid> {
        let text = |field| value.get(field).and_then(Value::as_str).map(String::from);
        let (version, kind) = (text("apiVersion"), text("kind").or(implied.map(String::from)));
        let Some(kind) = kind else {
            return match value {
                Value::Null => Ok(()),
                Value::Array(items) => self.add_items("", items, None),
                _ if self.tolerates_strangers && version.is_none() && value.get("metadata").is_none() => {
                    self.warnings.push("skipping what is not a Kubernetes object".into());
                    Ok(())
                }
                _ => Err(Invalid::new("", "not a Kubernetes object: it has no `kind`")),
            };
        };
        if let Some(implied) = kind.strip_suffix("List")
            && let Some(Value::Array(items)) = value.get_mut("items").map(Value::take)
        {
            return self.add_items("items", items, Some(implied).filter(|kind| !kind.is_empty()));
        }

        // Other groups have kinds of the same names, such as Knative's Service.
        let group = version.as_deref().and_then(|version| Some(version.split_once('/')?.0));
        match (kind.to_ascii_lowercase().as_str(), group) {
            ("service", None) => self.add_service(&typed::<core::Service>(value)?),
            ("endpointslice", None | Some("discovery.k8s.io")) => self.add_slice(&typed(value)?),
            ("node", None) => {
                let node: core::Node = typed(value)?;
                if node.metadata.name.as_deref() == Some(self.node_name) {
                    self.node = Node::from(&node);
                }
                Ok(())
            }
            ("endpoints", None) => {
                self.warnings.push("Endpoints are not read, only EndpointSlices".into());
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn add_items(&mut self, field: &str, items: Vec<Value>, implied: Option<&str>) -> Result<(), Invalid> {
        items.into_iter().enumerate().try_for_each(|(at, item)| {
            self.add(item, implied).map_err(|inner| Invalid::new(format!("{field}[{at}].{}", inner.field), inner.cause))
        })
    }

    fn add_service(&mut self, object: &core::Service) -> Result<(), Invalid> {
        let service = Service::try_from(object)?;
        let key = service.key.clone();
        // An API server would have allocated the port, or refused it.
        let names_port = object.spec.as_ref().is_some_and(|spec| spec.health_check_node_port.is_some());
        if let Err(why) = service.health_port
            && (names_port || service.local_policy)
        {
            self.warnings.push(format!("Service {key} has no health port: {why}"));
        }
        if self.services.insert(key.clone(), service).is_some() {
            self.warnings.push(format!("Service {key} is given twice; the later one counts"));
        }
        Ok(())
    }

    fn add_slice(&mut self, object: &discovery::EndpointSlice) -> Result<(), Invalid> {
        let slice = Slice::new(object, self.node_name)?;
        let key = slice.key.clone();
        if slice.service.is_none() {
            self.warnings
                .push(format!("EndpointSlice {key} has no kubernetes.io/service-name label that names a Service"));
        }
        if self.slices.insert(key.clone(), slice).is_some() {
            self.warnings.push(format!("EndpointSlice {key} is given twice; the later one counts"));
        }
        Ok(())
    }
}

fn typed<T: DeserializeOwned>(mut value: Value) -> Result<T, Invalid> {
    if let Some(Value::Object(metadata)) = value.get_mut("metadata") {
        // The agent reads none of the rest, so a date in an odd form need not fail the file.
        metadata
            .retain(|field, _| !matches!(field.as_str(), "creationTimestamp" | "managedFields" | "resourceVersion"));
        // People leave out the quotes around `true` and `5`.
        let maps = metadata.iter_mut().filter(|(field, _)| matches!(field.as_str(), "labels" | "annotations"));
        for entry in maps.filter_map(|(_, map)| map.as_object_mut()).flat_map(|map| map.values_mut()) {
            match entry {
                Value::Null => *entry = "".into(),
                Value::Bool(_) | Value::Number(_) => *entry = entry.to_string().into(),
                _ => {}
            }
        }
    }
    serde_path_to_error::deserialize(value)
        .map_err(|error| Invalid::new(error.path().to_string(), error.inner().to_string()))
}

fn describe(invalid: &Invalid) -> String {
    let Invalid { field, cause } = invalid;
    // A parser's message can quote a whole value.
    let cause = if cause.len() > 300 || cause.contains(char::is_control) { quoted(cause) } else { cause.clone() };
    match field.trim_matches('.') {
        "" => cause,
        field => format!("{}: {cause}", field.escape_debug()),
    }
}
