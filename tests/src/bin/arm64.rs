//! `cargo xtask test-arm64`: end-to-end tests of the shipped arm64 binary, on an arm64 kernel under QEMU.

use nodepulse_lab::vm::Guest;

const TESTS: &[&str] = &[
    "packets::a_health_check_is_four_segments_in_and_three_out",
    "packets::responses_of_every_length_are_whole_with_right_checksums",
    "packets::what_is_not_a_health_check_passes_byte_for_byte",
    "kernel::xdp_itself_answers_a_cloud_load_balancers_request",
    "kernel::checksums_are_right_with_offload_on_and_off",
    "handoff::verbose_adds_checks_and_counts_and_no_address",
    "handoff::bodies_and_long_heads_are_taken_whole_without_a_reset",
    "node_port::the_kernel_answers_both_paths_and_hyper_any_other",
    "interfaces::auto_takes_native_xdp_on_virtio_until_a_cni_may_want_it",
    "mirror::fidelity::the_tap_loads_and_sees_a_connection_that_is_older_than_the_rule",
];

fn main() {
    print!("{}", Guest::ARM64.pass(TESTS));
}
