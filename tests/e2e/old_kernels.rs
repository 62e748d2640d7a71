//! The oldest kernel supported, which has no TCX, and the next long-term one, under QEMU.

use std::io::Write;

use nodepulse_lab::vm;

/// The tests that run on both kernels.
const ON_BOTH: &[&str] = &[
    "packets::a_health_check_is_four_segments_in_and_three_out",
    "packets::the_verifier_needs_under_half_of_its_budget",
    "interfaces::auto_takes_native_xdp_on_virtio_until_a_cni_may_want_it",
    "mirror::exchanges::an_exchange_has_productions_status_and_the_times_at_which_its_segments_passed",
    "mirror::fidelity::the_tap_loads_and_sees_a_connection_that_is_older_than_the_rule",
    "interfaces::auto_leaves_a_virtio_card_its_receive_offloads",
    "interfaces::a_vlan_is_answered",
    "interfaces::a_bond_is_answered",
];

/// The tests that run on Linux 6.1 alone, where the hook is a TC filter.
const WITHOUT_TCX: &[&str] = &[
    "restarts::a_restart_an_upgrade_and_a_rollback_fail_no_health_check",
    "restarts::cleanup_removes_all_of_ours_and_nothing_else",
    "hooks::a_filter_that_is_deleted_or_displaced_is_put_back",
    "routing::a_vrfs_replies_follow_its_own_table",
    "routing::a_reply_leaves_by_a_tunnel_that_has_no_ethernet_header",
    "harmless::another_tc_program_works_whether_it_came_before_or_after",
];

/// Runs tests in a guest with this kernel series, and checks that each has passed.
fn pass_on(series: &str, tests: &[&str]) {
    let output = vm::run_tests(series, &format!("--include-ignored --exact {}", tests.join(" ")));
    for line in output.lines().filter(|line| line.starts_with("verified instructions")) {
        // `println!` would be captured by the test harness.
        std::io::stdout().write_all(format!("{line}\n").as_bytes()).unwrap();
    }
    assert!(output.contains(&format!("on Linux {series}.")), "{output}");
    assert!(output.contains(&format!("ok. {} passed; 0 failed", tests.len())), "{output}");
}

#[test]
fn linux_6_1() {
    pass_on("6.1", &[ON_BOTH, WITHOUT_TCX].concat());
}

#[test]
fn linux_6_12() {
    pass_on("6.12", &[ON_BOTH, &["probers::keepalived_follows_the_answer"]].concat());
}
