//! The objects in documents, through the same conversions as the API server's.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};
use serde::de::DeserializeSeed;
use serde_json::Value;

use super::syntax::{self, Fault};
use crate::{
    model::{
        Change, Invalid, Key, News, Node, Pod, Service, Shadow, Shadows, Slice,
        gateway::{self, Gateway, Grant, Route},
        quoted,
    },
    source::fields::{Custom, Fields, Object},
};

pub struct Objects<'a> {
    node_name: &'a str,
    /// A folder may hold YAML that is not Kubernetes', such as a chart's values.
    tolerates_strangers: bool,
    services: BTreeMap<Key, Service>,
    /// Each with its ready endpoints on all nodes.
    slices: BTreeMap<Key, (Slice, Vec<Shadow>)>,
    /// Each with whether it is on this node.
    pods: BTreeMap<Key, (Pod, bool)>,
    routes: BTreeMap<Key, Route>,
    grants: BTreeMap<Key, Grant>,
    node: Node,
    warnings: Vec<String>,
}

impl<'a> Objects<'a> {
    pub fn new(node_name: &'a str, tolerates_strangers: bool) -> Self {
        let (services, slices, pods, routes, grants, node, warnings) = Default::default();
        Self { node_name, tolerates_strangers, services, slices, pods, routes, grants, node, warnings }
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
        let shadows = self.shadows();
        let (routes, grants) = (self.routes.into_values().collect(), self.grants.into_values().collect());
        vec![
            Change::Services(News::All(self.services.into_values().collect())),
            Change::Slices(News::All(self.slices.into_values().map(|(slice, _)| slice).collect())),
            Change::Node(Some(self.node)),
            Change::Pods(News::All(self.pods.into_values().filter(|(_, here)| *here).map(|(pod, _)| pod).collect())),
            Change::Gateway(Gateway { routes, grants, drops_rates: false }),
            Change::AllShadows(shadows),
        ]
    }

    /// The endpoints of the Services that rules name, checked against the Pods.
    fn shadows(&self) -> BTreeMap<Key, Shadows> {
        let annotated =
            self.services.values().filter_map(|service| Some(&service.options.mirror.as_ref()?.rule()?.backend));
        let backends = annotated.chain(self.routes.values().flat_map(Route::backends));
        let mut all: BTreeMap<_, _> = backends.map(|backend| (backend.service.clone(), Shadows::default())).collect();
        let pods = self.pods.values().map(|(pod, _)| pod);
        let owned: HashSet<_> = pods.flat_map(|pod| pod.addresses.iter().map(|ip| (pod.key.namespace(), ip))).collect();
        for (slice, endpoints) in self.slices.values() {
            if let Some(shadows) = slice.service.as_ref().and_then(|service| all.get_mut(service)) {
                endpoints
                    .iter()
                    .for_each(|shadow| shadows.add(shadow, owned.contains(&(slice.key.namespace(), &shadow.address))));
            }
        }
        all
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
        // Skipping these as other kinds would lose their objects in silence.
        if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) || kind.eq_ignore_ascii_case("list") && kind != "List"
        {
            return Err(Invalid::new("kind", format!("{} is not a kind, such as Service or List", quoted(&kind))));
        }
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
            ("pod", None) => self.add_pod(&typed(value)?),
            ("httproute", None | Some(gateway::GROUP)) => self.add_route(&typed(value)?),
            ("referencegrant", None | Some(gateway::GROUP)) => {
                let Custom { metadata, rest } = typed(value)?;
                let grant = Grant::new(&metadata, &rest)?;
                self.grants.insert(grant.key.clone(), grant);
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
        if self.slices.insert(key.clone(), (slice, Shadow::all_in(object))).is_some() {
            self.warnings.push(format!("EndpointSlice {key} is given twice; the later one counts"));
        }
        Ok(())
    }

    /// A Pod without an address, as one is before it is created, is of no use here.
    fn add_pod(&mut self, object: &core::Pod) -> Result<(), Invalid> {
        if object.status.is_some() {
            let here = object.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == Some(self.node_name);
            let pod = Pod::try_from(object)?;
            self.pods.insert(pod.key.clone(), (pod, here));
        }
        Ok(())
    }

    /// With no status to write to, what is wrong with a route goes to the log.
    fn add_route(&mut self, Custom { metadata, rest }: &Custom) -> Result<(), Invalid> {
        if Route::is_labelled(metadata) {
            let route = Route::new(metadata, rest)?;
            let objections = route.parents.iter().filter_map(|parent| parent.service.as_ref().err());
            for objection in objections.chain(route.rules.as_ref().err()) {
                self.warnings.push(format!(
                    "HTTPRoute {} mirrors nothing: {}",
                    route.key,
                    quoted_if_odd(&objection.message)
                ));
            }
            self.warnings.extend(route.mesh_warning([]).map(|text| format!("HTTPRoute {}: {text}", route.key)));
            self.routes.insert(route.key.clone(), route);
        }
        Ok(())
    }
}

fn typed<T: Object>(value: Value) -> Result<T, Invalid> {
    let mut value =
        Fields::of::<T>().filter().deserialize(value).map_err(|error| Invalid::new("", error.to_string()))?;
    if let Some(Value::Object(metadata)) = value.get_mut("metadata") {
        // Without an API server it has no use, so one in an odd form need not fail the file.
        metadata.remove("resourceVersion");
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
    let type_fields = ["kind", "apiVersion"].map(|field| (field, value[field].to_string()));
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner().to_string());
        // A fault in one of these two comes without its path.
        let quoted_field = type_fields.iter().find(|(_, text)| path == "." && cause.contains(text));
        Invalid::new(quoted_field.map_or(path.as_str(), |(field, _)| field), cause)
    })
}

fn describe(invalid: &Invalid) -> String {
    let Invalid { field, cause } = invalid;
    let cause = quoted_if_odd(cause);
    match field.trim_matches('.') {
        "" => cause,
        field => format!("{}: {cause}", field.escape_debug()),
    }
}

/// A parser's message can quote a whole value.
fn quoted_if_odd(message: &str) -> String {
    if message.len() > 300 || message.contains(char::is_control) { quoted(message) } else { message.into() }
}
