//! One application: its load balancers, and its pods, which are those of `examples/rollout.yaml`.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{kubernetes::REGISTRY, objects::Edit};

const RECIPE: &str = include_str!("../../../examples/rollout.yaml");

/// How a load balancer checks the nodes.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub interval: Duration,
    /// How many checks in a row take a node out. As many put it back.
    pub threshold: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// The recipe's `nodepulse wait`.
    Wait,
    None,
    /// For this many seconds.
    Sleep(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    pub balancers: &'a [Timing],
    pub hook: Hook,
}

impl Case<'_> {
    /// The recipe with this case's hook. From the lab's Deployment it takes the name, the program, and the rule that
    /// spreads the pods.
    pub(super) fn deployment(&self, lab: &Value) -> Value {
        const POD: &str = "spec.template.spec";
        let mut recipe: Value = serde_saphyr::from_str(RECIPE).expect("the recipe");
        let taken = [
            "metadata".into(),
            "spec.selector".into(),
            "spec.template.metadata.labels".into(),
            format!("{POD}.topologySpreadConstraints"),
            format!("{POD}.automountServiceAccountToken"),
            format!("{POD}.containers.0.image"),
            format!("{POD}.containers.0.command"),
        ];
        for path in taken {
            recipe =
                recipe.with(&path, lab.pointer(&format!("/{}", path.replace('.', "/"))).expect("the field").clone());
        }
        let (lifecycle, copier) = (format!("{POD}.containers.0.lifecycle"), format!("{POD}.initContainers"));
        match self.hook {
            Hook::Wait => {
                recipe.with(&format!("{copier}.0.image"), format!("{REGISTRY}/nodepulse:{}", env!("CARGO_PKG_VERSION")))
            }
            Hook::None => recipe.with(&copier, Value::Null).with(&lifecycle, Value::Null),
            Hook::Sleep(seconds) => recipe
                .with(&copier, Value::Null)
                .with(&lifecycle, json!({ "preStop": { "sleep": { "seconds": seconds } } })),
        }
    }
}
