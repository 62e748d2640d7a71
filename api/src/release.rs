//! `/released`: whether the load balancers have let go of a pod or a node.

use serde::{Deserialize, Serialize};

/// How far a pod or a node is from being released.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub state: ReleaseState,
    /// What is still awaited, in words. The monitor port leaves it out.
    pub awaited: Vec<String>,
}

/// In order of precedence: of several reasons to wait, the last here gives the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReleaseState {
    Released,
    /// The agent cannot tell, so only a fixed time is left to go by.
    Unknown,
    /// The agent sees a reason to wait.
    Waiting,
    /// The pod is still ready, or the node is not drained.
    Serving,
}

impl ReleaseState {
    const ALL: [Self; 4] = [Self::Released, Self::Unknown, Self::Waiting, Self::Serving];

    /// The state as it is written in text, headers and JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Released => "released",
            Self::Unknown => "unknown",
            Self::Waiting => "waiting",
            Self::Serving => "serving",
        }
    }
}

impl Release {
    /// The response's header that has the state's word.
    pub const HEADER: &str = "x-nodepulse-release";

    pub fn unknown(why: impl Into<String>) -> Self {
        Self { state: ReleaseState::Unknown, awaited: vec![why.into()] }
    }

    /// The response's body: the state, and a line for each thing that is awaited.
    pub fn body(&self) -> String {
        self.awaited.iter().fold(self.state.word().into(), |body, line| body + "\n" + line)
    }

    /// Reads a response. `None` if it is not one of this route's, as from an agent that is older than the route.
    pub fn parse(header: &[u8], body: &str) -> Option<Self> {
        let state = ReleaseState::ALL.into_iter().find(|state| state.word().as_bytes() == header)?;
        Some(Self { state, awaited: body.lines().skip(1).map(Into::into).collect() })
    }
}
