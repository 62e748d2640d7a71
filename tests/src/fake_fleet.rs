//! A fake API server for the kubectl plugin, with more nodes than the lab can run. Its port-forwards lead to real agents.

use std::{future::pending, process::Command, sync::Arc};

use futures_util::{SinkExt, StreamExt};
use http_body_util::Full;
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use crate::{Artefact, Host, Lab, Node, background_server::BackgroundServer};

const ADMIN_PORT: u16 = 10290;

/// What is behind a node's name.
#[derive(Clone)]
pub enum FakeNode {
    /// Port-forwards lead to the admin port on this host.
    Agent(Host),
    /// A port-forward is never set up, as when kubelet is cut off.
    KubeletHangs,
    /// A port-forward is set up, and nothing comes back.
    AgentHangs,
    CrashLoops,
    NoAgent,
}

pub struct FakeFleet {
    host: Host,
    http: BackgroundServer,
}

impl FakeFleet {
    /// The nodes are called `node-000` and so on, as are their agents' pods.
    pub fn start(lab: &Lab, nodes: Vec<FakeNode>) -> Self {
        let nodes = Arc::new(nodes);
        Self { host: lab.lb.clone(), http: BackgroundServer::start(lab, move |request| answer(request, nodes.clone())) }
    }

    /// Every tenth node hangs in one of the two ways, and the agent on `node` answers for all others.
    pub fn with_a_tenth_hanging(lab: &Lab, node: &Node, count: usize) -> Self {
        let nth = |index| match index % 20 {
            9 => FakeNode::KubeletHangs,
            19 => FakeNode::AgentHangs,
            _ => FakeNode::Agent(node.host.clone()),
        };
        Self::start(lab, (0..count).map(nth).collect())
    }

    /// `kubectl-nodepulse ARGUMENTS`, for this cluster.
    pub fn plugin(&self, arguments: &str) -> Command {
        let mut command = self.host.command(Artefact::Plugin.path());
        command.env_clear().env("KUBECONFIG", &self.http.kubeconfig).args(arguments.split_whitespace());
        command
    }
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:03}")
}

async fn answer(request: Request<Incoming>, nodes: Arc<Vec<FakeNode>>) -> Response<Full<Bytes>> {
    let query = percent_decode_str(request.uri().query().unwrap_or_default()).decode_utf8_lossy();
    let is_selected = |name: &str| !query.contains("fieldSelector") || query.contains(name);
    let named = || nodes.iter().enumerate().map(|(index, node)| (node_name(index), node));
    let selected = named().filter(|(name, _)| is_selected(name));
    let body = match request.uri().path().split('/').skip(3).collect::<Vec<_>>()[..] {
        ["nodes"] => list(selected.map(|(name, _)| json!({ "metadata": { "name": name } }))),
        ["nodes", name] => json!({ "metadata": { "name": name } }),
        ["namespaces", "kube-system", "pods"] => list(selected.filter_map(|(name, node)| pod(&name, node))),
        ["namespaces", _, "pods", pod, "portforward"] => {
            let node = named().find(|(name, _)| name == pod).expect("a pod that was listed").1.clone();
            return port_forward(request, node).await;
        }
        _ => list([].into_iter()),
    };
    Response::new(body.to_string().into())
}

fn list(items: impl Iterator<Item = Value>) -> Value {
    json!({ "apiVersion": "v1", "kind": "List", "metadata": {}, "items": items.collect::<Vec<_>>() })
}

fn pod(name: &str, node: &FakeNode) -> Option<Value> {
    let state = match node {
        FakeNode::NoAgent => return None,
        FakeNode::CrashLoops => json!({ "waiting": { "reason": "CrashLoopBackOff" } }),
        FakeNode::Agent(_) | FakeNode::KubeletHangs | FakeNode::AgentHangs => json!({ "running": {} }),
    };
    Some(json!({
        "metadata": { "name": name }, "spec": { "nodeName": name, "containers": [{ "name": "agent" }] },
        "status": { "phase": "Running", "containerStatuses": [{ "name": "agent", "state": state }] },
    }))
}

async fn port_forward(request: Request<Incoming>, node: FakeNode) -> Response<Full<Bytes>> {
    if let FakeNode::KubeletHangs = node {
        return pending().await;
    }
    let response = Response::builder()
        .status(101)
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-protocol", "v4.channel.k8s.io")
        .header("sec-websocket-accept", derive_accept_key(request.headers()["sec-websocket-key"].as_bytes()));
    tokio::spawn(relay(request, node));
    response.body(Full::default()).expect("a response")
}

/// Relays one request and its response. A message's first byte is its channel: 0 for data, and 1 for an error.
async fn relay(request: Request<Incoming>, node: FakeNode) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let upgraded = TokioIo::new(hyper::upgrade::on(request).await?);
    let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Server, None).await;
    let message = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [0, 1] {
        socket.send(message(channel, &ADMIN_PORT.to_le_bytes())).await?;
    }
    let request = socket.next().await.ok_or("no request")??.into_data();
    if let FakeNode::Agent(host) = node {
        match host.run(TcpSocket::new_v4)?.connect(([127, 0, 0, 1], ADMIN_PORT).into()).await {
            Ok(mut agent) => {
                let mut response = Vec::new();
                agent.write_all(&request[1..]).await?;
                agent.read_to_end(&mut response).await?;
                socket.send(message(0, &response)).await?;
            }
            Err(error) => socket.send(message(1, error.to_string().to_lowercase().as_bytes())).await?,
        }
    }
    while socket.next().await.is_some_and(|message| message.is_ok()) {}
    Ok(())
}
