//! The JSON of release 0.1.0 is read, and written back unchanged.

use nodepulse_api::{AgentMode, Explanation, IpFamily, Status, Verdict};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

fn written_back<T: Serialize + DeserializeOwned>(json: &Value) -> Value {
    json!(T::deserialize(json).unwrap())
}

fn port() -> Value {
    json!({
        "namespace": "default", "name": "web", "ipFamily": "IPv6", "port": 30000, "verdict": "bound", "answered": true,
        "localEndpoints": 2, "weight": 20, "probes": 7, "lastProbe": { "source": "2001:db8::1", "ageSeconds": 1.5 },
    })
}

fn mirror() -> Value {
    json!({
        "namespace": "default", "name": "web", "sampled": 3,
        "rules": { "name": "mirroring", "verdict": "empty", "reason": "nothing is tapped on this node" },
        "outcomes": [{ "shadow": "default/shadow:80", "outcome": "sent", "count": 3 }],
    })
}

#[test]
fn a_status_keeps_every_field() {
    let status = json!({
        "agent": {
            "version": "0.1.0", "node": "worker-1", "mode": "beside-proxy",
            "checks": [{ "name": "sync", "ok": true, "detail": "up to date" }],
        },
        "leaseLeftSeconds": 29.5,
        "interfaces": [
            { "interface": "eth0", "tc": "tcx", "xdp": true },
            { "interface": "eth1", "tc": "tc-filter", "xdp": false, "whyNoXdp": "the driver has none" },
        ],
        "ports": [port()],
        "mirrors": [mirror()],
    });
    assert_eq!(written_back::<Status>(&status), status);

    let agent_down = json!({ "agent": null, "leaseLeftSeconds": null, "interfaces": [], "ports": [], "mirrors": [] });
    assert_eq!(written_back::<Status>(&agent_down), agent_down);
}

#[test]
fn an_explanation_keeps_every_field() {
    let mut port = port();
    port["kernel"] = "200, localEndpoints 2, weight 20".into();
    port["proxy"] = "no answer".into();
    let explanation = json!({
        "scope": "node", "name": "default/web", "verdict": "fail", "reason": "the service proxy is unhealthy",
        "children": [{ "name": "health port", "verdict": "neg", "reason": "none" }],
        "ports": [port], "mirror": mirror(),
    });
    assert_eq!(written_back::<Explanation>(&explanation), explanation);
}

#[test]
fn text_and_json_use_the_same_words() {
    for verdict in [Verdict::Bound, Verdict::Empty, Verdict::Neg, Verdict::Fail] {
        assert_eq!(json!(verdict), verdict.word());
    }
    for mode in [AgentMode::BesideProxy, AgentMode::Standalone, AgentMode::Observe] {
        assert_eq!(json!(mode), mode.name());
    }
    for family in [IpFamily::IPv4, IpFamily::IPv6] {
        assert_eq!(json!(family), family.name());
    }
}
