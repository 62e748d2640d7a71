//! What the installed CRD of a Gateway API kind can do.

use std::collections::HashMap;

use anyhow::anyhow;
use kube::Client;
use serde::Deserialize;
use serde_json::Value;

use super::cause;
use crate::model::gateway::GROUP;

pub(super) struct Crd {
    /// The newest that is served, and that we know.
    pub version: &'static str,
    /// A mirror's `percent` and `fraction` are stored, and not dropped as unknown fields.
    pub has_rates: bool,
}

impl Crd {
    /// `None` until it is installed and served.
    pub async fn fetch(client: &Client, plural: &str) -> anyhow::Result<Option<Self>> {
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{GROUP}");
        let Definition { spec, status } = match client.request(hyper::Request::get(path).body(Vec::new())?).await {
            Ok(definition) => definition,
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
            Err(error) => return Err(anyhow!("reading the CRD of {plural}: {}", cause(error))),
        };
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
