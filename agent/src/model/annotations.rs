//! What the annotations on Services and Nodes ask for.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Comparison, Key, MirrorOptions, NamedPort, PREFIX, Problem, reader::AnnotationReader};

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceOptions {
    /// Leave the health port to the service proxy.
    pub ignore: bool,
    /// The count of local endpoints on every node, whatever the EndpointSlices hold.
    pub assume_endpoints: Option<u32>,
    pub weight_per_endpoint: f64,
    /// How long a new endpoint takes to reach its full weight.
    pub slow_start: Option<Duration>,
    /// Whether an endpoint that fails weighs less.
    #[doc(hidden)]
    pub adaptive_weight: bool,
    /// With that, so does one that is slower than this.
    #[doc(hidden)]
    pub latency_target: Option<Duration>,
    /// How often the pods' readiness probes are run. `None` for not at all.
    pub probe_period: Option<Duration>,
    /// How long a node's last endpoint may fail its probe with a status. `None` for as long as the probe declares.
    #[doc(hidden)]
    pub probe_tolerance: Option<Duration>,
    /// How many 503s its load balancers need before they let go of a node. `None` for `--unhealthy-threshold`.
    #[doc(hidden)]
    pub unhealthy_threshold: Option<u32>,
    pub mirror: Option<Box<MirrorOptions>>,
    /// It holds for the Service's routes too, unless they have their own.
    #[doc(hidden)]
    pub comparison: Option<Arc<Comparison>>,
    /// What is wrong with the annotations.
    pub problems: Vec<Problem>,
}

impl ServiceOptions {
    pub(super) fn read(metadata: &ObjectMeta, ports: &[NamedPort]) -> Self {
        const HOUR: Duration = Duration::from_secs(3600);
        let mut reader = AnnotationReader::new(metadata);
        let (namespace, _) = Key::parts(metadata);
        let is_mirrored = reader.has_unread("mirror");
        let comparison = Comparison::read(&mut reader, namespace).map(Arc::new);
        let mirror = is_mirrored.then(|| MirrorOptions::read(&mut reader, namespace, ports).into());
        let has_switch = reader.has_unread("adaptive-weight");
        let latency_target = reader.duration("latency-target", Duration::from_millis(1), Duration::from_secs(5));
        if latency_target.is_some() && !has_switch {
            reader.report(format!("{PREFIX}latency-target is ignored: it needs {PREFIX}adaptive-weight"));
        }
        Self {
            ignore: reader.flag("ignore"),
            assume_endpoints: reader.whole_number("assume-endpoints", 0),
            weight_per_endpoint: reader.whole_number("weight-per-endpoint", 1).unwrap_or(1).into(),
            slow_start: reader.duration("slow-start", Duration::ZERO, HOUR).filter(|ramp| !ramp.is_zero()),
            adaptive_weight: reader.flag("adaptive-weight"),
            latency_target,
            probe_period: reader.duration("probe-period", Duration::from_millis(100), HOUR),
            probe_tolerance: reader.duration("probe-tolerance", Duration::ZERO, HOUR),
            unhealthy_threshold: reader.whole_number("unhealthy-threshold", 1),
            mirror,
            comparison,
            problems: reader.finish("Service"),
        }
    }
}

impl Default for ServiceOptions {
    fn default() -> Self {
        Self::read(&ObjectMeta::default(), &[])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeOptions {
    pub drain: bool,
    /// Leave every health port to the service proxy.
    #[doc(hidden)]
    pub ignore: bool,
    pub weight_factor: f64,
    /// What is wrong with the annotations.
    pub problems: Vec<Problem>,
}

impl NodeOptions {
    pub(super) fn read(metadata: &ObjectMeta) -> Self {
        let mut reader = AnnotationReader::new(metadata);
        let factor = |text: &str| text.parse().ok().filter(|factor| (0.001..=1000.0).contains(factor));
        Self {
            drain: reader.flag("drain"),
            ignore: reader.flag("ignore"),
            weight_factor: reader.read("weight-factor", "a number from 0.001 to 1000", factor).unwrap_or(1.0),
            problems: reader.finish("Node"),
        }
    }
}

impl Default for NodeOptions {
    fn default() -> Self {
        Self::read(&ObjectMeta::default())
    }
}
