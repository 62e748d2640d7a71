//! Packet headers. Every field is in network byte order.

use bytemuck::{Pod, Zeroable};

use crate::layout::Address;

pub const ETHERTYPE_IPV4: u16 = 0x0800_u16.to_be();
pub const ETHERTYPE_IPV6: u16 = 0x86dd_u16.to_be();
pub const PROTOCOL_TCP: u8 = 6;

pub const ETHERNET_LEN: u32 = size_of::<Ethernet>() as u32;
pub const IPV4_LEN: u32 = size_of::<Ipv4>() as u32;
pub const IPV6_LEN: u32 = size_of::<Ipv6>() as u32;
pub const TCP_LEN: u32 = size_of::<Tcp>() as u32;

/// TCP's flags.
pub mod flag {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const PSH: u8 = 0x08;
    pub const ACK: u8 = 0x10;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ethernet {
    pub destination: [u16; 3],
    pub source: [u16; 3],
    pub ethertype: u16,
}

#[repr(C, align(4))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ipv4 {
    pub version_and_len: u8,
    pub tos: u8,
    pub total_len: u16,
    pub id: u16,
    pub fragment: u16,
    pub ttl: u8,
    pub protocol: u8,
    pub checksum: u16,
    pub source: u32,
    pub destination: u32,
}

impl Ipv4 {
    /// Version 4, without options.
    pub const PLAIN: u8 = 0x45;
    pub const DONT_FRAGMENT: u16 = 0x4000_u16.to_be();
    /// "More fragments" and the offset.
    pub const FRAGMENTED: u16 = 0x3fff_u16.to_be();
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ipv6 {
    pub version_and_flow: u32,
    pub payload_len: u16,
    pub next_header: u8,
    pub hop_limit: u8,
    pub source: Address,
    pub destination: Address,
}

impl Ipv6 {
    pub const VERSION: u32 = 0x6000_0000_u32.to_be();
    pub const VERSION_MASK: u32 = 0xf000_0000_u32.to_be();
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Tcp {
    pub source: u16,
    pub destination: u16,
    pub seq: u32,
    pub ack: u32,
    /// The header's length in words, in the high four bits.
    pub offset: u8,
    pub flags: u8,
    pub window: u16,
    pub checksum: u16,
    pub urgent: u16,
}
