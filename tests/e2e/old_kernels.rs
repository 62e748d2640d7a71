//! The oldest kernel supported, the oldest that takes the XDP program, and the first long-term one with TCX, under QEMU.

use std::io::Write;

use nodepulse_lab::{Artefact, tool, vm::Guest};

use crate::{PORT, WITHOUT_PROXY, web_node};

/// The tests that run on every kernel.
const ON_ALL: &[&str] = &[
    "packets::a_health_check_is_four_segments_in_and_three_out",
    "mirror::fidelity::the_tap_loads_and_sees_a_connection_that_is_older_than_the_rule",
    "mirror::grpc::the_tap_reads_both_directions_of_http2",
    "adaptive::the_meter_loads_and_counts",
];

/// The tests that the kernel in the middle is spared, since emulation is slow.
const ON_OLDEST_AND_NEWEST: &[&str] = &[
    "mirror::fidelity::a_hint_in_the_responses_segment_and_a_keep_alives_byte_confuse_nothing",
    "mirror::exchanges::an_exchange_has_productions_status_and_the_times_at_which_its_segments_passed",
    "interfaces::a_vlan_is_answered",
    "interfaces::a_bond_is_answered",
];

const WITH_XDP: &[&str] = &[
    "packets::the_verifier_needs_under_half_of_its_budget",
    "interfaces::auto_takes_native_xdp_on_virtio_until_a_cni_may_want_it",
    "interfaces::auto_leaves_a_virtio_card_its_receive_offloads",
];

/// Prints the verifier's figures from a guest's output. `println!` would be captured by the test harness.
fn pass_on(series: &'static str, tests: &[&[&str]]) {
    let output = Guest::amd64(series).pass(&tests.concat());
    for line in output.lines().filter(|line| line.starts_with("verified instructions")) {
        std::io::stdout().write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

#[test]
fn linux_5_10() {
    let without_xdp = [
        "old_kernels::without_xdp_only_a_demand_for_it_fails",
        "old_kernels::a_limit_on_locked_memory_is_lifted_or_named",
        "handoff::verbose_adds_checks_and_counts_and_no_address",
        "handoff::bodies_and_long_heads_are_taken_whole_without_a_reset",
        "handoff::a_handoff_from_the_port_of_an_earlier_one_is_answered",
        "node_port::the_kernel_answers_both_paths_and_hyper_any_other",
        "restarts::a_restart_an_upgrade_and_a_rollback_fail_no_health_check",
        "letting_go::new_connections_to_a_node_port_are_seen_beside_its_probers",
        "hooks::a_filter_that_is_deleted_or_displaced_is_put_back",
        "routing::a_vrfs_replies_follow_its_own_table",
        "routing::a_reply_leaves_by_a_tunnel_that_has_no_ethernet_header",
        "harmless::another_tc_program_works_whether_it_came_before_or_after",
    ];
    pass_on("5.10", &[ON_ALL, ON_OLDEST_AND_NEWEST, &without_xdp]);
}

#[test]
fn linux_6_1() {
    pass_on("6.1", &[ON_ALL, WITH_XDP, &["restarts::cleanup_removes_all_of_ours_and_nothing_else"]]);
}

#[test]
fn linux_6_12() {
    let with_ipvs = ["probers::keepalived_follows_the_answer", "weights::keepalived_takes_the_weight_from_the_script"];
    pass_on("6.12", &[ON_ALL, ON_OLDEST_AND_NEWEST, WITH_XDP, &with_ipvs]);
}

#[test]
#[ignore = "needs a kernel before Linux 5.18: `linux_5_10` runs it in its guest"]
fn without_xdp_only_a_demand_for_it_fails() {
    let (lab, node) = web_node();
    let flags = format!("{} {WITHOUT_PROXY}", node.manifests_flag());
    let report = node.cli_text(&format!("check {flags} --enable-mirroring --cgroup-root {}", node.cgroup().display()));
    for finding in ["takes the TC program", "the kernel takes its programs"] {
        assert!(report.contains(finding), "{report}");
    }
    let demand = node.cli(&format!("check {flags} --datapath xdp"));
    let report = String::from_utf8_lossy(&demand.stdout);
    assert!(!demand.status.success() && report.contains("without XDP: the kernel refused"), "{report}");
    assert!(node.start_agent(&format!("{flags} --datapath xdp")).await_failure().contains("needs Linux 5.18"));

    let _agent = node.agent(WITHOUT_PROXY);
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
}

#[test]
#[ignore = "needs a kernel before Linux 5.11: `linux_5_10` runs it in its guest"]
fn a_limit_on_locked_memory_is_lifted_or_named() {
    let (_lab, node) = web_node();
    // As a container runtime may set it. It is the shell's own, and goes on to the program that the shell runs.
    let check = |capabilities: &str| {
        let [setpriv, agent] = [tool("setpriv"), Artefact::Agent.path()].map(|path| path.display().to_string());
        let script = format!("ulimit -l 64; exec {setpriv} --bounding-set {capabilities} {agent} check \"$@\"");
        let flags = format!("{} {WITHOUT_PROXY} --node-name {}", node.manifests_flag(), node.name);
        node.host.command("sh").args(["-c", &script, "sh"]).args(flags.split(' ')).output().unwrap()
    };
    let limited = check("-all,+bpf,+perfmon,+net_admin");
    assert!(String::from_utf8_lossy(&limited.stdout).contains("CAP_SYS_RESOURCE"), "{limited:?}");
    let lifted = check("-all,+bpf,+perfmon,+net_admin,+sys_resource");
    assert_eq!((limited.status.success(), lifted.status.success()), (false, true), "{lifted:?}");
}
