//! Prometheus metrics, read from a snapshot and the kernel's counters at each scrape.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::atomic::AtomicU64,
    time::{SystemTime, UNIX_EPOCH},
};

use nodepulse_api::{EndpointPerformance, PortStatus};
use nodepulse_common::{
    layout::VERSION,
    outcome::{Fate, Hook, Outcome},
};
use nodepulse_diff::{Kind, Percentiles, ShadowReport, Standing, Verdict};
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{counter::Counter, family, gauge::Gauge},
    registry::Registry,
};

use super::view::View;
use crate::{
    model::{Family, Key},
    tap::http2::{ConnectionCounts, Limit},
    telemetry::{ProbeAttempt, Refusal},
    verdict::{self, Scope},
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// Whose endpoints a Service's traffic may go to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strategy {
    Local,
    Cluster,
    Mirror,
}

impl Strategy {
    const ALL: [Self; 3] = [Self::Local, Self::Cluster, Self::Mirror];

    fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Cluster => "cluster",
            Self::Mirror => "mirror",
        }
    }
}

pub(super) fn render(view: &View) -> String {
    let mut scrape = Scrape { registry: Registry::with_prefix("nodepulse") };
    services(&mut scrape, view);
    traffic(&mut scrape, view);
    pod_probes(&mut scrape, view);
    adaptive_weights(&mut scrape, view);
    mirroring(&mut scrape, view);
    shadows(&mut scrape, view);
    agent(&mut scrape, view);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &scrape.registry);
    text
}

fn services(scrape: &mut Scrape, view: &View) {
    let mut backends = BTreeMap::<_, u64>::new();
    let mut ports = Vec::new();
    for service in view.state().known_services() {
        let assessment = view.assess(service);
        let scope = verdict::default_scope(service);
        let strategy = if scope == Scope::Node { Strategy::Local } else { Strategy::Cluster };
        for family in &assessment.families {
            *backends.entry((strategy, family.family)).or_default() += u64::from(family.ready(scope));
        }
        // With a series for every Service on every node, a large cluster would have millions.
        let is_here = || {
            view.state().objects.slices(service.key()).iter().any(|slice| !slice.local.is_empty())
                || assessment.families.iter().any(|family| family.weight.count > 0)
        };
        if service.health_port().is_ok() && is_here() {
            ports.extend(view.ports(service, &assessment));
        }
    }
    for address in shadow_addresses(view) {
        *backends.entry((Strategy::Mirror, Family::of(address))).or_default() += 1;
    }

    let series = Strategy::ALL.into_iter().flat_map(|strategy| Family::ALL.map(|family| (strategy, family)));
    scrape.gauges(
        "ready_backends",
        "Ready endpoints that this node's Services resolve to",
        series.map(|(strategy, family)| {
            let count = backends.get(&(strategy, family)).copied().unwrap_or(0);
            (labels([("strategy", strategy.name()), ("ip_family", family.name())]), count as f64)
        }),
    );
    health_ports(scrape, &ports);
}

fn shadow_addresses(view: &View) -> BTreeSet<IpAddr> {
    let plan = view.sources.mirror_plan.borrow().clone();
    let outlets = plan.taps.values().flat_map(|tapped| &tapped.rulesets).flat_map(|ruleset| ruleset.outlets());
    outlets.flat_map(|outlet| &outlet.endpoints).map(SocketAddr::ip).collect()
}

fn health_ports(scrape: &mut Scrape, ports: &[PortStatus]) {
    let of = |port: &PortStatus| {
        labels([("namespace", &port.namespace), ("service", &port.name), ("ip_family", port.ip_family.name())])
    };
    scrape.gauges(
        "service_ready_backends",
        "Endpoints that a health port reports",
        ports.iter().map(|port| (of(port), port.local_endpoints.into())),
    );
    scrape.gauges(
        "service_weight",
        "The weight that a health port reports",
        ports.iter().map(|port| (of(port), port.weight.into())),
    );
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    scrape.gauges(
        "service_last_probe_timestamp_seconds",
        "When a health port was last checked",
        ports.iter().filter_map(|port| Some((of(port), now - port.last_health_check.as_ref()?.age_seconds))),
    );
}

fn traffic(scrape: &mut Scrape, view: &View) {
    let telemetry = &view.sources.telemetry;
    let kernel = |label: &'static str, chosen: fn(Outcome) -> bool| {
        let outcomes = Outcome::ALL.iter().copied().filter(move |outcome| chosen(*outcome));
        outcomes.flat_map(|outcome| Hook::ALL.map(|hook| (hook, outcome))).map(move |(hook, outcome)| {
            let count = view.maps().map_or(0, |maps| maps.count(hook, outcome));
            (labels([("datapath", hook.name()), (label, outcome.name())]), count)
        })
    };
    let hyper = [("200", &telemetry.healthy), ("503", &telemetry.unhealthy)]
        .map(|(code, counter)| (labels([("datapath", "userspace"), ("code", code)]), counter.get()));
    let health_checks = kernel("code", |outcome| matches!(outcome, Outcome::Healthy | Outcome::Unhealthy));
    scrape.counters("probes", "Health checks answered", health_checks.chain(hyper));
    scrape.counters(
        "passes",
        "Segments for a health port that were left alone",
        kernel("reason", |outcome| outcome.fate() == Fate::Pass),
    );
    let drops = kernel("reason", |outcome| outcome.fate() == Fate::Drop && !outcome.is_handoff());
    scrape.counters("drops", "Segments of our own connections that got no reply", drops);
    scrape.counters("handoffs", "Requests handed from the kernel to the agent", kernel("reason", Outcome::is_handoff));
    let refusals = Refusal::ALL.map(|(refusal, name)| (labels([("reason", name)]), telemetry.refused(refusal)));
    scrape.counters("refusals", "Connections and ports that the agent gave up on", refusals);
}

fn pod_probes(scrape: &mut Scrape, view: &View) {
    let count = |attempt| view.sources.telemetry.probe_attempts(attempt).get();
    let attempts = ProbeAttempt::ALL.map(|(attempt, result)| (labels([("result", result)]), count(attempt)));
    scrape.counters("pod_probes", "Attempts at the probes that local pods declare", attempts);
}

/// A pod is no label, since pods come and go. Each series has the sum of a Service's local endpoints, or their worst.
fn adaptive_weights(scrape: &mut Scrape, view: &View) {
    let state = view.state();
    let measured = |key: &Key| {
        let performance = verdict::adaptive::performance(state, state.objects.service(key)?, view.now)?;
        Some((labels([("namespace", key.namespace()), ("service", key.name())]), performance.endpoints))
    };
    let services: Vec<_> = state.performance.services().filter_map(measured).collect();
    let series = |value: fn(&EndpointPerformance) -> Option<f64>, combine: fn(f64, f64) -> f64| {
        let combined = move |endpoints: &[_]| endpoints.iter().filter_map(value).reduce(combine);
        services.iter().filter_map(move |(labels, endpoints)| Some((labels.clone(), combined(endpoints)?)))
    };
    let rates = series(|endpoint| Some(endpoint.exchanges_per_second), |sum, rate| sum + rate);
    scrape.gauges("adaptive_exchanges_per_second", "Exchanges with a Service's local pods", rates);
    let failures = series(|endpoint| endpoint.failure_share, f64::max);
    scrape.gauges("adaptive_failure_ratio", "The highest share of 5xx responses of any local pod", failures);
    let latencies = series(|endpoint| endpoint.latency_seconds, f64::max);
    scrape.gauges("adaptive_latency_seconds", "The highest median time to reply of any local pod", latencies);
    let factors = series(|endpoint| Some(endpoint.factor), f64::min);
    scrape.gauges("adaptive_factor", "The lowest factor that any local pod's weight is multiplied by", factors);
}

fn mirroring(scrape: &mut Scrape, view: &View) {
    let mut sampled = Vec::new();
    let mut outcomes = Vec::new();
    for (key, counts) in view.sources.mirror_counters.by_service() {
        let service = labels([("namespace", key.namespace()), ("service", key.name())]);
        for ((shadow, outcome), count) in counts.outcomes {
            let own = labels([("shadow", shadow.as_deref().unwrap_or_default()), ("outcome", outcome.as_str())]);
            outcomes.push(([service.clone(), own].concat(), count));
        }
        sampled.push((service, counts.sampled));
    }
    scrape.counters("mirror_sampled", "Requests sampled for mirroring", sampled);
    scrape.counters("mirror_outcomes", "How sampled requests ended", outcomes);
    let lost = [(Labels::new(), view.sources.mirror_counters.lost_segments())];
    scrape.counters("mirror_lost_segments", "Sampled segments that the ring had no room for", lost);

    let http2 = view.sources.mirror_counters.tap_status().http2().clone();
    let ConnectionCounts { all, unreadable } = http2.connections.into_values().sum();
    let by_state = [("readable", all - unreadable), ("unreadable", unreadable)];
    let connections = by_state.map(|(state, count)| (labels([("state", state)]), count as f64));
    scrape.gauges("mirror_http2_connections", "HTTP/2 connections to tapped ports", connections);
    let limits =
        Limit::ALL.map(|(limit, name)| (labels([("limit", name)]), http2.limits.get(&limit).copied().unwrap_or(0)));
    scrape.counters("mirror_http2_limits", "How often HTTP/2 connections have met a limit of the tap's", limits);
}

/// Neither a path nor a field is a label: they are unbounded, and may be secrets.
fn shadows(scrape: &mut Scrape, view: &View) {
    let comparisons = view.sources.mirror_counters.comparisons();
    let (mut verdicts, mut pairs, mut differences, mut latencies) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for key in comparisons.services() {
        for report in comparisons.tallies(&key).into_iter().map(ShadowReport::new) {
            let control = report.control.as_deref().unwrap_or_default();
            let of = [
                ("namespace", key.namespace()),
                ("service", key.name()),
                ("shadow", &report.shadow),
                ("control", control),
            ];
            let with = |name, value: &str| [labels(of), labels([(name, value)])].concat();
            verdicts.extend(Verdict::ALL.map(|own| (with("verdict", own.word()), f64::from(own == report.verdict))));
            pairs.push((with("result", "compared"), report.pairs as f64));
            pairs.extend(report.uncompared.iter().map(|(reason, count)| (with("result", reason), *count as f64)));
            let counted = || report.findings.iter().filter(|finding| finding.standing == Standing::Differs);
            differences.extend(Kind::ALL.map(|kind| {
                let count = counted().filter(|finding| finding.kind == kind).count();
                (with("kind", &kind.words().replace(' ', "_")), count as f64)
            }));
            for (side, percentiles) in report.latency().named() {
                let Some(Percentiles { p50, p99 }) = *percentiles else { continue };
                let at = |percentile| [with("side", side), labels([("percentile", percentile)])].concat();
                latencies.extend([(at("50"), p50), (at("99"), p99)]);
            }
        }
    }
    scrape.gauges("shadow_verdict", "Whether a shadow has this verdict on this node", verdicts);
    scrape.gauges("shadow_pairs", "Pairs of responses in the window: compared, or why not", pairs);
    scrape.gauges("shadow_differences", "Differences that are more than noise", differences);
    scrape.gauges("shadow_latency_seconds", "Time to a response's first byte, over the window", latencies);
}

fn agent(scrape: &mut Scrape, view: &View) {
    let (telemetry, state) = (&view.sources.telemetry, view.state());
    scrape.registry.register(
        "publish_delay_seconds",
        "Time from a watch event to the kernel's map",
        telemetry.publish_delay.clone(),
    );
    scrape.registry.register(
        "watch_errors",
        "Failed watches, and failed reloads of the manifests",
        telemetry.source_errors.clone(),
    );
    let stale = state.freshness.outage().map_or(0.0, |outage| outage.since.elapsed().as_secs_f64());
    scrape.gauges("watch_stale_seconds", "How long the state has been out of date", [(Labels::new(), stale)]);
    let checks = verdict::readiness(state, view.now)
        .into_iter()
        .map(|check| (labels([("check", &check.name)]), u8::from(check.ok).into()));
    scrape.gauges("ready", "Whether a condition of readiness holds", checks);
    let lease = view.maps().map(|maps| (Labels::new(), maps.lease_left().as_secs_f64()));
    scrape.gauges("lease_remaining_seconds", "How long the kernel would answer if the agent stopped now", lease);

    let maps = &view.snapshot.map_usage;
    let entries = maps.iter().map(|map| (labels([("map", map.name)]), map.entries as f64));
    scrape.gauges("map_entries", "Entries in a kernel map", entries);
    let capacities = maps.iter().map(|map| (labels([("map", map.name)]), map.capacity.into()));
    scrape.gauges("map_capacity", "Room in a kernel map", capacities);

    let attachments = view.attachments();
    let hooks = attachments.iter().flat_map(|attachment| {
        let modes = [Some(attachment.tc.as_str()), attachment.xdp.then_some("xdp")];
        modes.into_iter().flatten().map(|mode| (labels([("interface", &attachment.interface), ("mode", mode)]), 1.0))
    });
    scrape.gauges("attached", "A program on an interface", hooks);
    scrape.registry.register(
        "hook_repairs",
        "Programs that somebody else took off an interface",
        telemetry.hook_repairs.clone(),
    );
    scrape.registry.register(
        "dropped_log_lines",
        "Lines that could not be written to the log",
        telemetry.dropped_log_lines.clone(),
    );

    scrape.registry.register(
        "observed_differences",
        "Lasting differences from the service proxy under --observe",
        telemetry.differences.clone(),
    );
    scrape.gauges(
        "differing_ports",
        "Health ports that differ from the service proxy's now",
        [(Labels::new(), view.snapshot.differences as f64)],
    );
    let build = labels([("version", env!("CARGO_PKG_VERSION")), ("layout", &VERSION.to_string())]);
    scrape.gauges("build_info", "The agent's version, and that of its pinned maps", [(build, 1.0)]);
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.into())).collect()
}

/// One scrape's metrics.
struct Scrape {
    registry: Registry,
}

impl Scrape {
    fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let gauges = family::Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            gauges.get_or_create(&labels).set(value);
        }
        self.registry.register(name, help, gauges);
    }

    fn counters(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        let counters = family::Family::<Labels, Counter>::default();
        for (labels, value) in series {
            counters.get_or_create(&labels).inc_by(value);
        }
        self.registry.register(name, help, counters);
    }
}
