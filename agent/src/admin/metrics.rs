//! Prometheus metrics, read from the engine and the kernel's counters at each scrape.

use std::{
    collections::BTreeMap,
    sync::atomic::AtomicU64,
    time::{SystemTime, UNIX_EPOCH},
};

use nodepulse_common::{
    layout::VERSION,
    outcome::{Fate, Hook, Outcome},
};
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{counter::Counter, family, gauge::Gauge},
    registry::Registry,
};

use crate::{engine::Engine, model::Family, telemetry::Refusal, verdict::Scope};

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
    const ALL: [(Self, &str); 3] = [(Self::Local, "local"), (Self::Cluster, "cluster"), (Self::Mirror, "mirror")];
}

pub fn render(engine: &Engine) -> String {
    let mut scrape = Scrape(Registry::with_prefix("nodepulse"));
    services(&mut scrape, engine);
    traffic(&mut scrape, engine);
    pods(&mut scrape, engine);
    agent(&mut scrape, engine);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &scrape.0);
    text
}

fn services(scrape: &mut Scrape, engine: &Engine) {
    let mut backends = BTreeMap::<_, u32>::new();
    let mut ports = Vec::new();
    for key in engine.keys() {
        let decision = engine.decide(&key, None);
        let strategy = if decision.scope == Scope::Node { Strategy::Local } else { Strategy::Cluster };
        for family in &decision.families {
            *backends.entry((strategy, family.family)).or_default() += family.ready;
        }
        // With a series for every Service on every node, a large cluster would have millions.
        let has_endpoint_here = engine.state().objects.slices(&key).iter().any(|slice| !slice.local.is_empty());
        ports.extend(
            engine.ports(&key, &decision).into_iter().filter(|port| has_endpoint_here || port.local_endpoints > 0),
        );
    }

    for address in engine.shadow_addresses() {
        *backends.entry((Strategy::Mirror, Family::of(address))).or_default() += 1;
    }

    let series = Strategy::ALL.into_iter().flat_map(|strategy| Family::ALL.map(|family| (strategy, family)));
    scrape.gauges(
        "ready_backends",
        "Ready endpoints that this node's Services resolve to",
        series.map(|((strategy, name), family)| {
            let count = backends.get(&(strategy, family)).copied().unwrap_or(0);
            (labels([("strategy", name), ("ip_family", family.name())]), count.into())
        }),
    );

    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let each = || {
        ports.iter().map(|port| {
            (
                labels([("namespace", &port.namespace), ("service", &port.name), ("ip_family", port.ip_family.name())]),
                port,
            )
        })
    };
    scrape.gauges(
        "service_ready_backends",
        "Endpoints that a health port reports",
        each().map(|(labels, port)| (labels, port.local_endpoints.into())),
    );
    scrape.gauges(
        "service_weight",
        "The weight that a health port reports",
        each().map(|(labels, port)| (labels, port.weight.into())),
    );
    scrape.gauges(
        "service_last_probe_timestamp_seconds",
        "When a health port was last probed",
        each().filter_map(|(labels, port)| Some((labels, now - port.last_probe.as_ref()?.age_seconds))),
    );
}

fn traffic(scrape: &mut Scrape, engine: &Engine) {
    let telemetry = engine.telemetry();
    let kernel = |label: &'static str, chosen: fn(Outcome) -> bool| {
        let outcomes = Outcome::ALL.iter().copied().filter(move |outcome| chosen(*outcome));
        outcomes.flat_map(|outcome| Hook::ALL.map(|hook| (hook, outcome))).map(move |(hook, outcome)| {
            let count = engine.maps().map_or(0, |maps| maps.count(hook, outcome));
            (labels([("datapath", hook.name()), (label, outcome.name())]), count)
        })
    };
    let hyper = [("200", &telemetry.healthy), ("503", &telemetry.unhealthy)]
        .map(|(code, counter)| (labels([("datapath", "userspace"), ("code", code)]), counter.get()));
    let probes = kernel("code", |outcome| matches!(outcome, Outcome::Healthy | Outcome::Unhealthy));
    scrape.counters("probes", "Probes answered", probes.chain(hyper));
    scrape.counters(
        "passes",
        "Segments for a health port that were left alone",
        kernel("reason", |outcome| outcome.fate() == Fate::Pass),
    );
    let drops = kernel("reason", |outcome| outcome.fate() == Fate::Drop && !outcome.is_handoff());
    scrape.counters("drops", "Segments of our own connections that got no reply", drops);
    scrape.counters("handoffs", "Requests handed from the kernel to hyper", kernel("reason", Outcome::is_handoff));
    let refusals = Refusal::ALL.map(|(refusal, name)| (labels([("reason", name)]), telemetry.refused(refusal)));
    scrape.counters("refusals", "Connections and ports that the agent gave up on", refusals);
}

/// Active probes and mirroring.
fn pods(scrape: &mut Scrape, engine: &Engine) {
    let attempts = ["passed", "failed", "skipped"].into_iter().zip(&engine.telemetry().pod_probes);
    let attempts = attempts.map(|(result, counter)| (labels([("result", result)]), counter.get()));
    scrape.counters("pod_probes", "Attempts at the probes that local pods declare", attempts);

    let (mut sampled, mut outcomes) = (Vec::new(), Vec::new());
    for mirror in engine.mirrors().into_iter().filter(|mirror| mirror.sampled > 0) {
        let service = labels([("namespace", &mirror.namespace), ("service", &mirror.name)]);
        for ended in mirror.outcomes {
            outcomes.push((
                [service.clone(), labels([("shadow", &ended.shadow), ("outcome", &ended.outcome)])].concat(),
                ended.count,
            ));
        }
        sampled.push((service, mirror.sampled));
    }
    scrape.counters("mirror_sampled", "Requests sampled for mirroring", sampled);
    scrape.counters("mirror_outcomes", "How sampled requests ended", outcomes);
    let lost = [(Labels::new(), engine.tally().lost_segments())];
    scrape.counters("mirror_lost_segments", "Sampled segments that the ring had no room for", lost);
}

fn agent(scrape: &mut Scrape, engine: &Engine) {
    let (telemetry, state) = (engine.telemetry(), engine.state());
    scrape.0.register(
        "publish_delay_seconds",
        "Time from a watch event to the kernel's map",
        telemetry.publish_delay.clone(),
    );
    scrape.0.register(
        "watch_errors",
        "Failed watches, and failed reloads of the manifests",
        telemetry.source_errors.clone(),
    );
    let stale = state.lost.as_ref().map_or(0.0, |(since, _)| since.elapsed().as_secs_f64());
    scrape.gauges("watch_stale_seconds", "How long the state has been out of date", [(Labels::new(), stale)]);
    let checks = engine.checks().into_iter().map(|check| (labels([("check", &check.name)]), u8::from(check.ok).into()));
    scrape.gauges("ready", "Whether a condition of readiness holds", checks);
    let lease = engine.maps().map(|maps| (Labels::new(), maps.lease_left().as_secs_f64()));
    scrape.gauges("lease_remaining_seconds", "How long the kernel would answer if the agent stopped now", lease);

    let usage =
        || engine.map_usage().into_iter().map(|(map, entries, capacity)| (labels([("map", map)]), entries, capacity));
    scrape.gauges(
        "map_entries",
        "Entries in a kernel map",
        usage().map(|(labels, entries, _)| (labels, entries as f64)),
    );
    scrape.gauges(
        "map_capacity",
        "Room in a kernel map",
        usage().map(|(labels, _, capacity)| (labels, capacity.into())),
    );

    let attachments = engine.attachments();
    let hooks = attachments.iter().flat_map(|attachment| {
        let modes = [Some(attachment.tc.as_str()), attachment.xdp.then_some("xdp")];
        modes.into_iter().flatten().map(|mode| (labels([("interface", &attachment.interface), ("mode", mode)]), 1.0))
    });
    scrape.gauges("attached", "A program on an interface", hooks);

    scrape.0.register(
        "observed_differences",
        "Lasting differences from the service proxy under --observe",
        telemetry.differences.clone(),
    );
    scrape.gauges(
        "differing_ports",
        "Health ports that differ from the service proxy's now",
        [(Labels::new(), engine.differences() as f64)],
    );
    let build = labels([("version", env!("CARGO_PKG_VERSION")), ("layout", &VERSION.to_string())]);
    scrape.gauges("build_info", "The agent's version, and that of its pinned maps", [(build, 1.0)]);
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.into())).collect()
}

/// One scrape's metrics.
struct Scrape(Registry);

impl Scrape {
    fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let gauges = family::Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            gauges.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, gauges);
    }

    fn counters(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        let counters = family::Family::<Labels, Counter>::default();
        for (labels, value) in series {
            counters.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, counters);
    }
}
