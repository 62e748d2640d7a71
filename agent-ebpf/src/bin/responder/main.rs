//! The responder's two entry points.

#![no_std]
#![no_main]

mod maps;

mod cpu;
mod recent;
mod route;

mod entrances;
mod host;

use aya_ebpf::{
    bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC, xdp_action},
    macros::{classifier, xdp},
    programs::{TcContext, XdpContext},
};
use aya_log_ebpf::debug;
use cpu::Cpu;
use host::Kernel;
use nodepulse_common::{
    outcome::{Fate, Hook, Outcome},
    respond::respond,
    wire::destination_port,
};
use nodepulse_ebpf::frame::{HookFrame, Packet};
use route::Ingress;

#[xdp(frags)]
fn nodepulse_xdp(context: XdpContext) -> u32 {
    match handle(&context) {
        Fate::Pass => xdp_action::XDP_PASS,
        Fate::Drop => xdp_action::XDP_DROP,
        Fate::Reply => xdp_action::XDP_TX,
    }
}

#[classifier]
fn nodepulse_tc(context: TcContext) -> i32 {
    match handle(&context) {
        // "Next": the other programs on the interface still run.
        Fate::Pass => TC_ACT_UNSPEC,
        Fate::Drop => TC_ACT_SHOT,
        Fate::Reply => route::send(&context),
    }
}

/// Runs the responder on a packet, and counts the outcome if the packet is for a health port.
#[inline(always)]
fn handle<C: Packet + Ingress>(context: &C) -> Fate {
    let mut frame = HookFrame(context);
    let Some(port) = destination_port(&frame) else { return Fate::Pass };
    if !host::is_health_port(port) {
        // What XDP passes comes to TC too.
        if matches!(C::HOOK, Hook::Tc) && entrances::are_watched() {
            entrances::note_connection(&frame, port);
        }
        return Fate::Pass;
    }
    let Some(cpu) = Cpu::current() else { return Fate::Pass };
    let outcome = respond(&mut frame, port, &Kernel { context, cpu }, cpu.scratch());
    host::count(C::HOOK, outcome);
    if outcome == Outcome::Failed {
        debug!(context, "a helper failed on a segment for port {}", port.number);
    }
    outcome.fate()
}
