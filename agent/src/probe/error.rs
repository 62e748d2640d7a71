//! The ways in which one attempt at a pod probe can fail to pass.

use std::io;

use nix::errno::Errno;

/// Why an attempt did not pass. The text may be shown to users, so it holds nothing that the pod sent.
#[derive(Debug, PartialEq, Eq)]
pub enum ProbeError {
    /// The pod refuses the connection, hangs, or breaks off.
    NoAnswer(String),
    /// The pod has answered, with a status that fails.
    FailingStatus(String),
    /// The pod has answered that it gets too many requests.
    Throttled(String),
    /// The agent could not make the attempt, as when the node is out of descriptors. That says nothing about the pod.
    NotAttempted(String),
    /// The pod needs something that kubelet may have, and the agent lacks.
    Unsupported(&'static str),
}

impl From<io::Error> for ProbeError {
    fn from(error: io::Error) -> Self {
        use Errno::*;
        match error.raw_os_error().map(Errno::from_raw) {
            Some(errno @ (EMFILE | ENFILE | ENOBUFS | ENOMEM | ENOSPC | EADDRNOTAVAIL | EADDRINUSE | EAGAIN)) => {
                Self::NotAttempted(errno.desc().to_lowercase())
            }
            _ => Self::NoAnswer(error.kind().to_string()),
        }
    }
}

impl From<hyper::Error> for ProbeError {
    fn from(error: hyper::Error) -> Self {
        if error.is_parse_too_large() {
            return Self::Unsupported("the response's head is too large");
        }
        Self::NoAnswer(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_on_the_node_is_not_blamed_on_the_pod() {
        let error = |errno| ProbeError::from(io::Error::from_raw_os_error(errno));
        assert_eq!(error(libc::EMFILE), ProbeError::NotAttempted("too many open files".into()));
        assert_eq!(error(libc::ECONNREFUSED), ProbeError::NoAnswer("connection refused".into()));
    }
}
