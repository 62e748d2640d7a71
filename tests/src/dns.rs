//! A name server on the load balancer's host, for which every name is the API server's.

use std::{net::UdpSocket, thread, time::Duration};

use crate::Lab;

impl Lab {
    /// Serves until nobody has asked for ten minutes.
    pub fn serve_dns(&self) {
        let socket = self.lb.run(|| UdpSocket::bind("198.18.0.1:53")).expect("the DNS port");
        socket.set_read_timeout(Some(Duration::from_secs(600))).expect("a timeout");
        thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((len @ 17.., from)) = socket.recv_from(&mut query) {
                let name_end = query[12..len].iter().position(|byte| *byte == 0).unwrap_or(0) + 12;
                let wants_ipv4 = query[name_end + 2] == 1;
                let header = [query[0], query[1], 0x85, 0x80, 0, 1, 0, wants_ipv4.into(), 0, 0, 0, 0];
                let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 198, 18, 0, 1];
                let reply =
                    [&header[..], &query[12..name_end + 5], if wants_ipv4 { &record[..] } else { &[] }].concat();
                let _ = socket.send_to(&reply, from);
            }
        });
    }
}
