//! The agent and kubelet run the same probes against servers at the edge of what Go's client takes.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use nix::sched::{CloneFlags, setns};
use nodepulse_lab::{
    Host, Lab,
    kubernetes::{Kubernetes, MONITOR_PORT, eventually_slowly},
    nginx,
    objects::*,
    tls_directives,
};
use serde_json::{Value, json};

/// What kubelet finds, and the status that the agent gives for it.
const PASSES: (bool, u16) = (true, 200);
const FAILS: (bool, u16) = (false, 503);
const NOT_RUN: (bool, u16) = (true, 404);

/// The response's head for a request's target.
fn head(target: &str) -> String {
    let redirect = |to: &str| format!("302 Found\r\nLocation: {to}");
    let headers = |count| (0..count).fold("200 OK".to_owned(), |head, n| format!("{head}\r\nX-{n}: a"));
    match target {
        "/brackets" => redirect("/ok?c[]=db"),
        "/percent" => redirect("/ok?full=100%&{a|b}"),
        "/bad-escape" => redirect("/100%"),
        "/nowhere" => redirect(""),
        "/many" => headers(120),
        "/very-many" => headers(5000),
        "/folded" => "200 OK\r\nX-A: one\r\n two\r\nX-B : three".into(),
        "/no-reason" => "200".into(),
        "/hint" => "103 Early Hints\r\n\r\nHTTP/1.1 200 OK".into(),
        "/ok" | "/ok?c[]=db" | "/ok?full=100%&{a|b}" | "/100%25%3Fa" => "200 OK".into(),
        _ => "404 Not Found".into(),
    }
}

/// Serves so many requests that the test is over first.
fn serve(listener: &TcpListener) {
    for mut stream in listener.incoming().take(100_000).flatten() {
        let lines: Vec<_> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let target = lines.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        let _ = stream.write_all(format!("HTTP/1.1 {}\r\nContent-Length: 0\r\n\r\n", head(target)).as_bytes());
    }
}

#[test]
fn the_agent_finds_what_kubelet_finds_or_says_that_it_cannot() {
    let plain = |path: &str| json!({ "port": 8080, "path": path });
    let tls = |port: u16| json!({ "port": port, "scheme": "HTTPS" });
    let cases = [
        (plain("/absent"), FAILS),
        (plain("/brackets"), PASSES),
        (plain("/percent"), PASSES),
        (plain("/bad-escape"), FAILS),
        (plain("/nowhere"), PASSES),
        (plain("/many"), PASSES),
        (plain("/very-many"), NOT_RUN),
        (plain("/folded"), PASSES),
        (plain("/no-reason"), PASSES),
        (plain("/hint"), PASSES),
        (plain("/100%?a"), PASSES),
        (plain("http://shop.test/ok"), PASSES),
        (tls(8441), NOT_RUN),
        (tls(8442), NOT_RUN),
        (tls(8443), PASSES),
        (tls(8080), FAILS),
    ];
    let lab = Lab::new();
    let kubernetes = Kubernetes::start(&lab, 1);
    let worker = &kubernetes.workers[0];
    kubernetes.install_chart("probes.enabled=true,minReadySeconds=0");

    let container = |(n, (get, _)): (usize, &(Value, _))| {
        let probe = json!({ "httpGet": get, "periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 1 });
        json!({ "name": format!("c{n}"), "image": "localhost/lab:1", "args": [n.to_string()], "readinessProbe": probe })
    };
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "odd", "namespace": "default", "labels": { "app": "odd" } },
        "spec": { "containers": cases.iter().enumerate().map(container).collect::<Vec<_>>() },
    });
    let service = cluster_ip("odd").with("spec.selector", json!({ "app": "odd" })).annotated("probe-period", "2s");
    kubernetes.api.apply(&[service, pod.clone()]);

    let first = || worker.processes(&["busybox", "sleep", "86400", "0"]).pop();
    eventually_slowly("the pod runs", true, || first().is_some());
    let namespace = File::open(format!("/proc/{}/ns/net", first().unwrap())).unwrap();
    let host = thread::spawn(move || setns(namespace, CloneFlags::CLONE_NEWNET).map(|()| Host::current()));
    let host = host.join().unwrap().unwrap();
    let listener = host.run(|| TcpListener::bind("0.0.0.0:8080")).unwrap();
    thread::spawn(move || serve(&listener));
    let servers = format!(
        "{} server {{ listen 8441 ssl; ssl_protocols TLSv1.2; ssl_ciphers ECDHE-RSA-AES128-SHA; return 200; }}\n\
         server {{ listen 8442 ssl; ssl_ecdh_curve secp521r1; return 200; }}\n\
         server {{ listen 8443 ssl http2; if ($server_protocol != HTTP/2.0) {{ return 505; }} return 200; }}",
        tls_directives(&lab.lb)
    );
    let _nginx = nginx(&host, &servers);

    eventually_slowly("the probes with other results", Vec::new(), || {
        let statuses = kubernetes.api.fetch(&pod)["status"]["containerStatuses"].clone();
        let differing = cases.iter().enumerate().filter_map(|(n, (get, expected))| {
            let mut statuses = statuses.as_array().into_iter().flatten();
            let is_ready = statuses.any(|status| status["name"] == format!("c{n}") && status["ready"] == true);
            let ours = worker.lb.get(worker.v4(MONITOR_PORT), &format!("/probes/default/odd/c{n}/readyz")).unwrap();
            ((is_ready, ours.status) != *expected).then(|| format!("{get}: {is_ready}, {}", ours.status))
        });
        differing.collect()
    });
}
