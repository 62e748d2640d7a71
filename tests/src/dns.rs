//! A name server on the load balancer's host, for which every name is the API server's.

use std::{net::UdpSocket, thread, time::Duration};

use crate::{Lab, client::uninterrupted};

const HEADER_LEN: usize = 12;
/// The zero that ends a question's name, and its type and class.
const QUESTION_END_LEN: usize = 5;
const TYPE_A: u8 = 1;
/// An A record for the question's name, with 198.18.0.1 for 60 s.
const API_SERVER_RECORD: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 198, 18, 0, 1];

impl Lab {
    /// Starts the name server, which runs until nobody has asked for ten minutes.
    pub fn serve_dns(&self) {
        let socket = self.lb.run(|| UdpSocket::bind("198.18.0.1:53")).expect("the DNS port");
        socket.set_read_timeout(Some(Duration::from_secs(600))).expect("a timeout");
        thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((len, from)) = uninterrupted(|| socket.recv_from(&mut query)) {
                if let Some(reply) = reply_to(&query[..len]) {
                    let _ = socket.send_to(&reply, from);
                }
            }
        });
    }
}

/// The API server's address for a question of type A, and no record for any other.
fn reply_to(query: &[u8]) -> Option<Vec<u8>> {
    let (query_header, rest) = query.split_at_checked(HEADER_LEN)?;
    let name_len = rest.iter().position(|byte| *byte == 0)?;
    let question = rest.get(..name_len + QUESTION_END_LEN)?;
    let wants_ipv4 = question[name_len + 2] == TYPE_A;
    // The query's id, the flags of an authoritative answer, and the number of entries in each section.
    let header = [query_header[0], query_header[1], 0x85, 0x80, 0, 1, 0, wants_ipv4.into(), 0, 0, 0, 0];
    let records: &[u8] = if wants_ipv4 { &API_SERVER_RECORD } else { &[] };
    Some([&header, question, records].concat())
}
