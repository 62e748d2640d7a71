//! What is shipped: the tarball, the image and the chart.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use nix::mount::{MsFlags, mount};
use nodepulse::kernel::Maps;
use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{Artefact, Cluster, KubeProxy, Lab, Podman, checkout, eventually, gateway, objects::*, run, tool};
use serde_json::{Value, json};

use crate::{PORT, assert_all_ok, web, web_node};

const CHART: &str = "deploy/helm/nodepulse";

/// The objects that the chart renders with these flags.
fn render(flags: &str) -> Vec<Value> {
    let mut helm = Command::new(tool("helm"));
    helm.current_dir(checkout()).args(["template", "nodepulse", CHART, "--namespace", "kube-system"]);
    serde_saphyr::from_multiple(&run(helm.args(flags.split_whitespace()))).unwrap()
}

#[test]
fn the_tarballs_binary_needs_no_library_and_finds_the_api_server_by_name() {
    let (lab, node) = web_node();
    let tarball = fs::read_to_string(Artefact::TarballPath.path()).unwrap();
    let folder = lab.folder("unpacked");
    let in_dist = |program: &str| {
        let mut command = Command::new(tool(program));
        command.current_dir(Path::new(&tarball).parent().unwrap());
        command
    };
    run(in_dist("sha256sum").args(["--check", &format!("{tarball}.sha256")]));
    run(in_dist("tar").args(["--strip-components=1", "-xf", &tarball, "-C"]).arg(&folder));
    assert!(fs::read_to_string(folder.join("completions/nodepulse.bash")).unwrap().contains("--enable-probes"));
    for program in ["nodepulse", "kubectl-nodepulse"] {
        assert!(!run(Command::new(tool("readelf")).arg("--dynamic").arg(folder.join(program))).contains("NEEDED"));
    }
    let krew = fs::read_to_string(tarball.replace(".tar.gz", ".krew.yaml")).unwrap();
    let platform = &serde_saphyr::from_str::<Value>(&krew).unwrap()["spec"]["platforms"][0];
    assert!(run(in_dist("sha256sum").arg(&tarball)).starts_with(platform["sha256"].as_str().unwrap()));
    assert!(folder.join(platform["bin"].as_str().unwrap()).is_file());

    let cluster = Cluster::start(&lab, &node);
    cluster.apply(&web(2));
    for (words, completion) in [
        ("ex", "explain"),
        ("explain w", "web"),
        ("drain ''", "worker-1"),
        ("drain x --w", "--wait"),
        ("status -o j", "json"),
        ("-n kube-s", "kube-system"),
        ("-n kube-system explain w", ":4"),
    ] {
        // The plugin offers nothing rather than keep a shell waiting for a slow API server.
        let command = format!("PATH={}:$PATH kubectl __complete nodepulse {words}", folder.display());
        eventually(words, Some(completion.into()), || cluster.shell(&command).lines().next().map(String::from));
    }
    lab.serve_dns();
    // Only the lab's own mount namespace sees this mount.
    let resolver = lab.file("resolv.conf", "nameserver 198.18.0.1\n");
    mount(Some(&resolver), "/etc/resolv.conf", None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
    let by_name =
        lab.file("kubeconfig", fs::read_to_string(&cluster.kubeconfig).unwrap().replace("198.18.0.1", "api.lab.test"));
    let flags = format!("--kubeconfig {} --mode standalone", by_name.display());
    let agent = node.start_build(&folder.join("nodepulse"), None, &flags).ready();
    agent.freeze();
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
    assert_eq!(node.count(Hook::Tc, Outcome::Healthy), 1);
}

/// `--reuse-values` takes the old chart's defaults too, so every newer value is absent.
#[test]
fn a_release_of_the_released_chart_goes_from_observing_to_a_canary_to_all_nodes() {
    let lab = Lab::new();
    let cluster = Cluster::start(&lab, &lab.node());
    // Each DaemonSet's name, whether it observes, and where it runs.
    let upgrade = |flags: &str| {
        cluster.shell(&format!("helm upgrade nodepulse {CHART} -n kube-system {flags}"));
        let describe = |set: &Value| {
            let pod = &set["spec"]["template"]["spec"];
            let required = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
            let observes = pod["containers"][0]["args"].as_array().unwrap().contains(&json!("--observe"));
            let operator = &required["nodeSelectorTerms"][0]["matchExpressions"][0]["operator"];
            json!([set["metadata"]["name"], observes, pod["nodeSelector"], operator])
        };
        let sets = cluster.must("GET", "/apis/apps/v1/daemonsets", &Value::Null);
        sets["items"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>()
    };
    let released = Artefact::ReleasedChart.path();
    let linux = json!({ "kubernetes.io/os": "linux" });
    let everywhere = |observes| [json!(["nodepulse", observes, linux, null])];

    cluster.shell(&format!("helm install nodepulse {} -n kube-system --set observe=true", released.display()));
    assert_eq!(upgrade("--reuse-values"), everywhere(true));
    assert_eq!(
        upgrade("--reuse-values --set canary=true"),
        [json!(["nodepulse", true, linux, "NotIn"]), json!(["nodepulse-canary", false, linux, "In"])]
    );
    assert_eq!(upgrade("--reuse-values --set observe=false,canary=false"), everywhere(false));

    // A release that picked its canary with `nodeSelector`, and then tried in vain to remove the key.
    cluster.shell(&format!("helm upgrade nodepulse {} -n kube-system --reset-values", released.display()));
    for value in ["canary", "null", "null"] {
        let flags = format!("-n kube-system --reuse-values --set nodeSelector.nodepulse={value}");
        cluster.shell(&format!("helm upgrade nodepulse {} {flags}", released.display()));
    }
    assert_eq!(upgrade("--reset-then-reuse-values --set nodeSelector.nodepulse=null"), everywhere(false));
    assert_eq!(upgrade("--reuse-values"), everywhere(false));
}

#[test]
fn the_usual_settings_of_a_daemon_set_reach_its_pods_and_leave_the_canary_its_nodes() {
    let lab = Lab::new();
    let cluster = Cluster::start(&lab, &lab.node());
    let digest = format!("sha256:{}", "a".repeat(64));
    let pool = |name| json!({ "key": "pool", "operator": "In", "values": [name] });
    let required = |terms: [Value; 2]| {
        let terms = terms.map(|expressions| json!({ "matchExpressions": expressions }));
        json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } } })
    };
    let values = json!({
        "observe": true, "canary": true, "holdNodeRemoval": { "enabled": true },
        "affinity": required([json!([pool("a")]), json!([pool("b")])]),
        "podLabels": { "team": 7, "app.kubernetes.io/name": "other" }, "podAnnotations": { "note": "a: \"b\"\n" },
        "extraEnv": [{ "name": "RUST_LOG", "value": "debug" }],
        "image": { "digest": digest }, "seLinuxOptions": { "type": "spc_t" },
    });
    let values = lab.file("values.json", values.to_string());
    cluster.shell(&format!("helm install nodepulse {CHART} -n kube-system -f {}", values.display()));

    for (name, operator) in [("nodepulse", Some("NotIn")), ("nodepulse-canary", Some("In")), ("nodepulse-hold", None)] {
        let set = cluster.must("GET", &format!("/apis/apps/v1/namespaces/kube-system/daemonsets/{name}"), &Value::Null);
        let (metadata, pod) = (&set["spec"]["template"]["metadata"], &set["spec"]["template"]["spec"]);
        let canary =
            operator.map(|operator| json!({ "key": "nodepulse.io/canary", "operator": operator, "values": ["true"] }));
        let term = |name| [pool(name)].into_iter().chain(canary.clone()).collect();
        assert_eq!(pod["affinity"], required([term("a"), term("b")]));
        assert_eq!([&metadata["labels"]["team"], &metadata["annotations"]["note"]], ["7", "a: \"b\"\n"]);
        let container = &pod["containers"][0];
        assert_eq!(container["image"], format!("nodepulse@{digest}"));
        if operator.is_some() {
            assert_eq!(container["env"].as_array().unwrap().last().unwrap()["name"], "RUST_LOG");
            assert_eq!(container["securityContext"]["seLinuxOptions"]["type"], "spc_t");
        }
    }
}

#[test]
fn every_value_becomes_flags_that_the_agent_takes() {
    let (_lab, node) = web_node();
    let values = "--set mode=standalone,datapath=tc,logFormat=json,lease=1m,nodeHealthPort=10256,agentCheckPort=10292,proxyHealthUrl=none \
                  --set interfaces={eth0},nodePortAddresses={198.18.0.0/15},probeSources={198.18.0.0/16,fd18::/16} \
                  --set drainOnTaints={example.com/spot},drainOnLabels={pool=old},extraArgs={--probe-rate=5},probes.enabled=true";
    let daemon_set = render(values).into_iter().find(|object| object["kind"] == "DaemonSet").unwrap();
    let arguments: Vec<String> =
        serde_json::from_value(daemon_set["spec"]["template"]["spec"]["containers"][0]["args"].clone()).unwrap();
    assert_eq!(arguments.len(), 16, "{arguments:?}");
    let _agent = node.agent(&arguments[1..].join(" ").replace("$(NODE_IP)", &node.v6(0).ip().to_string()));
    assert_eq!(node.lb.get(node.v6(10291), "/health/default/web").unwrap().status, 200);
}

/// The metrics that a text names.
pub fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("nodepulse_")).collect()
}

#[test]
fn the_image_runs_as_the_chart_says_in_both_privilege_settings_and_leaves_no_trace() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    let podman = Podman::new(&lab, &node);
    assert!(podman.image_size() < 20_000_000, "{} bytes", podman.image_size());
    lab.serve_dns();
    cluster.install(&gateway::crds());
    cluster
        .install(&["PodMonitor", "PrometheusRule"].map(|kind| gateway::any_crd("monitoring.coreos.com", "v1", kind)));

    let web_pod = node.pod();
    let shadow_pod = node.pod();
    let _production = web_pod.workload("");
    let shadow = shadow_pod.workload("record");
    let probed = container("app").with("readinessProbe", json!({ "httpGet": { "port": 8080 } }));
    cluster.apply(&[
        service("web", PORT)
            .annotated("weight-per-endpoint", "20")
            .annotated("probe-period", "1s")
            .annotated("adaptive-weight", "true"),
        pod_object("web", &web_pod, &[probed]),
        slice("web", "web", &[endpoint(web_pod.v4)]),
        cluster_ip("shadow"),
    ]);
    cluster.apply(&backing("shadow", &shadow_pod));
    let _proxy = KubeProxy::start(&node, &cluster, "iptables", KubeProxy::EAGER);
    let stored = |kind: &str, name: &str| {
        cluster.must("GET", &format!("/apis/apps/v1/namespaces/kube-system/{kind}/{name}"), &Value::Null)
    };
    let pins = Path::new("/sys/fs/bpf/nodepulse");
    let answer = || lab.lb.health_check(node.v4(PORT));

    for privileged in [true, false] {
        let install = |values: &str| {
            cluster.shell(&format!(
                "helm install nodepulse {CHART} -n kube-system --set image.repository=localhost/nodepulse,privileged={privileged},{values}"
            ))
        };
        install(&format!(
            "probes.enabled=true,mirroring.enabled=true,adaptiveWeights.enabled=true,agentCheckPort=10292,lease=5s,\
             apiServer.host=api.lab.test,hostPaths.cgroup={},\
             monitoring.podMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.release=a",
            node.cgroup().display()
        ));
        let daemon_set = stored("daemonsets", "nodepulse");
        assert_eq!(daemon_set["spec"]["template"]["spec"]["hostNetwork"], true);
        let agent = podman.start(&node, &cluster, &daemon_set, "containers");
        let writer = podman.start(&node, &cluster, &stored("deployments", "nodepulse-route-status"), "containers");

        let spec = &daemon_set["spec"]["template"]["spec"]["containers"][0];
        let monitor =
            |path: &str| lab.lb.get(node.v4(spec["ports"][0]["containerPort"].as_u64().unwrap() as u16), path);
        let own_probes =
            ["livenessProbe", "readinessProbe"].map(|probe| spec[probe]["httpGet"]["path"].as_str().unwrap());
        for path in own_probes.into_iter().chain(["/probes/default/web/app/readyz"]) {
            eventually(path, Some(200), || monitor(path).ok().map(|reply| reply.status));
        }
        eventually("the weighted answer", Ok((200, 20)), answer);
        assert!(Maps::open(pins).unwrap().count(Hook::Tc, Outcome::Healthy) > 0);
        assert_eq!(lab.lb.get(node.v4(PORT), "/?verbose").unwrap().json()["weight"], 20);
        assert!(agent.exec("nodepulse status").contains("default/web"));
        let report = agent.exec("nodepulse check");
        assert_all_ok(&report);
        crate::assert_has(&report, &["tap ", "meter ", "running agent "]);

        let route = gateway::route("main", json!([{ "filters": [gateway::mirror("shadow")] }]));
        let route = route.annotated("mirror-compare", "status");
        cluster.apply(std::slice::from_ref(&route));
        eventually("the route is accepted", json!("True"), || {
            cluster.fetch(&route)["status"]["parents"][0]["conditions"][0]["status"].clone()
        });
        let target = format!("/{privileged}");
        eventually("a request is mirrored", true, || {
            lab.lb.get((web_pod.v4, 8080).into(), &target).unwrap();
            shadow.records().iter().any(|record| record.line.ends_with(&target))
        });
        let files = ["alerts.yaml", "dashboard.json"]
            .map(|name| fs::read_to_string(checkout().join(CHART).join("files").join(name)).unwrap());
        assert!(files.iter().all(|file| !metric_names(file).is_empty()), "the alerts and the dashboard name metrics");
        eventually("the metrics that are named and absent", Vec::new(), || {
            lab.lb.get((web_pod.v4, 8080).into(), "/").unwrap();
            metric_names(&files.concat())
                .difference(&metric_names(&monitor("/metrics").unwrap().body))
                .map(ToString::to_string)
                .collect()
        });
        crate::manual::assert_metrics_are_documented(&monitor("/metrics").unwrap().body);

        cluster.delete(&route);
        cluster.shell("helm uninstall nodepulse -n kube-system");
        agent.stop();
        writer.stop();
        assert!(Maps::open(pins).unwrap().lease_left().as_secs() < 5);
        eventually("kube-proxy answers again", Ok((200, 1)), answer);

        install("cleanup=true");
        let cleanup = stored("daemonsets", "nodepulse-cleanup");
        assert!(podman.start(&node, &cluster, &cleanup, "initContainers").process.wait().success());
        assert!(!pins.exists());
        let staying = podman.start(&node, &cluster, &cleanup, "containers");
        staying.process.await_log("Nothing to remove");
        staying.stop();
        cluster.shell("helm uninstall nodepulse -n kube-system");
    }
}
