//! Letting go of pods and of the node.

use nodepulse_api::ReleaseState::{self, *};

use super::*;
use crate::verdict::release::{self, Condition, Leaver, Observations};

const WEB: &str = "type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30000, \
                   ports: [{port: 80, nodePort: 31000}]";

/// Somebody who waits, and what is observed for them. The agent has been answering for a minute.
struct Waiter {
    world: World,
    leaver: Leaver,
    seen: Observations,
    held_at: Option<Instant>,
}

impl Waiter {
    /// Waits for the pod `p1`, the only one of a Service with this `spec`.
    fn new(mode: Mode, spec: &str, annotations: &str) -> Self {
        let mut world = World::new(mode);
        world.state.settings.unhealthy_threshold = 3;
        let service =
            format!("kind: Service\nmetadata: {{name: web, annotations: {{{annotations}}}}}\nspec: {{{spec}}}");
        world.apply(Input::ProxyHealth(Ok(true)));
        world.apply(Input::Synced(manifests::parse(service.as_bytes(), "here").unwrap()));
        world.apply(Input::Published(Publication { active: true, ..Publication::default() }));
        let mut seen = Observations::default();
        seen.continuity.set_answering(true, world.now);
        let mut waiter = Self { world, leaver: Leaver::Pod("default/p1".parse().unwrap()), seen, held_at: None };
        waiter.set_pods(&[(1, "here"), (9, "there")]);
        waiter.world.now += 60 * SECOND;
        waiter
    }

    /// Waits for a last pod that has been terminating for a minute.
    fn for_last_pod() -> Self {
        let mut waiter = Self::new(Mode::Standalone, WEB, "");
        waiter.set_pods(&[(1, TERMINATING), (9, "there")]);
        waiter.world.now += 60 * SECOND;
        waiter
    }

    fn set_pods(&mut self, endpoints: &[(u8, &str)]) {
        let mut slice = slice("web", endpoints);
        for endpoint in &mut slice.local {
            endpoint.pod = Some(endpoint.address.to_string().replace("10.0.0.", "default/p").parse().unwrap());
        }
        self.world.apply(Input::Changed(Change::Slices(ObjectChange::Put(slice))));
    }

    /// Adds a source of the health port. Times are in seconds.
    fn see(&mut self, silence: u32, interval: Option<u32>, failures: u64) {
        let port = Family::V4.port(30000);
        let sources = self.seen.probers.entry(port).or_default();
        let (source, last_at) = ([192, 0, 2, sources.len() as u8 + 1].into(), self.world.now - silence * SECOND);
        let interval = interval.map(|length| length * SECOND);
        let first_at = last_at - interval.unwrap_or_default();
        sources.push(SeenProber { port, source, first_at, last_at, interval, failures });
    }

    fn answer_from_now(&mut self) {
        self.seen.continuity.take(Family::V4.port(30000), self.world.now);
    }

    fn let_proxy_catch_up(&mut self) {
        for condition in self.conditions() {
            if let Condition::ProxyCaughtUp(question) = condition {
                self.seen.proxy_caught_up.insert(question);
            }
        }
    }

    fn conditions(&self) -> Vec<Condition> {
        release::conditions(&self.world.state, &self.leaver, self.world.now)
    }

    fn after(&mut self, seconds: u32) -> (ReleaseState, String) {
        self.world.now += seconds * SECOND;
        let awaited = release::assess(&self.conditions(), &self.seen, 2 * SECOND, &mut self.held_at, self.world.now);
        let release = release::in_words(&awaited);
        (release.state, release.awaited.join("; "))
    }

    #[track_caller]
    fn expect_after(&mut self, seconds: u32, state: ReleaseState, words: &str) {
        let (seen_state, seen_words) = self.after(seconds);
        assert!(seen_state == state && seen_words.contains(words), "{seen_state:?}: {seen_words}");
    }
}

#[test]
fn the_slowest_prober_decides_and_the_quiet_period_follows_it() {
    let mut waiter = Waiter::for_last_pod();
    waiter.see(1, Some(3), 7);
    waiter.see(9, Some(10), 2);
    assert_eq!(waiter.after(0), (Waiting, "default/web: 192.0.2.2 has been told 2 of 3 times".into()));
    waiter.seen.probers.values_mut().for_each(|sources| sources[1].failures = 3);
    waiter.expect_after(1, Waiting, "the quiet period of 2s");
    waiter.expect_after(1, Released, "");
}

#[test]
fn a_one_off_request_is_no_prober_and_one_that_has_gone_is_not_waited_for() {
    let mut waiter = Waiter::for_last_pod();
    waiter.see(1, None, 0);
    waiter.see(27, Some(10), 0);
    waiter.expect_after(0, Released, "");
    waiter.see(25, Some(10), 0);
    waiter.expect_after(0, Waiting, "192.0.2.3");
}

#[test]
fn what_the_proxy_may_have_answered_counts_neither_as_told_nor_as_silence() {
    let mut waiter = Waiter::for_last_pod();
    waiter.see(100, Some(10), 50);
    waiter.answer_from_now();
    waiter.expect_after(5, Waiting, "told 0 of 3");
    let now = waiter.world.now;
    waiter.seen.probers.values_mut().for_each(|sources| sources[0].last_at = now);
    waiter.expect_after(0, Waiting, "told 1 of 3");
}

#[test]
fn an_agent_that_has_only_just_begun_gives_a_prober_time_to_come_by_twice() {
    let mut waiter = Waiter::for_last_pod();
    waiter.answer_from_now();
    waiter.expect_after(9, Waiting, "may not have come by yet");
    waiter.see(0, None, 1);
    waiter.expect_after(10, Waiting, "may not have come by yet");
    waiter.expect_after(2, Released, "");
}

#[test]
fn a_fast_prober_that_is_new_to_the_agent_does_not_hide_a_slower_one() {
    let mut waiter = Waiter::for_last_pod();
    waiter.answer_from_now();
    waiter.world.now += 9 * SECOND;
    waiter.see(0, Some(3), 3);
    waiter.expect_after(0, Waiting, "may not have come by yet");
}

#[test]
fn a_proxy_whose_count_may_be_of_the_pod_that_is_replaced_is_given_time() {
    for (age, seconds_to_release) in [(0, 4), (60, 2)] {
        let mut waiter = Waiter::new(Mode::BesideProxy, WEB, "");
        waiter.set_pods(&[(1, "here"), (2, "here")]);
        waiter.world.now += age * SECOND;
        waiter.set_pods(&[(1, TERMINATING), (2, "here")]);
        waiter.let_proxy_catch_up();
        waiter.expect_after(seconds_to_release - 1, Waiting, "quiet period");
        waiter.expect_after(1, Released, "");
    }
}

#[test]
fn a_balancer_whose_address_keeps_changing_cannot_be_followed() {
    let mut waiter = Waiter::for_last_pod();
    (0..5).for_each(|n| waiter.see(10 * n, None, 1));
    waiter.expect_after(0, Unknown, "ever new addresses");
}

#[test]
fn an_entrance_must_be_watched_for_a_whole_quiet_period() {
    let mut waiter = Waiter::for_last_pod();
    let entrance = Entrance { address: None, port: Family::V4.port(31000) };
    let traffic = EntranceTraffic { watched_since: waiter.world.now, last_connection: None };
    waiter.seen.entrances = Some([(entrance, traffic)].into());
    waiter.expect_after(1, Waiting, "quiet period");
    waiter.seen.entrances =
        Some([(entrance, EntranceTraffic { last_connection: Some(waiter.world.now), ..traffic })].into());
    waiter.expect_after(1, Waiting, "new connections still come to node port 31000");
    waiter.expect_after(1, Released, "");
    waiter.seen.entrances = Some([].into());
    waiter.expect_after(0, Unknown, "can be watched");
}

#[test]
fn no_balancer_is_waited_for_where_the_node_keeps_its_traffic() {
    for (spec, annotations, endpoints) in [
        (WEB, "", &[(1, TERMINATING), (2, "here")][..]),
        (WEB, "nodepulse.io/assume-endpoints: 1", &[(1, TERMINATING)]),
        ("type: NodePort, ports: [{port: 80, nodePort: 31000}]", "", &[(1, TERMINATING)]),
        ("ports: [{port: 80}]", "", &[]),
    ] {
        let mut waiter = Waiter::new(Mode::Standalone, spec, annotations);
        waiter.see(0, Some(10), 0);
        waiter.seen.entrances = Some([].into());
        waiter.set_pods(endpoints);
        waiter.expect_after(1, Waiting, "quiet period");
        waiter.expect_after(1, Released, "");
    }
}

#[test]
fn a_proxy_that_shows_no_count_is_given_time_and_one_that_is_away_is_waited_for() {
    let mut waiter = Waiter::new(Mode::BesideProxy, "ports: [{port: 80}]", "");
    waiter.set_pods(&[(1, TERMINATING)]);
    waiter.expect_after(3, Waiting, "quiet period");
    waiter.expect_after(1, Released, "");
    waiter.world.apply(Input::ProxyHealth(Err("refused".into())));
    waiter.expect_after(0, Waiting, "the service proxy is away");
}

#[test]
fn a_headless_service_that_publishes_a_terminating_pod_does_not_hold_it() {
    for (spec, state) in [("clusterIP: None", Released), ("ports: [{port: 80}]", Serving)] {
        let mut waiter = Waiter::new(Mode::Standalone, spec, "");
        let mut published = waiter.world.state.objects.slices(&waiter.world.web)[0].clone();
        published.local[0].terminating = true;
        waiter.world.apply(Input::Changed(Change::Slices(ObjectChange::Put(published))));
        waiter.expect_after(2, state, "");
    }
}

#[test]
fn what_the_agent_cannot_see_is_unknown_and_never_released() {
    let mut waiter = Waiter::for_last_pod();
    waiter.set_pods(&[]);
    waiter.expect_after(599, Released, "");
    waiter.expect_after(1, Unknown, "no EndpointSlice has a pod of that name");

    let lost_hook = HookStatus { attachments: Vec::new(), obstacles: vec!["detached".into()] };
    for fault in [Input::SourceLost("gone".into()), Input::Hooks(lost_hook), Input::LeaseLapsed(Lease::Short)] {
        let mut waiter = Waiter::for_last_pod();
        waiter.world.apply(fault);
        waiter.expect_after(0, Unknown, "the agent is not ready");
    }

    let mut waiter = Waiter::new(Mode::BesideProxy, WEB, "nodepulse.io/ignore: 'true'");
    waiter.set_pods(&[(1, TERMINATING), (9, "there")]);
    waiter.expect_after(60, Waiting, "has not caught up");
    waiter.let_proxy_catch_up();
    waiter.expect_after(60, Unknown, "its probers are not seen");
}

#[test]
fn a_node_is_not_released_while_its_drain_waits_or_misses_some_services() {
    let mut waiter = Waiter { leaver: Leaver::Node, ..Waiter::new(Mode::Standalone, WEB, "") };
    waiter.expect_after(0, Serving, "not drained");
    waiter.set_pods(&[(1, "here")]);
    waiter.world.set_node(node(&["spot"]));
    waiter.expect_after(60, Waiting, "default/web: the drain waits");
    waiter.world.set_node(node(&["drain"]));
    waiter.expect_after(2, Released, "");

    let mut waiter = Waiter::new(Mode::Standalone, "type: LoadBalancer, ports: [{port: 80, nodePort: 31000}]", "");
    waiter.leaver = Leaver::Node;
    waiter.world.state.settings.node_health_port = None;
    waiter.world.set_node(node(&["drain"]));
    waiter.expect_after(60, Unknown, "set --node-health-port");
}

#[test]
fn the_last_eight_changes_of_verdict_are_remembered_until_the_service_goes() {
    let (start, web) = (Instant::now(), "default/web".parse().unwrap());
    let mut log = VerdictLog::new(start);
    (0..20).for_each(|n| log.record(&web, Some(&Cause::Endpoints(n % 2, Scope::Node)), start + n * SECOND));
    let changes = log.history(&web, start + 20 * SECOND).changes;
    assert_eq!((changes.len(), changes[0].age_seconds, changes[0].verdict), (8, 1.0, Verdict::Bound));
    log.record(&web, Some(&Cause::NoSuchService), start);
    assert!(log.history(&web, start).changes.is_empty());
}
