//! The ways in which load balancers and scripts send health checks. None of them may see a reset.

use std::{
    io::{Read, Write},
    net::Shutdown,
    thread::sleep,
    time::Duration,
};

use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Host,
    client::{self, CLOUD, GET, OPTIONS, PROXY_V1, proxy_v2},
    eventually, haproxy, keepalived,
};

use crate::{PORT, WITHOUT_PROXY, web, web_node};

/// Counts the resets that a node's stack sends from now on. The kernel programs never send one.
fn count_resets(node: &Host) -> impl Fn() -> u64 {
    let before = node.counter("Tcp", "OutRsts");
    move || node.counter("Tcp", "OutRsts") - before
}

#[test]
fn every_kind_of_health_check_is_answered_without_a_reset() {
    for flags in [&format!("{WITHOUT_PROXY} --datapath xdp"), WITHOUT_PROXY, "--datapath userspace"] {
        let (lab, node) = web_node();
        let agent = node.agent(flags);
        let resets = count_resets(&node.host);
        let v2 = proxy_v2();
        lab.lb.enter();
        for to in [node.v4(PORT), node.v6(PORT)] {
            let v1_joined = [PROXY_V1, GET].concat();
            let v2_joined = [&v2, GET].concat();
            let in_kernel: [&[&[u8]]; 7] = [
                &[CLOUD],
                &[OPTIONS],
                &[&v2, GET],
                &[PROXY_V1, GET],
                &[&v1_joined],
                &[&v2_joined],
                &[b"GET / HTTP/1.0\n\n"],
            ];
            let by_hyper = || node.host.run(|| agent.metric("probes_total", &["userspace"]));
            let before = by_hyper();
            for pieces in in_kernel {
                let reply = client::send(to, pieces).unwrap();
                assert_eq!(reply.summary(), (200, 2), "{flags}");
                // Envoy and Google Cloud would use the connection again.
                assert!(pieces != [CLOUD] || reply.header("connection") == Some("close"));
            }
            assert_eq!(by_hyper() - before, if flags.contains("userspace") { 7.0 } else { 0.0 });

            // A script that writes a byte at a time, with and without Nagle's algorithm.
            for (request, nodelay) in [(GET, true), (GET, false), (&v1_joined, true), (&v2_joined, false)] {
                let mut stream = client::connect(to).unwrap();
                stream.set_nodelay(nodelay).unwrap();
                assert_eq!(
                    client::exchange(&mut stream, &request.chunks(1).collect::<Vec<_>>()).unwrap().status,
                    200,
                    "{flags}"
                );
            }
            for request in [GET, client::VERBOSE] {
                let mut half_closed = client::connect(to).unwrap();
                half_closed.write_all(request).and_then(|()| half_closed.shutdown(Shutdown::Write)).unwrap();
                assert_eq!(client::exchange(&mut half_closed, &[]).unwrap().status, 200, "{flags}");
            }

            // TCP-only checks, which end with a FIN or a RST, at once or later.
            for wait in [0, 1500] {
                let mut ends_with_fin = client::connect(to).unwrap();
                let ends_with_reset = client::connect(to).unwrap();
                sleep(Duration::from_millis(wait));
                ends_with_fin.shutdown(Shutdown::Write).unwrap();
                assert_eq!(ends_with_fin.read_to_end(&mut Vec::new()).unwrap(), 0);
                socket2::SockRef::from(&ends_with_reset).set_linger(Some(Duration::ZERO)).unwrap();
            }
        }
        eventually("every connection has ended", String::new(), || lab.lb.sh("ss -Htn exclude time-wait"));
        assert_eq!(resets(), 0, "{flags}");
    }
}

#[test]
fn haproxy_follows_the_answer_plain_and_with_proxy_headers() {
    let (lab, node) = web_node();
    let _agent = node.agent(WITHOUT_PROXY);
    let resets = count_resets(&node.host);
    let to = node.v4(PORT);
    // The interval is also the time that a check has to connect, so many checks take many servers.
    let servers = format!("20 {to} check inter 3s rise 1 fall 1");
    let _haproxy = haproxy(
        &lab.lb,
        &format!(
            "defaults\n mode http\n timeout connect 5s\n timeout client 5s\n timeout server 5s\n timeout check 5s\n\
         listen stats\n bind 127.0.0.1:8404\n stats enable\n stats uri /\n\
         backend nodes\n option httpchk\n server-template plain {servers}\n\
         server-template v1- {servers} send-proxy check-send-proxy\n\
         server-template v2- {servers} send-proxy-v2 check-send-proxy\n"
        ),
    );
    let column = |name| crate::weights::haproxy_column(&lab.lb, name);
    eventually("all are up", vec!["200".to_owned(); 60], || column("check_code"));
    eventually("many checks have passed", true, || node.count(Hook::Tc, Outcome::Healthy) > 150);
    assert_eq!(column("chkfail"), ["0"; 60]);

    node.set_manifests(&web(0));
    eventually("all are down", vec!["DOWN".to_owned(); 60], || column("status"));
    // HAProxy shows 0 while a check is in flight.
    eventually("the reason is the status", vec!["503".to_owned(); 60], || column("check_code"));
    assert_eq!(resets(), 0);
}

#[test]
#[ignore = "needs IPVS: `old_kernels` runs it in a guest"]
fn keepalived_follows_the_answer() {
    let (lab, node) = web_node();
    let _agent = node.agent(WITHOUT_PROXY);
    let resets = count_resets(&node.host);
    let check = "HTTP_GET {\n url {\n path /healthz\n status_code 200\n }\n retry 0\n connect_timeout 5\n warmup 0\n }";
    let keepalived = keepalived(
        &lab.lb,
        &format!(
            "virtual_server 198.18.50.1 80 {{\n delay_loop 0.1\n lb_algo rr\n lb_kind NAT\n protocol TCP\n alpha\n\
         real_server {} {PORT} {{\n {check}\n }}\n}}\n",
            node.v4(0).ip()
        ),
    );
    keepalived.await_log("success");
    eventually("many checks have passed", true, || node.count(Hook::Tc, Outcome::Healthy) > 20);
    assert!(!keepalived.log().contains("HTTP_CHECK on service"));

    node.set_manifests(&web(0));
    keepalived.await_log("HTTP_CHECK on service");
    assert_eq!(resets(), 0);
}
