//! Collecting the objects in manifests, through the same conversions as those from the API server.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};
use serde_json::Value;

use super::{
    syntax::{self, ManifestError},
    typed::deserialize,
};
use crate::{
    model::{
        Change, Invalid, Key, Node, ObjectChange, Pod, Service, Shadow, Shadows, Slice,
        gateway::{self, Gateway, Grant, Route, RouteKind},
        quoted,
    },
    source::fields::CustomObject,
};

/// The objects in the files that have been read so far.
#[derive(Default)]
pub struct ManifestObjects<'a> {
    node_name: &'a str,
    /// Documents that are no Kubernetes objects are skipped. A folder may hold some, such as a chart's values.
    skips_other_documents: bool,
    services: BTreeMap<Key, Service>,
    slices: BTreeMap<Key, SliceEntry>,
    pods: BTreeMap<Key, PodEntry>,
    routes: BTreeMap<(RouteKind, Key), Route>,
    grants: BTreeMap<Key, Grant>,
    node: Node,
    warnings: Vec<String>,
}

struct SliceEntry {
    slice: Slice,
    /// The ready endpoints on all nodes, in case the slice's Service is a shadow.
    ready_endpoints: Vec<Shadow>,
}

struct PodEntry {
    pod: Pod,
    is_on_this_node: bool,
}

/// The kinds that are not skipped in silence.
enum KnownKind {
    Service,
    EndpointSlice,
    Endpoints,
    Node,
    Pod,
    Route(RouteKind),
    ReferenceGrant,
}

impl KnownKind {
    /// Ignores case, so that a kind in the wrong case fails to deserialize and is not skipped.
    fn recognise(kind: &str, api_version: Option<&str>) -> Option<Self> {
        // Other groups have kinds of the same names, such as Knative's Service.
        let group = api_version.and_then(|version| version.split_once('/')).map(|(group, _)| group);
        match (kind.to_ascii_lowercase().as_str(), group) {
            ("service", None) => Some(Self::Service),
            ("endpointslice", None | Some("discovery.k8s.io")) => Some(Self::EndpointSlice),
            ("endpoints", None) => Some(Self::Endpoints),
            ("node", None) => Some(Self::Node),
            ("pod", None) => Some(Self::Pod),
            ("httproute", None | Some(gateway::GROUP)) => Some(Self::Route(RouteKind::Http)),
            ("grpcroute", None | Some(gateway::GROUP)) => Some(Self::Route(RouteKind::Grpc)),
            ("referencegrant", None | Some(gateway::GROUP)) => Some(Self::ReferenceGrant),
            _ => None,
        }
    }
}

impl<'a> ManifestObjects<'a> {
    pub fn new(node_name: &'a str, skips_other_documents: bool) -> Self {
        Self { node_name, skips_other_documents, ..Self::default() }
    }

    pub fn add_file(&mut self, text: &str) -> Result<(), ManifestError> {
        for mut document in syntax::documents(text)? {
            let added = self.add(document.take(), None);
            added
                .map_err(|invalid| ManifestError { line: document.line(&invalid.field), cause: describe(&invalid) })?;
        }
        Ok(())
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// A complete picture of the cluster.
    pub fn into_changes(self) -> Vec<Change> {
        let shadows = self.shadows();
        let local_pods = self.pods.into_values().filter(|entry| entry.is_on_this_node).map(|entry| entry.pod);
        vec![
            Change::Services(ObjectChange::All(self.services.into_values().collect())),
            Change::Slices(ObjectChange::All(self.slices.into_values().map(|entry| entry.slice).collect())),
            Change::Node(Some(self.node)),
            Change::Pods(ObjectChange::All(local_pods.collect())),
            Change::Gateway(Gateway {
                routes: self.routes.into_values().collect(),
                grants: self.grants.into_values().collect(),
                ..Gateway::default()
            }),
            Change::AllShadows(shadows),
        ]
    }

    /// The endpoints of the Services that mirror rules name, checked against the Pods.
    fn shadows(&self) -> BTreeMap<Key, Shadows> {
        let annotated =
            self.services.values().filter_map(|service| Some(&service.options.mirror.as_ref()?.rule()?.backend));
        let of_services = self.services.values().flat_map(|service| &service.options.comparison);
        let comparisons = of_services.chain(self.routes.values().flat_map(|route| &route.comparison));
        let controls = comparisons.flat_map(|comparison| &comparison.control);
        let backends = annotated.chain(self.routes.values().flat_map(Route::backends)).chain(controls);
        let mut by_service: BTreeMap<_, _> =
            backends.map(|backend| (backend.service.clone(), Shadows::default())).collect();

        let mut pod_addresses = HashSet::new();
        for PodEntry { pod, .. } in self.pods.values() {
            pod_addresses.extend(pod.addresses.iter().map(|ip| (pod.key.namespace(), ip)));
        }
        for SliceEntry { slice, ready_endpoints } in self.slices.values() {
            let Some(shadows) = slice.service.as_ref().and_then(|service| by_service.get_mut(service)) else {
                continue;
            };
            for shadow in ready_endpoints {
                shadows.add(shadow, pod_addresses.contains(&(slice.key.namespace(), &shadow.address)));
            }
        }
        by_service
    }

    /// Adds an object or a list. The items of a `ServiceList` have no kind of their own, but an `implied_kind`.
    fn add(&mut self, mut value: Value, implied_kind: Option<&str>) -> Result<(), Invalid> {
        let Some(kind) = value["kind"].as_str().or(implied_kind).map(String::from) else {
            return self.add_without_kind(value);
        };
        // Skipping these as other kinds would lose their objects in silence.
        let is_malformed = !kind.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let is_misspelt_list = kind.eq_ignore_ascii_case("list") && kind != "List";
        if is_malformed || is_misspelt_list {
            return Err(Invalid::new("kind", format!("{} is not a kind, such as Service or List", quoted(&kind))));
        }
        if let Some(item_kind) = kind.strip_suffix("List")
            && let Some(Value::Array(items)) = value.get_mut("items").map(Value::take)
        {
            return self.add_items("items", items, Some(item_kind).filter(|kind| !kind.is_empty()));
        }

        match KnownKind::recognise(&kind, value["apiVersion"].as_str()) {
            Some(KnownKind::Service) => self.add_service(&deserialize(value)?)?,
            Some(KnownKind::EndpointSlice) => self.add_slice(&deserialize(value)?)?,
            Some(KnownKind::Endpoints) => self.warnings.push("Endpoints are not read, only EndpointSlices".into()),
            Some(KnownKind::Node) => self.add_node(&deserialize(value)?),
            Some(KnownKind::Pod) => self.add_pod(&deserialize(value)?)?,
            Some(KnownKind::Route(kind)) => self.add_route(kind, &deserialize(value)?)?,
            Some(KnownKind::ReferenceGrant) => self.add_grant(&deserialize(value)?)?,
            None => {}
        }
        Ok(())
    }

    fn add_without_kind(&mut self, value: Value) -> Result<(), Invalid> {
        match value {
            Value::Null => Ok(()),
            Value::Array(items) => self.add_items("", items, None),
            other => {
                let looks_like_an_object = other["apiVersion"].is_string() || other.get("metadata").is_some();
                if looks_like_an_object || !self.skips_other_documents {
                    return Err(Invalid::new("", "not a Kubernetes object: it has no `kind`"));
                }
                self.warnings.push("skipping what is not a Kubernetes object".into());
                Ok(())
            }
        }
    }

    /// Adds the items of the array at `field`, which goes into the path of any error.
    fn add_items(&mut self, field: &str, items: Vec<Value>, implied_kind: Option<&str>) -> Result<(), Invalid> {
        for (index, item) in items.into_iter().enumerate() {
            self.add(item, implied_kind)
                .map_err(|inner| Invalid::new(format!("{field}[{index}].{}", inner.field), inner.cause))?;
        }
        Ok(())
    }

    fn add_node(&mut self, object: &core::Node) {
        if object.metadata.name.as_deref() == Some(self.node_name) {
            self.node = Node::from(object);
        }
    }

    fn add_grant(&mut self, CustomObject { metadata, rest }: &CustomObject) -> Result<(), Invalid> {
        let grant = Grant::new(metadata, rest)?;
        self.grants.insert(grant.key.clone(), grant);
        Ok(())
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
        if self.slices.insert(key.clone(), SliceEntry { slice, ready_endpoints: Shadow::all_in(object) }).is_some() {
            self.warnings.push(format!("EndpointSlice {key} is given twice; the later one counts"));
        }
        Ok(())
    }

    /// Adds a Pod, unless it has no status and therefore no address.
    fn add_pod(&mut self, object: &core::Pod) -> Result<(), Invalid> {
        if object.status.is_some() {
            let is_on_this_node =
                object.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == Some(self.node_name);
            let pod = Pod::try_from(object)?;
            self.pods.insert(pod.key.clone(), PodEntry { pod, is_on_this_node });
        }
        Ok(())
    }

    /// Adds a route that has our label. There is no status to write to, so what is wrong with it becomes a warning.
    fn add_route(&mut self, kind: RouteKind, CustomObject { metadata, rest }: &CustomObject) -> Result<(), Invalid> {
        if Route::is_labelled(metadata) {
            let route = Route::of_kind(kind, metadata, rest)?;
            let objections = route.parents.iter().filter_map(|parent| parent.service.as_ref().err());
            for objection in objections.chain(route.rules.as_ref().err()) {
                self.warnings.push(format!(
                    "{kind} {} mirrors nothing: {}",
                    route.key,
                    fit_for_log(&objection.message)
                ));
            }
            self.warnings.extend(route.mesh_warning([]).map(|text| format!("{kind} {}: {text}", route.key)));
            self.routes.insert((kind, route.key.clone()), route);
        }
        Ok(())
    }
}

fn describe(invalid: &Invalid) -> String {
    let Invalid { field, cause } = invalid;
    let cause = fit_for_log(cause);
    match field.trim_matches('.') {
        "" => cause,
        field => format!("{}: {cause}", field.escape_debug()),
    }
}

/// Shortens and escapes a message that is long or has control characters. A parser's can quote a whole value.
fn fit_for_log(message: &str) -> String {
    if message.len() > 300 || message.contains(char::is_control) { quoted(message) } else { message.into() }
}
