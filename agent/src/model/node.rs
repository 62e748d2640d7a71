//! Nodes.

use std::net::IpAddr;

use k8s_openapi::api::core::v1 as api;

use super::annotations::NodeOptions;

const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The agent's own Node, or another that a drain depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub uid: String,
    /// The addresses in its status, the internal ones first.
    pub addresses: Vec<IpAddr>,
    /// Its taints, in every way that one can be named: `key`, `key=value`, `key:effect` and `key=value:effect`.
    pub taints: Vec<String>,
    /// Its labels, each as `key` and as `key=value`.
    #[doc(hidden)]
    pub labels: Vec<String>,
    pub deleting: bool,
    /// Whether a label keeps it out of external load balancers.
    #[doc(hidden)]
    pub excluded: bool,
    pub options: NodeOptions,
}

impl Node {
    /// What is left of a Node whose object has been deleted.
    pub(crate) fn deleted(&self) -> Self {
        Self { deleting: true, ..self.clone() }
    }
}

impl From<&api::Node> for Node {
    fn from(node: &api::Node) -> Self {
        let listed = || node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let of_type = |kind| listed().filter(move |address| address.type_ == kind);
        let addresses = of_type("InternalIP").chain(of_type("ExternalIP"));
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let labels = node.metadata.labels.iter().flatten();
        Self {
            uid: node.metadata.uid.clone().unwrap_or_default(),
            addresses: addresses.filter_map(|address| address.address.parse().ok()).collect(),
            taints: taints.flat_map(taint_names).collect(),
            labels: labels.flat_map(|(key, value)| [key.clone(), format!("{key}={value}")]).collect(),
            deleting: node.metadata.deletion_timestamp.is_some(),
            excluded: node.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(EXCLUDE_LABEL)),
            options: NodeOptions::read(&node.metadata),
        }
    }
}

fn taint_names(api::Taint { key, value, effect, .. }: &api::Taint) -> [String; 4] {
    let value = value.as_deref().unwrap_or_default();
    [key.clone(), format!("{key}={value}"), format!("{key}:{effect}"), format!("{key}={value}:{effect}")]
}
