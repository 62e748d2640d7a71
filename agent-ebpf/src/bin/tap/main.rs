//! The tap's two entry points: `cgroup_skb` programs that only watch. Every packet goes on, whatever happens here.

#![no_std]
#![no_main]

mod host;

use aya_ebpf::{macros::cgroup_skb, programs::SkBuffContext};
use host::Kernel;
use nodepulse_common::tap;
use nodepulse_ebpf::socket_buffer::{LET_THROUGH, SocketBuffer};

#[cgroup_skb(ingress)]
fn nodepulse_in(context: SkBuffContext) -> i32 {
    tap::ingress(&SocketBuffer { context }, &Kernel);
    LET_THROUGH
}

#[cgroup_skb(egress)]
fn nodepulse_out(context: SkBuffContext) -> i32 {
    tap::egress(&SocketBuffer { context }, &Kernel);
    LET_THROUGH
}
