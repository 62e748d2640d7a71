//! What the installed CRD of a Gateway API kind can do.

use std::collections::HashMap;

use hyper::StatusCode;
use kube::Client;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::request::{self, ApiError, RESPONSE_TIMEOUT};
use crate::model::gateway::GROUP;

/// The versions that the agent can read, newest first.
pub const KNOWN_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

pub(super) struct Crd {
    /// The newest of the [`KNOWN_VERSIONS`] that is served.
    pub version: &'static str,
    /// A mirror's `percent` and `fraction` are stored, and not dropped as unknown fields.
    pub has_rates: bool,
}

impl Crd {
    /// Reads the CRD of a kind. `None` means that it is not installed, or serves no version that the agent knows.
    pub async fn fetch(client: &Client, plural: &str) -> Result<Option<Self>, ApiError> {
        // From the API server's cache, since it is large and every node asks.
        let url = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{GROUP}?resourceVersion=0");
        let body = match request::get(client, &url).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => return Ok(None),
            response => response?,
        };
        let body = timeout(RESPONSE_TIMEOUT, body.collect_bytes()).await.map_err(ApiError::caused_by)?;
        let body = body.map_err(ApiError::caused_by)?;
        let definition = serde_json::from_slice(&body).map_err(ApiError::caused_by)?;
        Ok(Self::from_definition(&definition))
    }

    fn from_definition(definition: &Definition) -> Option<Self> {
        if !definition.is_established() {
            return None;
        }
        KNOWN_VERSIONS.into_iter().find_map(|name| {
            let version = definition.spec.versions.iter().find(|version| version.served && version.name == name)?;
            let stores = |field| version.schema.stores(&["spec", "rules", "filters", "requestMirror", field]);
            Some(Self { version: name, has_rates: stores("percent") && stores("fraction") })
        })
    }
}

/// The parts of a CustomResourceDefinition that are read.
#[derive(Deserialize)]
struct Definition {
    spec: Spec,
    status: Value,
}

impl Definition {
    fn is_established(&self) -> bool {
        let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
    }
}

#[derive(Deserialize)]
struct Spec {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
    schema: Schema,
}

/// The schema is large, so only the names of its properties are read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    /// The schema that this one wraps: a version's root, or that of an array's items.
    #[serde(rename = "openAPIV3Schema", alias = "items")]
    inner: Option<Box<Schema>>,
    properties: HashMap<String, Schema>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown_fields: bool,
}

impl Schema {
    /// Whether the API server stores the field at `path`, rather than pruning it.
    fn stores(&self, path: &[&str]) -> bool {
        let Some((field, rest)) = path.split_first() else { return true };
        match (&self.inner, self.properties.get(*field)) {
            (Some(inner), _) => inner.stores(path),
            (None, Some(property)) => property.stores(rest),
            (None, None) => self.preserves_unknown_fields,
        }
    }
}
