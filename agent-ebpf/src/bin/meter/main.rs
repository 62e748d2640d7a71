//! The meter's two entry points: `cgroup_skb` programs that only count. Every packet goes on, whatever happens here.

#![no_std]
#![no_main]

mod host;

use aya_ebpf::{macros::cgroup_skb, programs::SkBuffContext};
use host::Kernel;
use nodepulse_common::meter;
use nodepulse_ebpf::socket_buffer::{LET_THROUGH, SocketBuffer};

#[cgroup_skb(ingress)]
fn np_meter_in(context: SkBuffContext) -> i32 {
    meter::ingress(&SocketBuffer { context }, &Kernel);
    LET_THROUGH
}

#[cgroup_skb(egress)]
fn np_meter_out(context: SkBuffContext) -> i32 {
    meter::egress(&SocketBuffer { context }, &Kernel);
    LET_THROUGH
}
