//! A plain HTTP/1.1 server on the load balancer's host, which stands in for an API server.

use std::{
    convert::Infallible,
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    thread::{self, JoinHandle},
};

use futures_util::FutureExt;
use hyper::{
    Request, Response,
    body::{Body, Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::sync::oneshot;

use crate::{Lab, lab::write_file};

/// It stops when it is dropped.
pub(crate) struct BackgroundServer {
    pub address: SocketAddr,
    /// Its context `lab` leads to this server.
    pub kubeconfig: PathBuf,
    /// The thread ends when the sender is dropped.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl BackgroundServer {
    pub fn start<F, B>(lab: &Lab, answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
    {
        let listener = lab.lb.run(|| TcpListener::bind("198.18.0.1:0")).expect("a port for the server");
        let address = listener.local_addr().expect("its address");
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{ "name": "lab", "cluster": { "server": format!("http://{address}") } }],
            "users": [{ "name": "lab", "user": {} }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
        });
        let serving = async move {
            listener.set_nonblocking(true).expect("a non-blocking listener");
            let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
            loop {
                let (stream, _) = listener.accept().await.expect("accepting");
                let _ = stream.set_nodelay(true);
                let answer = answer.clone();
                let service = service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
            }
        };
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.spawn(serving);
            let _ = runtime.block_on(stopped);
        });
        Self { address, kubeconfig: write_file("kubeconfig", config.to_string()), running: Some((stop, thread)) }
    }
}

impl Drop for BackgroundServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
