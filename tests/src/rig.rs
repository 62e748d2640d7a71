//! A test rig for the responder, which is loaded and attached to nothing.
//! A frame goes in through `BPF_PROG_TEST_RUN`, and a frame comes out.

use std::{
    net::{IpAddr, SocketAddr},
    path::Path,
    time::Duration,
};

use aya::{TestRun, TestRunOptions};
use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TcpHeader, TransportSlice};
use nodepulse::{
    kernel::{PinDir, Programs, Tables},
    model::{Answer, Family, Memo, Offer},
};
use nodepulse_common::outcome::{Fate, Hook, Outcome};

use crate::{Lab, vm};

const PINS: &str = "/sys/fs/bpf/rig";
/// A test run's device has this address.
const OUR_MAC: [u8; 6] = [0; 6];
const THEIR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// A TCP segment, as an independent library writes and reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub seq: u32,
    pub ack: u32,
    /// Letters from `SFRPA`, in that order.
    pub flags: String,
    pub options: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Segment {
    /// The Ethernet frame that carries the segment to the responder.
    pub fn frame(&self) -> Vec<u8> {
        let mut tcp = TcpHeader::new(self.from.port(), self.to.port(), self.seq, 64000);
        tcp.acknowledgment_number = self.ack;
        tcp.syn = self.flags.contains('S');
        tcp.fin = self.flags.contains('F');
        tcp.rst = self.flags.contains('R');
        tcp.psh = self.flags.contains('P');
        tcp.ack = self.flags.contains('A');
        tcp.set_options_raw(&self.options).expect("the options fit");
        let ethernet = PacketBuilder::ethernet2(THEIR_MAC, OUR_MAC);
        let ip = match (self.from.ip(), self.to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
            (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
            _ => panic!("the two ends are of different families"),
        };
        let mut frame = Vec::new();
        ip.tcp_header(tcp).write(&mut frame, &self.payload).expect("writing a frame");
        frame
    }

    /// Reads a reply, and checks its MACs, lengths and checksums.
    pub fn parse(frame: &[u8]) -> Self {
        assert_eq!((&frame[..6], &frame[6..12]), (&THEIR_MAC[..], &OUR_MAC[..]));
        let packet = SlicedPacket::from_ethernet(frame).expect("a well-formed frame");
        let Some(TransportSlice::Tcp(tcp)) = &packet.transport else { panic!("not TCP: {packet:?}") };
        let (from, to, ip_len, checksum): (IpAddr, IpAddr, _, _) = match &packet.net {
            Some(NetSlice::Ipv4(ip)) => {
                let ip = ip.header().to_header();
                assert_eq!(ip.header_checksum, ip.calc_header_checksum(), "the IP checksum");
                (ip.source.into(), ip.destination.into(), 20, tcp.calc_checksum_ipv4(ip.source, ip.destination))
            }
            Some(NetSlice::Ipv6(ip)) => {
                let ip = ip.header().to_header();
                (ip.source.into(), ip.destination.into(), 40, tcp.calc_checksum_ipv6(ip.source, ip.destination))
            }
            other => panic!("not IP: {other:?}"),
        };
        // Zero has two forms in ones' complement.
        assert_eq!(tcp.checksum() % 0xffff, checksum.expect("a checksum") % 0xffff, "the TCP checksum");
        assert_eq!(frame.len(), 14 + ip_len + tcp.slice().len(), "bytes after the segment");
        let flags = [(tcp.syn(), 'S'), (tcp.fin(), 'F'), (tcp.rst(), 'R'), (tcp.psh(), 'P'), (tcp.ack(), 'A')];
        Self {
            from: SocketAddr::new(from, tcp.source_port()),
            to: SocketAddr::new(to, tcp.destination_port()),
            seq: tcp.sequence_number(),
            ack: tcp.acknowledgment_number(),
            flags: flags.into_iter().filter_map(|(set, letter)| set.then_some(letter)).collect(),
            options: tcp.options().into(),
            payload: tcp.payload().into(),
        }
    }

    /// The sequence number that follows the payload, and any SYN or FIN.
    pub fn end(&self) -> u32 {
        self.seq.wrapping_add((self.payload.len() + self.flags.matches(['S', 'F']).count()) as u32)
    }

    /// The segment that follows this one and its payload.
    #[must_use]
    pub fn then(&self, flags: &str, payload: &[u8]) -> Self {
        Self {
            seq: self.seq.wrapping_add(self.payload.len() as u32),
            flags: flags.into(),
            payload: payload.into(),
            ..self.clone()
        }
    }
}

/// What a program did with a frame.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// The frame went on to the stack, unchanged byte for byte.
    Passed,
    Dropped,
    Replied(Segment),
}

/// The responder's programs and maps, and the two ends of the connections that a test makes up.
pub struct Rig {
    pub programs: Programs,
    pub tables: Tables,
    pub hook: Hook,
    pub client: SocketAddr,
    /// A health port that answers 200, with weight 2.
    pub server: SocketAddr,
    _lab: Lab,
}

impl Rig {
    /// Runs `test` at each hook and in each IP family. Before Linux 5.18 the only hook is TC.
    pub fn each(mut test: impl FnMut(&mut Rig)) {
        let mut rig = Self::load();
        let hooks: &[Hook] = if vm::is_kernel_before(5, 18) { &[Hook::Tc] } else { &Hook::ALL };
        for (number, &hook) in (40000..).step_by(5000).zip(hooks) {
            for (client, server) in [("198.18.1.1", "198.18.1.2"), ("fd18:1::1", "fd18:1::2")] {
                let at = |ip: &str, port| SocketAddr::new(ip.parse().expect("an address"), port);
                rig.hook = hook;
                rig.client = at(client, number);
                rig.server = at(server, 30000);
                rig.tables.set_addresses(&[rig.server.ip()]).expect("the addresses");
                rig.tables.set_sources(&[]).expect("the sources");
                rig.tables.set_lease(Duration::from_secs(600)).expect("the lease");
                rig.answer_with("default/web", 2);
                test(&mut rig);
            }
        }
    }

    fn load() -> Self {
        let lab = Lab::new();
        let root = Path::new(PINS);
        // Socket look-ups happen in the namespace of whoever runs the program.
        lab.lb.enter();
        let pins = PinDir::lock(root).expect("the pin directory").expect("the lock");
        let programs = Programs::load(&pins).unwrap_or_else(|error| panic!("{error:#}"));
        let nowhere = SocketAddr::from(([0; 4], 0));
        Self {
            programs,
            tables: Tables::open(root).expect("the maps"),
            hook: Hook::Tc,
            client: nowhere,
            server: nowhere,
            _lab: lab,
        }
    }

    /// Writes the health port's answer: this Service, with this many local endpoints.
    pub fn answer_with(&mut self, service: &str, count: u32) -> Answer {
        put(&mut self.tables, self.server, service, count)
    }

    /// A function by which another thread can write the health port's answer.
    pub fn writer(&self) -> impl FnMut(&str, u32) -> Answer + use<> {
        let mut tables = Tables::open(Path::new(PINS)).expect("the maps");
        let server = self.server;
        move |service, count| put(&mut tables, server, service, count)
    }

    /// A SYN from a port that has not been used.
    pub fn syn(&mut self) -> Segment {
        self.client.set_port(self.client.port() + 1);
        // Close to where sequence numbers wrap, with the options that Linux sends.
        let options = vec![2, 4, 5, 180, 4, 2, 8, 10, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 3, 7];
        Segment {
            from: self.client,
            to: self.server,
            seq: u32::MAX - 9,
            ack: 0,
            flags: "S".into(),
            options,
            payload: Vec::new(),
        }
    }

    /// Gets a SYN answered, and gives the ACK that would complete the handshake.
    #[track_caller]
    pub fn connect(&mut self) -> Segment {
        let syn = self.syn();
        let reply = self.reply(&syn);
        Segment { seq: reply.ack, ack: reply.seq.wrapping_add(1), flags: "A".into(), options: Vec::new(), ..syn }
    }

    /// Sends a segment that must get a reply, and gives the reply.
    #[track_caller]
    pub fn reply(&mut self, segment: &Segment) -> Segment {
        match self.send(segment) {
            Effect::Replied(reply) => reply,
            other => panic!("{other:?} at {:?}: {segment:?}", self.hook),
        }
    }

    pub fn send(&mut self, segment: &Segment) -> Effect {
        self.run(&segment.frame())
    }

    /// Runs the program on any frame.
    pub fn run(&mut self, frame: &[u8]) -> Effect {
        let (fate, out, _) = self.repeat(frame, 1);
        match fate {
            Fate::Pass => {
                assert_eq!(out, frame, "a frame that passes is unchanged");
                Effect::Passed
            }
            Fate::Drop => Effect::Dropped,
            Fate::Reply => Effect::Replied(Segment::parse(&out)),
        }
    }

    /// Runs the program `repeat` times. Gives the last fate and frame, and the mean time of a run.
    pub fn repeat(&mut self, frame: &[u8], repeat: u32) -> (Fate, Vec<u8>, Duration) {
        let mut out = vec![0; 8192];
        let options =
            TestRunOptions { data_in: Some(frame), data_out: Some(&mut out), repeat, ..TestRunOptions::new() };
        let result = match self.hook {
            Hook::Xdp => self.programs.xdp().expect("the program").test_run(options),
            Hook::Tc => self.programs.tc().expect("the program").test_run(options),
        };
        let result = result.unwrap_or_else(|error| panic!("a test run of {} bytes: {error:?}", frame.len()));
        out.truncate(result.data_size_out as usize);
        // XDP_PASS, XDP_DROP and XDP_TX; TC_ACT_UNSPEC, TC_ACT_SHOT and TC_ACT_REDIRECT.
        let fate = match (self.hook, result.return_value as i32) {
            (Hook::Xdp, 2) | (Hook::Tc, -1) => Fate::Pass,
            (Hook::Xdp, 1) | (Hook::Tc, 2) => Fate::Drop,
            (Hook::Xdp, 3) | (Hook::Tc, 7) => Fate::Reply,
            other => panic!("an unexpected verdict: {other:?}"),
        };
        (fate, out, result.duration)
    }

    /// Checks that a segment gets no reply, for this counted reason.
    #[track_caller]
    pub fn expect(&mut self, segment: &Segment, outcome: Outcome) {
        let before = self.tables.maps().count(self.hook, outcome);
        let expected = if outcome.fate() == Fate::Pass { Effect::Passed } else { Effect::Dropped };
        assert_eq!(self.send(segment), expected, "at {:?}: {segment:?}", self.hook);
        assert_eq!(self.tables.maps().count(self.hook, outcome), before + 1, "{outcome:?} is counted");
    }
}

fn put(tables: &mut Tables, server: SocketAddr, service: &str, count: u32) -> Answer {
    let service = service.parse().expect("a key");
    let answer =
        Answer { service, healthy: count > 0, local_endpoints: count, weight: count.min(1000), proxy_healthy: true };
    let port = Family::of(server.ip()).port(server.port());
    let memo = Memo { endpoint_weight: 1000, assumed: 0, drained: 0 };
    tables.put(&Offer { port, answer: answer.clone(), ingress: Vec::new(), memo }).expect("the answer");
    answer
}

/// Prints how many instructions the verifier walked for each program, and fails above half of its limit.
pub fn record_verifier(counts: &[(&str, u32)]) {
    assert_eq!(counts.is_empty(), vm::is_kernel_before(5, 16), "newer kernels say how many, and older ones do not");
    let kernel = nix::sys::utsname::uname().expect("uname");
    for (program, count) in counts {
        // `println!` would be captured by the test harness.
        let line = format!("\nverified instructions on Linux {}: {program} {count}\n", kernel.release().display());
        std::io::Write::write_all(&mut std::io::stdout(), line.as_bytes()).expect("printing");
        assert!((1..=500_000).contains(count), "{line}");
    }
}
