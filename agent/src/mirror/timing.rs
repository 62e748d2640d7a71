//! A shadow's own time, as near as it can be had from another machine. Production's is taken at its socket.

#![expect(unsafe_code, reason = "no library has the newer fields of `tcp_info`")]

use std::{os::fd::AsRawFd, time::Duration};

// Where the kernel's `tcp_info` has these, in words of 32 bits.
const LAST_DATA_RECEIVED_MS: usize = 13;
const MIN_RTT_US: usize = 37;

/// What is left of the time from sending a request to reading the head of its response, without the way there
/// and back, and without the time for which that head has waited for the agent.
pub(super) fn shadows_share(stream: &impl AsRawFd, measured: Duration) -> Duration {
    let mut info = [0_u32; MIN_RTT_US + 1];
    let mut len = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes. If it fails, the zeros take nothing off.
    unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, info.as_mut_ptr().cast(), &mut len)
    };
    // The shortest round trip, since the mean includes the shadow's work wherever its response carries the ACK.
    let round_trip = Duration::from_micros(info[MIN_RTT_US].into());
    // The kernel counts this in ticks, so it is right on average and up to one tick off either way.
    let waited = Duration::from_millis(info[LAST_DATA_RECEIVED_MS].into());
    measured.saturating_sub(round_trip + waited)
}

#[cfg(test)]
mod tests {
    use std::{io::Write, net::TcpListener, thread::sleep};

    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn the_time_for_which_a_response_has_waited_is_not_the_shadows() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        listener.accept().unwrap().0.write_all(b"H").unwrap();
        stream.readable().await.unwrap();
        sleep(Duration::from_millis(200));
        let hour = Duration::from_secs(3600);
        let taken_off = hour - shadows_share(&stream, hour);
        assert!((Duration::from_millis(170)..hour / 60).contains(&taken_off), "{taken_off:?}");
    }
}
