//! The `workload` program in a pod, and what it has recorded.

use crate::{Pod, Process, binary};

/// A request as a server understood it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    /// The method and the target.
    pub line: String,
    /// Each as `name: value`, with the name in lower case.
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

impl Pod {
    /// Starts the workload, plain or to `record` or to `hang`.
    pub fn workload(&self, mode: &str) -> Process {
        let process = self.host.spawn("workload", self.host.command(binary("workload")).arg(mode));
        process.await_log("listening");
        process
    }
}

impl Process {
    /// The requests that a recording workload has had.
    pub fn records(&self) -> Vec<Record> {
        let (output, mut records) = (self.output(), Vec::new());
        let mut rest = output.strip_prefix(b"listening\n").unwrap_or_default();
        while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
            let head: serde_json::Value = serde_json::from_slice(&rest[..end]).expect("a record");
            let len = head["len"].as_u64().expect("a length") as usize;
            let Some((body, after)) = rest[end + 1..].split_at_checked(len + 1) else { break };
            let (line, headers) =
                serde_json::from_value(serde_json::json!([head["line"], head["headers"]])).expect("a record");
            records.push(Record { line, headers, body: body[..len].into() });
            rest = after;
        }
        records
    }
}
