//! Reading an interface's chain of TCX programs.

use std::io;

// From linux/bpf.h.
const BPF_PROG_QUERY: libc::c_long = 16;
const BPF_TCX_INGRESS: u32 = 46;
/// The most programs that a chain can hold.
const CHAIN_MAX: usize = 64;

/// The part of `union bpf_attr` for `BPF_PROG_QUERY`. The kernel writes to the last field too.
#[repr(C)]
#[derive(Default)]
struct Query {
    index: u32,
    attach_type: u32,
    query_flags: u32,
    attach_flags: u32,
    ids: u64,
    count: u32,
    padding: u32,
    other_lists: [u64; 3],
    revision: u64,
}

/// The IDs of the programs at an interface's ingress, in the order in which they run. `None` means that this kernel
/// has no TCX, which its version does not tell: distributions have added it to kernels before 6.6.
#[expect(unsafe_code, reason = "aya's query opens each program, which takes CAP_SYS_ADMIN")]
pub(super) fn programs(index: u32) -> io::Result<Option<Vec<u32>>> {
    let mut ids = vec![0_u32; CHAIN_MAX];
    let mut query = Query {
        index,
        attach_type: BPF_TCX_INGRESS,
        ids: ids.as_mut_ptr() as u64,
        count: CHAIN_MAX as u32,
        ..Query::default()
    };
    // SAFETY: the kernel writes within the query, whose size it is told, and at most `count` IDs to `ids`.
    if unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, &raw mut query, size_of::<Query>()) } == 0 {
        ids.truncate(query.count as usize);
        return Ok(Some(ids));
    }
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::EINVAL) => Ok(None),
        // The first kernels with TCX say this of an empty chain.
        Some(libc::ENOENT) => Ok(Some(Vec::new())),
        _ => Err(error),
    }
}
