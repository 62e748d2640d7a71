//! Telling conntrack about a connection whose handshake it never saw.
//!
//! Conntrack would take our first segment for the start of an outbound connection, which a masquerading rule gives another
//! source port, or for an invalid one, which a firewall drops. With the entry that the handshake would have made, the
//! host's rules treat the connection as they treat the service proxy's.

use std::{io, net::SocketAddr, path::Path};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NetlinkSerializable};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily,
    conntrack::{
        ConntrackAttribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple, Protocol, Status, TCPFlags,
        Tuple,
    },
};
use netlink_sys::protocols::NETLINK_NETFILTER;
use tracing::{debug, warn};

use crate::netlink::{Netlink, Request};

/// A file that exists if conntrack is loaded. A netlink request would load it on a host that does not use it.
const CONNTRACK_SYSCTL: &str = "/proc/sys/net/netfilter/nf_conntrack_count";
/// The entry's life until a segment gives it the host's own timeout.
const TIMEOUT_SECONDS: u32 = 10;
// From linux/netfilter/nf_conntrack_tcp.h.
const ESTABLISHED: u8 = 3;
const BE_LIBERAL: u8 = 0x08;

/// A client of the kernel's connection tracking.
#[derive(Default)]
pub struct Conntrack {
    /// The socket is kept open, since closing it makes the kernel's netfilter code do some work.
    netlink: Option<Netlink>,
    /// Only the first failure is logged as a warning.
    has_warned: bool,
}

impl Conntrack {
    /// Adds an established connection from `peer` to `local`. A failure is only logged: most hosts' rules let the
    /// connection through without its entry.
    pub fn add_connection(&mut self, peer: SocketAddr, local: SocketAddr) {
        let Err(error) = self.create_entry(peer, local) else { return };
        if self.has_warned {
            debug!(%error, "cannot tell conntrack of a handoff");
        } else {
            warn!(%error, "cannot tell conntrack of a handoff, so NAT or a firewall may break it (CONFIG_NF_CT_NETLINK?)");
            self.has_warned = true;
        }
    }

    fn create_entry(&mut self, peer: SocketAddr, local: SocketAddr) -> io::Result<()> {
        if self.netlink.is_none() && Path::new(CONNTRACK_SYSCTL).exists() {
            self.netlink = Some(Netlink::open(NETLINK_NETFILTER)?);
        }
        let Some(netlink) = &self.netlink else { return Ok(()) };
        let family = if local.is_ipv4() { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 };
        let request = |message: ConntrackMessage, flags| {
            let message = NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), message);
            Request::new(message.message_type(), message, flags)
        };
        let creation = request(ConntrackMessage::New(established(peer, local)?), NLM_F_CREATE | NLM_F_EXCL);
        let create = || netlink.send(&creation).map(drop);
        // An earlier connection with these addresses may have left its entry. After NAT, only one end leads to it.
        for (from, to) in [(peer, local), (local, peer)] {
            match create() {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    let deletion = ConntrackMessage::Delete(vec![ConntrackAttribute::CtaTupleOrig(tuple(from, to))]);
                    let _ = netlink.send(&request(deletion, 0));
                }
                result => return result,
            }
        }
        create()
    }
}

fn established(peer: SocketAddr, local: SocketAddr) -> io::Result<Vec<ConntrackAttribute>> {
    // Conntrack has seen no window, so it must not judge segments by one. These are the flags and their mask.
    let liberal = TCPFlags::parse(&[BE_LIBERAL; 2]).map_err(io::Error::other)?;
    Ok(vec![
        ConntrackAttribute::CtaTupleOrig(tuple(peer, local)),
        ConntrackAttribute::CtaTupleReply(tuple(local, peer)),
        ConntrackAttribute::CtaStatus(Status::Confirmed | Status::SeenReply | Status::Assured),
        ConntrackAttribute::CtaTimeout(TIMEOUT_SECONDS),
        ConntrackAttribute::CtaProtoInfo(vec![ProtoInfo::TCP(vec![
            ProtoInfoTCP::State(ESTABLISHED),
            ProtoInfoTCP::OriginalFlags(liberal.clone()),
            ProtoInfoTCP::ReplyFlags(liberal),
        ])]),
    ])
}

fn tuple(from: SocketAddr, to: SocketAddr) -> Vec<Tuple> {
    vec![
        Tuple::Ip(vec![IPTuple::SourceAddress(from.ip()), IPTuple::DestinationAddress(to.ip())]),
        Tuple::Proto(vec![
            ProtoTuple::Protocol(Protocol::Tcp),
            ProtoTuple::SourcePort(from.port()),
            ProtoTuple::DestinationPort(to.port()),
        ]),
    ]
}
