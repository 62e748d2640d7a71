//! What the installed CRD of a Gateway API kind can do.

use std::collections::HashMap;

use hyper::StatusCode;
use kube::Client;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::request::{self, Failure, PATIENCE};
use crate::model::gateway::GROUP;

pub(super) struct Crd {
    /// The newest that is served, and that we know.
    pub version: &'static str,
    /// A mirror's `percent` and `fraction` are stored, and not dropped as unknown fields.
    pub has_rates: bool,
}

impl Crd {
    /// `None` until it is installed and served.
    pub async fn fetch(client: &Client, plural: &str) -> Result<Option<Self>, Failure> {
        // From the API server's cache, since it is large and every node asks.
        let url = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{GROUP}?resourceVersion=0");
        let body = match request::get(client, &url).await {
            Err(failure) if failure.is(StatusCode::NOT_FOUND) => return Ok(None),
            response => response?,
        };
        let text = timeout(PATIENCE, body.collect_bytes()).await.map_err(Failure::caused_by)?;
        let Definition { spec, status } =
            serde_json::from_slice(&text.map_err(Failure::caused_by)?).map_err(Failure::caused_by)?;
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let established =
            conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True");
        Ok(["v1", "v1beta1"].into_iter().filter(|_| established).find_map(|name| {
            let version = spec.versions.iter().find(|version| version.served && version.name == name)?;
            let has = |rate| version.schema.keeps(&["spec", "rules", "filters", "requestMirror", rate]);
            Some(Self { version: name, has_rates: has("percent") && has("fraction") })
        }))
    }
}

#[derive(Deserialize)]
struct Definition {
    spec: Spec,
    status: Value,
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
    #[serde(rename = "openAPIV3Schema", alias = "items")]
    inner: Option<Box<Schema>>,
    properties: HashMap<String, Schema>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    keeps_all: bool,
}

impl Schema {
    fn keeps(&self, path: &[&str]) -> bool {
        let Some((field, rest)) = path.split_first() else { return true };
        match (&self.inner, self.properties.get(*field)) {
            (Some(inner), _) => inner.keeps(path),
            (None, Some(property)) => property.keeps(rest),
            (None, None) => self.keeps_all,
        }
    }
}
