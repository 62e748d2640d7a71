//! The capabilities that loading and attaching programs takes.

use std::fs;

use anyhow::bail;

// From linux/capability.h.
const NET_ADMIN: u64 = 1 << 12;
const SYS_ADMIN: u64 = 1 << 21;
const PERFMON: u64 = 1 << 38;
const BPF: u64 = 1 << 39;

/// Each capability that is needed, and the bits of which any one grants it.
const NEEDED: [(&str, u64); 3] =
    [("CAP_BPF", BPF | SYS_ADMIN), ("CAP_PERFMON", PERFMON | SYS_ADMIN), ("CAP_NET_ADMIN", NET_ADMIN)];

/// The capabilities that the kernel datapath needs and that this process lacks.
pub fn missing_capabilities() -> Vec<&'static str> {
    missing_from(&fs::read_to_string("/proc/self/status").unwrap_or_default())
}

pub(super) fn require_capabilities() -> anyhow::Result<()> {
    match missing_capabilities().as_slice() {
        [] => Ok(()),
        missing => bail!("this process lacks {}: run it as root, or grant those capabilities", missing.join(", ")),
    }
}

/// The capabilities that a process lacks, going by its `/proc/PID/status`. None, if that does not say.
fn missing_from(status: &str) -> Vec<&'static str> {
    let effective = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let Some(effective) = effective else { return Vec::new() };
    NEEDED.into_iter().filter(|(_, any_of)| effective & any_of == 0).map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_effective_capabilities_count() {
        let status = "CapPrm:\t000001ffffffffff\nCapEff:\t0000000000000000\n";
        assert_eq!(missing_from(status), ["CAP_BPF", "CAP_PERFMON", "CAP_NET_ADMIN"]);
        assert!(missing_from("CapEff:\t000000c000001000\n").is_empty());
    }

    #[test]
    fn sys_admin_stands_in_for_all_but_net_admin() {
        assert_eq!(missing_from("CapEff:\t0000000000200000\n"), ["CAP_NET_ADMIN"]);
    }

    #[test]
    fn an_unreadable_status_does_not_stop_the_agent() {
        assert!(missing_from("").is_empty());
    }
}
