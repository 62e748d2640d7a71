//! Connections to the API server that notice when they have gone silent.
//!
//! kube's own client speaks only HTTP/1.1 and sends no keep-alives, so a dead watch looks like a quiet one.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use hyper::Request;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder};

/// How long a connection may be quiet before a TCP keep-alive or an HTTP/2 ping is sent.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);
/// How long the answer to an HTTP/2 ping may take. Pings also find a frozen server, even behind a TCP proxy.
const PING_TIMEOUT: Duration = Duration::from_millis(2500);
const _: () = assert!(KEEP_ALIVE_INTERVAL.saturating_add(PING_TIMEOUT).as_millis() <= 5000, "as the manual promises");
/// How long TCP may go unacknowledged, which is all that there is to go by with a peer that lacks HTTP/2.
const TCP_TIMEOUT: Duration = Duration::from_secs(4);
/// How long the DNS look-up and the TCP and TLS handshakes may take together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Requests under way on one HTTP/2 connection. Servers allow as few as 100, and further ones would wait for a watch
/// to end.
const MAX_STREAMS: usize = 64;

type Connector = TimeoutConnector<HttpsConnector<HttpConnector>>;
type Pool = Arc<legacy::Client<Connector, Body>>;

/// A client for `kubeconfig`, or else for `KUBECONFIG`, or else for the cluster that the agent runs in.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
            let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            config.with_context(|| format!("cannot use {}", path.display()))?
        }
        None => Config::infer().await.context(
            "found no cluster: give --kubeconfig FILE, set KUBECONFIG, run in a pod, or use --manifests PATH",
        )?,
    };
    build_client(&config).context("cannot make a client for the API server")
}

fn build_client(config: &Config) -> anyhow::Result<Client> {
    ensure!(config.proxy_url.is_none(), "a proxy is not supported: remove `proxy-url`, or unset HTTPS_PROXY");
    let pools = Arc::new(Pools { connector: connector(config)?, pools: Mutex::default() });
    let send = move |request: Request<Body>| {
        let pool = pools.with_free_stream();
        async move {
            let response = pool.request(request).await?;
            // The body owns this closure, and so a reference to the pool. The request counts until the body is dropped.
            let holding_pool = move |error| {
                let _ = &pool;
                BoxError::from(error)
            };
            Ok::<_, BoxError>(response.map(|body| body.map_err(holding_pool)))
        }
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(send);
    Ok(Client::new(service, &config.default_namespace))
}

fn connector(config: &Config) -> anyhow::Result<Connector> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEP_ALIVE_INTERVAL));
    tcp.set_keepalive_interval(Some(Duration::from_secs(1)));
    tcp.set_tcp_user_timeout(Some(TCP_TIMEOUT));

    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().context("`tls-server-name` is not a host's name")?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut connector = TimeoutConnector::new(tls.enable_all_versions().wrap_connector(tcp));
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    Ok(connector)
}

/// hyper keeps one HTTP/2 connection in a pool, however full it is. So a further connection takes a further pool.
struct Pools {
    connector: Connector,
    /// Each request under way holds a reference to its pool.
    pools: Mutex<Vec<Pool>>,
}

impl Pools {
    /// A pool whose connection can take another request. It is made if there is none.
    fn with_free_stream(&self) -> Pool {
        let mut pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = pools.iter().find(|pool| Arc::strong_count(pool) <= MAX_STREAMS) {
            return pool.clone();
        }
        let pool = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            // To the pool, a connection that carries only old watches is idle.
            .pool_idle_timeout(None)
            .pool_max_idle_per_host(2)
            .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .build(self.connector.clone());
        let pool = Arc::new(pool);
        pools.push(pool.clone());
        pool
    }
}
