//! Which kinds of objects are read from manifests.

use crate::model::gateway::{self, RouteKind};

/// The kinds that are not skipped in silence.
pub enum KnownKind {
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
    pub fn recognise(kind: &str, api_version: Option<&str>) -> Option<Self> {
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

#[derive(Clone, Copy)]
pub struct List<'a> {
    /// The items of a `ServiceList` have no kind of their own.
    pub item_kind: Option<&'a str>,
}

impl<'a> List<'a> {
    pub fn of(kind: &'a str) -> Option<Self> {
        Some(Self { item_kind: Some(kind.strip_suffix("List")?).filter(|kind| !kind.is_empty()) })
    }
}

/// Whether this can only be a slip. Skipping it as another kind would lose its objects in silence.
pub fn is_malformed(kind: &str) -> bool {
    !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) || kind.eq_ignore_ascii_case("list") && kind != "List"
}

/// Whether an object of this kind is skipped, whatever else it holds.
pub fn is_skipped(kind: &str) -> bool {
    !kind.is_empty() && !is_malformed(kind) && List::of(kind).is_none() && KnownKind::recognise(kind, None).is_none()
}
