//! What the commands of the kubectl plugin, and the chart's hold on nodes, must bring about.

use nodepulse_lab::{
    haproxy,
    kubernetes::{HEALTH_PORT, NODE_PORT, eventually_slowly},
};

use super::cluster::{ManualCluster, PLAIN};

/// Runs a command, and checks that its output has these pieces, whatever the widths of its columns.
#[track_caller]
pub fn prints(cluster: &ManualCluster, command: &str, pieces: &[&str]) {
    let text = cluster.run(command);
    let single_spaced = text.split_whitespace().collect::<Vec<_>>().join(" ");
    println!("{text}");
    assert!(pieces.iter().all(|piece| single_spaced.contains(piece)), "not all of {pieces:?}");
}

/// Starts a load balancer that checks the first node every second, and waits until it has done so a few times.
fn start_balancer(cluster: &mut ManualCluster) {
    let (node, check) = (cluster.first().v4(NODE_PORT), format!("check port {HEALTH_PORT} inter 1s fall 2"));
    let config = format!(
        "global\n log stdout local0\nlisten web\n log global\n bind 127.0.0.1:8000\n option httpchk\n\
         server first {node} source 198.18.0.1 {check}\n"
    );
    let answered = |cluster: &ManualCluster| cluster.first().metric("nodepulse_probes_total");
    let before = answered(cluster);
    cluster.fake_servers.push(haproxy(&cluster.lab.lb, &config));
    eventually_slowly("the load balancer has checked", true, || answered(cluster) >= before + 3.0);
}

#[track_caller]
fn assert_balancer_has_let_go(cluster: &ManualCluster) {
    assert!(cluster.fake_servers.last().unwrap().log().contains("web/first is DOWN"));
}

pub fn explains_one_nodes_changes(cluster: &mut ManualCluster, command: &str) {
    prints(cluster, command, &["[ok] default/web", "ago fail node drained by nodepulse.io/drain"]);
}

pub fn drains_until_released(cluster: &mut ManualCluster, command: &str) {
    start_balancer(cluster);
    // So that the load balancer is still awaited when the plugin first asks.
    cluster.kubernetes.kubectl("annotate service web nodepulse.io/unhealthy-threshold=10");
    prints(cluster, command, &["198.18.0.1 has been told", "node/worker-1 is released, after"]);
    assert_balancer_has_let_go(cluster);
    prints(cluster, "kubectl nodepulse explain web", &["1 in, 2 out", "Letting go of the node (worker-1): "]);
}

pub fn undrains(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    cluster.await_answers(PLAIN);
}

pub fn lets_a_user_look(cluster: &mut ManualCluster, command: &str) {
    let as_reader = |arguments: &str| format!("kubectl nodepulse --as reader {arguments} 2>&1 || true");
    prints(cluster, &as_reader("status"), &["cannot list the agents", "forbidden"]);
    cluster.run(command);
    cluster.run("kubectl -n kube-system create rolebinding reader --role nodepulse-reader --user reader");
    eventually_slowly("the reader may look", true, || cluster.run(&as_reader("status")).contains("worker-3"));
    prints(cluster, &as_reader("status"), &["There may be nodes without an agent"]);
    prints(cluster, &as_reader("drain worker-1"), &["cannot annotate the node worker-1", "forbidden"]);
}

/// Does what Karpenter does: it taints the node, evicts the pods that do not tolerate that, and waits until they are gone.
pub fn holds_a_node_until_released(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    start_balancer(cluster);
    let holder = "pods -n kube-system -l app.kubernetes.io/component=hold --field-selector spec.nodeName=worker-1";
    let name = cluster.kubernetes.kubectl(&format!("get -o name {holder}"));
    let log = format!("kubectl -n kube-system logs --follow {} 2>&1", name.trim());
    let evict = format!("kubectl taint node worker-1 karpenter.sh/disrupted:NoSchedule && kubectl delete {holder}");
    // The eviction begins once the log has its first line.
    prints(cluster, &format!("{log} | {{ read -r first; {evict}; cat; }}"), &["the node is released, after"]);
    assert_balancer_has_let_go(cluster);
    cluster.kubernetes.kubectl("taint node worker-1 karpenter.sh/disrupted-");
    cluster.run("helm upgrade nodepulse deploy/helm/nodepulse -n kube-system --reuse-values --set holdNodeRemoval.enabled=false");
}
