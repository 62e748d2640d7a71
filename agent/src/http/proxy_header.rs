//! Skipping the PROXY protocol header that some load balancers put before a request.

use std::io;

use nodepulse_common::{
    layout::HEAD_MAX,
    wire::proxy::{self, Header},
};
use tokio::io::{AsyncRead, AsyncReadExt};

/// Reads past any PROXY header, given the bytes `read` so far. Gives the bytes read beyond the header.
pub(super) async fn skip_proxy_header(stream: &mut (impl AsyncRead + Unpin), mut read: Vec<u8>) -> io::Result<Vec<u8>> {
    loop {
        match proxy::header(&read) {
            Header::Whole(len) => return Ok(read.split_off(len)),
            Header::Partial if read.len() < HEAD_MAX as usize => {
                read.reserve(512);
                if stream.read_buf(&mut read).await? == 0 {
                    return Ok(read);
                }
            }
            // Hyper refuses what is neither a header nor a request.
            Header::Partial | Header::Absent => return Ok(read),
        }
    }
}
