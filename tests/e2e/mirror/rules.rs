//! Rates, and who may be tapped and sent to.

use nodepulse_lab::{Cluster, KubeProxy, client::Connection, nginx};
use serde_json::json;

use super::*;

const NGINX: &str = "server { listen 8080; keepalive_requests 1000000; return 200; }";

#[test]
fn rates_hold_through_kube_proxys_nat_with_and_without_keep_alive() {
    const REQUESTS: usize = 2000;
    let setup = MirrorLab::new();
    let _production = nginx(&setup.web_pod.host, NGINX);
    let cluster = Cluster::start(&setup.lab, &setup.node);
    let exposed = |web: Value| web.with("spec.type", "NodePort").with("spec.ports.0.nodePort", 30080);
    cluster.apply(&setup.objects(exposed(cluster_ip("web"))));
    let _proxy = KubeProxy::start(&setup.node, &cluster, "iptables", KubeProxy::EAGER);
    let agent = setup.node.agent_in(&cluster, MIRRORING);
    let to = setup.node.v4(30080);
    eventually("the node port works", true, || setup.lab.lb.get(to, "/").is_ok());
    let mut pooled = Connection::open(to);
    pooled.ask(&[&get("/before", "")]);

    for (rate, text, share) in
        [("20", "20%", 0.2), ("25/50", "25/50", 0.5), ("35", "35%", 0.35), ("100", "100%", 1.0), ("0", "0%", 0.0)]
    {
        cluster.apply(&[dual_stack(exposed(mirrored(rate)))]);
        await_reason(
            &setup,
            &agent,
            &format!(": {text} of requests to default/shadow:80: {}", if share > 0.0 { "1 endpoint" } else { "" }),
        );
        await_tap(&agent, share > 0.0);
        assert_rate(share, |trial| {
            let paths = ["pooled", "fresh"].map(|kind| format!("/{rate}/{trial}/{kind}"));
            for n in 0..REQUESTS {
                pooled.ask(&[&get(&paths[0], "")]);
                Connection::open(to).ask(&[&get(&paths[1], "")]);
                if n % 250 == 0 {
                    final_outcomes(&agent);
                }
            }
            assert_eq!(
                final_outcomes(&agent).into_keys().collect::<Vec<_>>(),
                ["sent_2xx"],
                "the kernel copied no others"
            );
            paths.map(|path| (setup.mirrored().iter().filter(|line| **line == format!("GET {path}")).count(), REQUESTS))
        });
    }
}

#[test]
fn one_in_a_thousand_of_two_hundred_thousand() {
    let setup = MirrorLab::new();
    let _production = nginx(&setup.web_pod.host, NGINX);
    let agent = setup.agent(mirrored("1/1000"), "");
    let mut connection = Connection::open(setup.v4());
    let request = get("/", "");
    assert_rate(0.001, |_| {
        let before = setup.mirrored().len();
        for _ in 0..200_000 {
            assert_eq!(connection.status(&request), 200);
        }
        assert_eq!(final_outcomes(&agent).into_keys().collect::<Vec<_>>(), ["sent_2xx"]);
        [(setup.mirrored().len() - before, 200_000)]
    });
}

#[test]
fn a_hand_written_slice_can_aim_neither_end() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let cluster = Cluster::start(&setup.lab, &setup.node);
    let pod = |name: &str, pod: &Pod| pod_object(name, pod, &[container("app")]);
    let foreign = |object: Value| object.with("metadata.namespace", "kube-public");
    let names = |name: &str, namespace: &str| json!({ "kind": "Pod", "name": name, "namespace": namespace });
    let aimed = |name: &str, pod: &Pod, target: Value| slice(name, name, &[endpoint(pod.v4).with("targetRef", target)]);
    let web = &setup.web_pod;
    let shadow = &setup.shadow_pod;
    cluster.apply(&[
        mirrored("100").annotated("mirror-strip-headers", "Authorization, cookie"),
        cluster_ip("shadow"),
        foreign(pod("web", web)),
        foreign(pod("shadow", shadow)),
        aimed("web", web, names("web", "kube-public")),
        aimed("shadow", shadow, names("shadow", "kube-public")),
    ]);
    let agent = setup.node.agent_in(&cluster, &format!("{MIRRORING} --mode standalone"));
    let request =
        || Connection::open(setup.v4()).ask(&[&get("/", "AUTHORIZATION: secret\r\nCookie: secret\r\nX-Kept: 1\r\n")]);
    await_reason(&setup, &agent, "not tapped: no Pod of the Service's namespace owns the address");

    cluster.apply(&[pod("web", web)]);
    await_reason(&setup, &agent, "not tapped: several Pods claim the address");
    assert_tap_stays_off(&agent);
    cluster.delete(&foreign(pod("web", web)));
    await_tap(&agent, true);

    // Another namespace's Pod, by name and by address; a Pod that has another address; and one on the host's network.
    cluster.apply(&[pod("host", shadow).with("spec.hostNetwork", true)]);
    for (count, target) in
        (1..).zip([names("shadow", "kube-public"), Value::Null, names("web", "default"), names("host", "default")])
    {
        cluster.apply(&[slice("shadow", "shadow", &[])]);
        await_reason(&setup, &agent, "shadow:80, without authorization and cookie: no ready endpoint");
        cluster.apply(&[aimed("shadow", shadow, target)]);
        await_reason(&setup, &agent, "no Pod of its namespace owns its endpoints' addresses");
        request();
        assert_outcomes(&agent, &[("no_shadow", count)]);
    }

    let remote = pod("remote", shadow).with("spec.nodeName", "worker-2");
    cluster.apply(&[remote.clone(), aimed("shadow", shadow, names("remote", "default"))]);
    await_reason(&setup, &agent, "1 endpoint(s)");
    request();
    assert_outcomes(&agent, &[("no_shadow", 4), ("sent_2xx", 1)]);
    let headers = ["host: shop.test", "x-kept: 1", "x-nodepulse-mirror: default/web"];
    let copied = setup.shadow.records().into_iter().flat_map(|record| record.headers);
    assert_eq!(copied.filter(|header| !header.starts_with("x-nodepulse-mirror-id")).collect::<Vec<_>>(), headers);

    // The slice stays as it is, while the address may go to anyone.
    cluster.delete(&remote);
    await_reason(&setup, &agent, "no Pod of its namespace owns its endpoints' addresses");
    cluster.delete(&pod("web", web));
    await_tap(&agent, false);
}
