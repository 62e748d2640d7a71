//! gRPC clients and servers: tonic, gRPC's C core, and nghttp2's h2load.

use std::{net::SocketAddr, process::Command, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::runtime::Runtime;
use tonic::{Code, Status, Streaming, body::Body, client::Grpc};
use tonic_prost::ProstCodec;

use crate::{Host, Pod, Process, lab::write_file, run};

/// How many calls each client has under way on its one connection.
const CONCURRENT_STREAMS: usize = 100;

/// A tonic channel from the calling thread's host. Its messages are protobuf's `BytesValue`.
pub struct Channel {
    pub runtime: Runtime,
    client: Grpc<Client<HttpConnector, Body>>,
}

pub struct Call {
    /// Such as `/lab.Echo/Unary`.
    pub path: &'static str,
    /// The value of its metadata `x-call`.
    pub name: String,
    pub messages: Vec<Vec<u8>>,
}

impl Call {
    /// A call with one small message.
    pub fn small(path: &'static str, number: usize) -> Self {
        Self { path, name: number.to_string(), messages: vec![format!("message {number}").into()] }
    }
}

impl Channel {
    pub fn open(to: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).http2_only(true).build(connector);
        let client = Grpc::with_origin(client, format!("http://{to}").parse().expect("an address"));
        Self { runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime"), client }
    }

    /// Makes the calls, and gives the status of each. The first goes alone, so that all share its connection.
    pub fn call(&self, calls: impl IntoIterator<Item = Call>) -> Vec<Code> {
        let finish = async |Call { path, name, messages }| {
            let replies =
                async { self.start(path, &name, stream::iter(messages)).await?.try_collect::<Vec<_>>().await };
            replies.await.map_or_else(|status| status.code(), |_| Code::Ok)
        };
        let mut calls = calls.into_iter();
        let first = stream::iter(calls.next()).then(&finish);
        self.runtime.block_on(first.chain(stream::iter(calls).map(&finish).buffered(CONCURRENT_STREAMS)).collect())
    }

    /// Starts a call with a deadline, and gives its replies once they have begun.
    pub async fn start(
        &self,
        path: &'static str,
        name: &str,
        messages: impl Stream<Item = Vec<u8>> + Send + 'static,
    ) -> Result<Streaming<Vec<u8>>, Status> {
        let mut request = tonic::Request::new(messages);
        request.metadata_mut().insert("x-call", name.parse().expect("metadata"));
        request.set_timeout(Duration::from_secs(600));
        let mut client = self.client.clone();
        client.ready().await.expect("a client that is always ready");
        let replies = client.streaming(request, path.parse().expect("a path"), ProstCodec::default()).await;
        replies.map(tonic::Response::into_inner)
    }
}

fn python(host: &Host, arguments: &str) -> Command {
    let mut python = host.command("/usr/bin/python3");
    python.args(["-c", include_str!("grpc_shop.py")]).args(arguments.split_whitespace());
    python
}

/// Starts `grpc_shop.py` as a server, with any regressions.
pub fn shop(pod: &Pod, regressions: &str) -> Process {
    let process = pod.host.spawn("grpc-shop", &mut python(&pod.host, &format!("serve {regressions}")));
    process.await_log("listening");
    process
}

/// Makes calls with gRPC's C core, and gives the name of each one's status.
pub fn call_from_python(host: &Host, to: SocketAddr, path: &str, count: usize) -> Vec<String> {
    run(&mut python(host, &format!("call {to} {path} {count}"))).lines().map(String::from).collect()
}

/// An h2load that makes unary calls to `lab.Echo`, with a message of 64 bytes. It needs `-n` or `-D`.
pub fn h2load(host: &Host, to: SocketAddr) -> Command {
    let message = write_file("message", [&[0, 0, 0, 0, 64, 0x0a, 62][..], &[b'x'; 62]].concat());
    let mut h2load = host.command("h2load");
    h2load.args(["-H", "content-type: application/grpc", "-H", "te: trailers", "-d"]).arg(message);
    h2load.arg(format!("--max-concurrent-streams={CONCURRENT_STREAMS}")).arg(format!("http://{to}/lab.Echo/Unary"));
    h2load
}

/// Runs an h2load, and gives the number of its requests. All must succeed.
pub fn run_h2load(h2load: &mut Command) -> usize {
    let report = run(h2load);
    assert!(report.contains(" 0 failed, 0 errored"), "{report}");
    let count = report.split_once(" succeeded").and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
    count.expect("h2load's count of requests")
}
