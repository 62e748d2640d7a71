//! The `workload` program in a pod, and what it has recorded.

use crate::{Artefact, Pod, Process};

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
    /// Starts the `workload` program in one of its modes, such as `record` or `hang`, or with `""` in none.
    pub fn workload(&self, mode: &str) -> Process {
        let process = self.host.spawn("workload", self.host.command(Artefact::Workload.path()).arg(mode));
        process.await_log("listening");
        process
    }
}

impl Process {
    /// The requests that a recording workload has had.
    pub fn records(&self) -> Vec<Record> {
        let output = self.output();
        let mut records = Vec::new();
        let mut rest = output.strip_prefix(b"listening\n").expect("the output of a workload");
        while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
            let head: serde_json::Value = serde_json::from_slice(&rest[..end]).expect("a record");
            let len = head["len"].as_u64().expect("a length") as usize;
            let Some((body, after)) = rest[end + 1..].split_at_checked(len + 1) else { break };
            records.push(Record {
                line: head["line"].as_str().expect("a request line").into(),
                headers: serde_json::from_value(head["headers"].clone()).expect("headers"),
                body: body[..len].into(),
            });
            rest = after;
        }
        records
    }
}
