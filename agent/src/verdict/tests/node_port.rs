//! Who answers the node-level port, and when a drain reaches it.

use nodepulse_common::wire::request::NodePath;

use super::{super::node_port::WhyNotInKernel, *};

impl World {
    pub(super) fn node_port(&self) -> NodePortAssessment {
        NodePortAssessment::new(&self.state, &NodeAssessment::new(&self.state, self.now), self.now).unwrap()
    }

    /// The statuses of `/healthz` and `/livez`, and the lease, if the kernel answers.
    fn node_offer(&self) -> Result<(u16, u16, Lease), WhyNotInKernel> {
        let NodePortAssessment { answer, lease, .. } = self.node_port();
        let status = |path| answer.as_ref().unwrap().status(path);
        lease.map(|lease| (status(NodePath::Healthz), status(NodePath::Livez), lease))
    }

    fn put_service(&mut self, spec: serde_json::Value) {
        let service = serde_json::from_value(json!({ "metadata": { "name": "shop" }, "spec": spec })).unwrap();
        self.apply(Input::Changed(Change::Services(ObjectChange::Put(Service::try_from(&service).unwrap()))));
    }

    fn set_shops_endpoints(&mut self, endpoints: &[(u8, &str)]) {
        self.apply(Input::Changed(Change::Slices(ObjectChange::Put(slice("shop", endpoints)))));
    }
}

/// A node beside a proxy that passes, with the Cluster Service `shop`, which has long been unchanged.
fn settled() -> World {
    let mut world = World::beside_a_healthy_proxy(0);
    world.apply(Input::ProxyNodePort(Some(true)));
    world.put_service(json!({ "type": "NodePort", "ports": [{ "port": 80, "nodePort": 31080 }] }));
    world.set_shops_endpoints(&[(1, "there")]);
    world.now += 10 * SECOND;
    world
}

#[test]
fn beside_a_proxy_it_passes_only_while_both_sides_do() {
    let mut world = World::beside_a_healthy_proxy(0);
    assert_eq!(world.node_offer(), Err(WhyNotInKernel::Unconfirmed));
    world.apply(Input::ProxyNodePort(None));
    assert_eq!(world.node_offer(), Err(WhyNotInKernel::Unconfirmed), "nothing may listen on that port");
    world.apply(Input::ProxyNodePort(Some(true)));
    assert_eq!(world.node_offer(), Ok((200, 200, Lease::Short)));
    world.apply(Input::ProxyNodePort(Some(false)));
    assert_eq!(world.node_offer(), Ok((503, 200, Lease::Short)));
    world.apply(Input::ProxyHealth(Ok(false)));
    assert_eq!(world.node_offer(), Ok((503, 503, Lease::Short)));
    assert!(world.node_port().answer.unwrap().eligible, "the fault is the proxy's, not the node's");
}

#[test]
fn a_drain_fails_healthz_alone_and_outlasts_the_agent_and_the_proxy() {
    let mut world = settled();
    world.set_node(node(&["drain"]));
    assert_eq!(world.node_offer(), Ok((503, 200, Lease::Long)));
    world.apply(Input::ProxyHealth(Err("refused".into())));
    world.now += 60 * SECOND;
    assert_eq!(world.node_offer(), Ok((503, 503, Lease::Long)));
    world.set_node(node(&["drain", "ignore"]));
    assert!(world.node_offer().is_err());
}

#[test]
fn it_stands_in_for_an_absent_proxy_only_while_the_rules_that_were_left_hold() {
    let while_away = |change: fn(&mut World)| {
        let mut world = settled();
        world.apply(Input::ProxyNodePort(None));
        change(&mut world);
        world.node_offer()
    };
    assert_eq!(while_away(|_| {}), Ok((200, 200, Lease::Long)));
    assert_eq!(while_away(|world| world.set_endpoints(&[(5, "here")])), Ok((200, 200, Lease::Long)), "a Local Service");
    assert_eq!(while_away(|world| world.now += 60 * SECOND), Err(WhyNotInKernel::Unconfirmed));
    let outdated = Err(WhyNotInKernel::OutdatedRules);
    assert_eq!(while_away(|world| world.set_shops_endpoints(&[(2, "there")])), outdated);
    assert_eq!(while_away(|world| world.apply(Input::SourceLost("gone".into()))), outdated);

    for (noticed_after, expected) in [(4, outdated), (5, Ok((200, 200, Lease::Long)))] {
        let mut world = settled();
        world.set_shops_endpoints(&[]);
        world.now += noticed_after * SECOND;
        world.apply(Input::ProxyNodePort(None));
        assert_eq!(world.node_offer(), expected, "it may have hung before it wrote the last change");
    }
}

#[test]
fn it_gives_way_to_any_service_that_uses_its_number() {
    let local = json!({ "type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": 10256 });
    for spec in [local, json!({ "type": "NodePort", "ports": [{ "port": 80, "nodePort": 10256 }] })] {
        let mut world = settled();
        world.put_service(spec);
        assert!(matches!(world.node_offer(), Err(WhyNotInKernel::Conflict(_))));
    }
    let mut world = settled();
    world.put_service(json!({ "externalIPs": ["192.0.2.9"], "ports": [{ "port": 10256 }] }));
    assert!(world.node_offer().is_ok(), "that address is not the node's");
}

#[test]
fn a_drain_by_taint_or_label_waits_for_another_node_and_then_holds_while_nothing_is_known() {
    for marked in [node(&["spot"]), Node { labels: vec!["pool".into(), "pool=old".into()], ..node(&[]) }] {
        let mut world = settled();
        let drain = |world: &World| {
            let drain = world.node_port().drain;
            (drain.applies(), drain.peers.join(","))
        };
        world.set_node(marked.clone());
        assert_eq!(drain(&world), (false, "there".into()));
        world.apply(Input::NodePortDrained(true));
        assert_eq!(drain(&world), (true, "there".into()));

        let autoscaled = Node { taints: vec!["ToBeDeletedByClusterAutoscaler".into()], ..node(&[]) };
        for (peer, applies) in
            [(Some(node(&[])), true), (Some(marked.clone()), false), (Some(autoscaled), false), (None, false)]
        {
            world.apply(Input::PeerForgotten("there".into()));
            world.apply(Input::Peer("there".into(), peer));
            assert_eq!(drain(&world), (applies, "there".into()));
        }
        world.set_shops_endpoints(&[(1, "here")]);
        assert_eq!(drain(&world), (false, String::new()), "no other node is known");
    }
}

#[test]
fn a_drain_finds_a_node_in_service_behind_neighbours_that_are_drained_too() {
    let mut world = settled();
    let names: Vec<_> = (0..100).map(|n| format!("node-{n:02}")).collect();
    world.set_shops_endpoints(&(1..).zip(names.iter().map(String::as_str)).collect::<Vec<_>>());
    world.set_node(node(&["spot"]));
    for _ in &names {
        for name in world.node_port().drain.peers {
            let peer = if &*name < "node-50" { node(&["spot"]) } else { node(&[]) };
            world.apply(Input::Peer(name, Some(peer)));
        }
    }
    assert!(world.node_port().drain.applies());
}

#[test]
fn without_the_api_server_only_a_drain_by_annotation_holds() {
    for (marked, healthz) in [(node(&["spot"]), 200), (node(&["drain"]), 503)] {
        let mut world = settled();
        world.set_node(marked);
        world.apply(Input::Peer("there".into(), Some(node(&[]))));
        assert_eq!(world.node_offer(), Ok((503, 200, Lease::Long)));
        world.apply(Input::SourceLost("gone".into()));
        assert_eq!(world.node_port().answer.unwrap().status(NodePath::Healthz), healthz);
    }
}

#[test]
fn a_drain_that_never_reached_the_port_does_not_begin_with_a_restart() {
    let mut world = World::new(Mode::BesideProxy);
    let node =
        NodeFacts { proxy_healthy: true, proxy_heard_at: Some(world.now), drained: true, ..NodeFacts::default() };
    world.apply(Input::Restored(Vec::new()));
    world.apply(Input::Inherited(Inheritance { node, confirmed: [].into(), handed_back: [].into(), node_port: None }));
    assert!(!world.node_port().drain.applies());
}

#[test]
fn with_all_nodes_drained_each_watches_only_a_few() {
    let mut world = settled();
    let names: Vec<_> = (0..100).map(|n| format!("node-{n}")).collect();
    let endpoints: Vec<_> = (1..).zip(names.iter().map(String::as_str).chain(["here"])).collect();
    world.set_shops_endpoints(&endpoints);
    world.set_node(node(&["spot"]));
    for _ in &names {
        for name in world.node_port().drain.peers {
            world.apply(Input::Peer(name, Some(node(&["spot"]))));
        }
    }
    assert_eq!((world.node_port().drain.peers.len(), world.node_offer()), (16, Ok((200, 200, Lease::Short))));
}

#[test]
fn until_the_first_sync_only_an_answer_that_was_still_given_is_given_on() {
    let after_restart = |stored: Option<StoredNodePort>| {
        let mut world = World::new(Mode::BesideProxy);
        let drained = stored.is_some_and(|stored| stored.is_drained);
        let node = NodeFacts { proxy_healthy: true, proxy_heard_at: Some(world.now), drained, ..NodeFacts::default() };
        world.apply(Input::Restored(Vec::new()));
        let inheritance = Inheritance { node, confirmed: [].into(), handed_back: [].into(), node_port: stored };
        world.apply(Input::Inherited(inheritance));
        world.node_offer()
    };
    let stored = StoredNodePort { number: 10256, healthz: 200, livez: 200, is_drained: false, is_handed_back: false };
    assert_eq!(after_restart(Some(stored)), Ok((200, 200, Lease::Short)));
    assert_eq!(after_restart(Some(StoredNodePort { healthz: 503, ..stored })), Ok((503, 200, Lease::Short)));
    let drained = StoredNodePort { healthz: 503, is_drained: true, ..stored };
    assert_eq!(after_restart(Some(drained)), Ok((503, 200, Lease::Long)));
    for other in
        [None, Some(StoredNodePort { is_handed_back: true, ..stored }), Some(StoredNodePort { number: 1, ..stored })]
    {
        assert_eq!(after_restart(other), Err(WhyNotInKernel::NotSynced));
    }
}
