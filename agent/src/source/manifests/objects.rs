//! Collecting the objects in manifests, through the same conversions as those from the API server.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    net::IpAddr,
};

use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};
use serde_json::Value;

use super::{kinds::KnownKind, typed::deserialize};
use crate::{
    model::{
        Change, Invalid, Key, NamedPort, Node, ObjectChange, Pod, Service, Shadow, Shadows, Slice,
        gateway::{Gateway, Grant, Route, RouteKind},
        quoted,
    },
    source::fields::{CustomObject, Kind},
};

/// The objects in the files that have been read so far.
#[derive(Default)]
pub struct ManifestObjects<'a> {
    node_name: &'a str,
    services: BTreeMap<Key, Service>,
    slices: BTreeMap<Key, SliceEntry>,
    pods: BTreeMap<Key, PodEntry>,
    routes: BTreeMap<(RouteKind, Key), Route>,
    grants: BTreeMap<Key, Grant>,
    node: Node,
    names_this_node: bool,
    /// A few of the other nodes that are named.
    other_nodes: BTreeSet<String>,
    /// Of the object that is being added.
    warnings: Vec<Invalid>,
}

struct SliceEntry {
    slice: Slice,
    /// The ready endpoints on all nodes, in case the slice's Service is a shadow.
    ready_endpoints: Box<[(IpAddr, Option<Key>)]>,
    /// Those that all of the endpoints have.
    ports: Vec<NamedPort>,
}

impl SliceEntry {
    fn new(slice: Slice, shadows: &[Shadow]) -> Self {
        let ports = shadows.first().map(|shadow| shadow.ports.clone()).unwrap_or_default();
        Self {
            slice,
            ports,
            ready_endpoints: shadows.iter().map(|shadow| (shadow.address, shadow.pod.clone())).collect(),
        }
    }
}

struct PodEntry {
    pod: Pod,
    is_on_this_node: bool,
}

impl<'a> ManifestObjects<'a> {
    pub fn new(node_name: &'a str) -> Self {
        Self { node_name, ..Self::default() }
    }

    /// Gives the object's warnings.
    pub fn add(&mut self, kind: KnownKind, value: Value) -> Result<Vec<Invalid>, Invalid> {
        match kind {
            KnownKind::Service => self.add_as(value, Self::add_service)?,
            KnownKind::EndpointSlice => self.add_as(value, Self::add_slice)?,
            KnownKind::Endpoints => self.warn("Endpoints are not read, only EndpointSlices".into()),
            KnownKind::Node => self.add_as(value, Self::add_node)?,
            KnownKind::Pod => self.add_as(value, Self::add_pod)?,
            KnownKind::Route(kind) => self.add_as(value, |objects, route| objects.add_route(kind, route))?,
            KnownKind::ReferenceGrant => self.add_as(value, Self::add_grant)?,
        }
        Ok(std::mem::take(&mut self.warnings))
    }

    /// No API server would tell that the name is misspelt.
    pub fn node_name_warning(&self) -> Option<String> {
        let others: Vec<_> = self.other_nodes.iter().map(|name| quoted(name)).collect();
        (!self.names_this_node && !others.is_empty()).then(|| {
            format!("nothing is on {}, but on {}: check --node-name", quoted(self.node_name), others.join(", "))
        })
    }

    /// A slice of no Service, beside a health port with no slice, means that a name or a namespace is misspelt.
    pub fn service_name_warning(&self) -> Option<String> {
        let owners: BTreeSet<_> = self.slices.values().filter_map(|entry| entry.slice.service.as_ref()).collect();
        let unknown = owners.iter().find(|owner| !self.services.contains_key(owner))?;
        let empty =
            self.services.values().find(|service| service.health_port.is_ok() && !owners.contains(&service.key))?;
        Some(format!("Service {} has no EndpointSlice, and one names {unknown}, which is no Service", empty.key))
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
        for SliceEntry { slice, ready_endpoints, ports } in self.slices.values() {
            let Some(shadows) = slice.service.as_ref().and_then(|service| by_service.get_mut(service)) else {
                continue;
            };
            for (address, pod) in ready_endpoints {
                let shadow = Shadow { address: *address, pod: pod.clone(), ports: ports.clone() };
                shadows.add(&shadow, pod_addresses.contains(&(slice.key.namespace(), address)));
            }
        }
        by_service
    }

    fn add_as<K: Kind>(
        &mut self,
        value: Value,
        add: impl FnOnce(&mut Self, &K) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        let (object, unknown_fields) = deserialize(value)?;
        self.warnings
            .extend(unknown_fields.into_iter().map(|field| Invalid::new(field, "unknown field; it is ignored")));
        add(self, &object)
    }

    fn warn(&mut self, warning: String) {
        self.warnings.push(Invalid::new("", warning));
    }

    /// Notes a node's name, and says whether it is this node's.
    fn is_this_node(&mut self, name: Option<&String>) -> bool {
        let is_this_node = name.is_some_and(|name| name == self.node_name);
        self.names_this_node |= is_this_node;
        if !is_this_node && self.other_nodes.len() < 3 {
            self.other_nodes.extend(name.cloned());
        }
        is_this_node
    }

    fn add_node(&mut self, object: &core::Node) -> Result<(), Invalid> {
        if self.is_this_node(object.metadata.name.as_ref()) {
            self.node = Node::from(object);
        }
        Ok(())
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
            self.warn(format!("Service {key} has no health port: {why}"));
        }
        if self.services.insert(key.clone(), service).is_some() {
            self.warn(format!("Service {key} is given twice; the later one counts"));
        }
        Ok(())
    }

    fn add_slice(&mut self, object: &discovery::EndpointSlice) -> Result<(), Invalid> {
        let slice = Slice::new(object, self.node_name)?;
        let key = slice.key.clone();
        for endpoint in &object.endpoints {
            self.is_this_node(endpoint.node_name.as_ref());
        }
        if slice.service.is_none() {
            self.warn(format!("EndpointSlice {key} has no kubernetes.io/service-name label that names a Service"));
        }
        if self.slices.insert(key.clone(), SliceEntry::new(slice, &Shadow::all_in(object))).is_some() {
            self.warn(format!("EndpointSlice {key} is given twice; the later one counts"));
        }
        Ok(())
    }

    /// Adds a Pod, unless it has no status and therefore no address.
    fn add_pod(&mut self, object: &core::Pod) -> Result<(), Invalid> {
        if object.status.is_some() {
            let is_on_this_node = self.is_this_node(object.spec.as_ref().and_then(|spec| spec.node_name.as_ref()));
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
                self.warn(format!("{kind} {} mirrors nothing: {}", route.key, fit_for_log(&objection.message)));
            }
            if let Some(text) = route.mesh_warning([]) {
                self.warn(format!("{kind} {}: {text}", route.key));
            }
            self.routes.insert((kind, route.key.clone()), route);
        }
        Ok(())
    }
}

/// Shortens and escapes a message that is long or has control characters. A parser's can quote a whole value.
pub fn fit_for_log(message: &str) -> String {
    if message.len() > 300 || message.contains(char::is_control) { quoted(message) } else { message.into() }
}
