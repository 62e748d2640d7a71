//! Readers of flags' values. Each error says what is accepted.

use std::net::{IpAddr, SocketAddr};

use clap::{
    ValueEnum,
    builder::{PossibleValue, RangedI64ValueParser},
};
use ipnet::IpNet;

use crate::{model::Key, state::Mode};

impl ValueEnum for Mode {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::BesideProxy, Self::Standalone]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::BesideProxy => {
                ("beside-proxy", "A service proxy owns the health ports; health checks are taken on the wire")
            }
            Self::Standalone => {
                ("standalone", "Nothing else serves the health ports, so the agent also listens on them")
            }
        };
        Some(PossibleValue::new(name).help(help))
    }
}

/// A node's name in lower case, as kubelet and kube-proxy both make it from the host's.
pub fn node_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    Key::long("default", &name).map(|_| name).map_err(|invalid| invalid.cause)
}

/// A pod as `NAMESPACE/POD`.
pub fn pod(text: &str) -> Result<Key, String> {
    let (namespace, name) = text.trim().split_once('/').ok_or("expected NAMESPACE/POD, such as default/web-0")?;
    Key::long(namespace, name).map_err(|invalid| invalid.cause)
}

pub fn range(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .or(Err("expected a range such as 10.0.0.0/8, or one address"))
}

pub fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = if let Some(port) = text.strip_prefix(':') {
        format!("0.0.0.0:{port}")
    } else if text.contains('.') && !text.contains("::") {
        // A template that does not know the node's IP family puts an IPv4 address in brackets too.
        text.replace(['[', ']'], "")
    } else {
        text.into()
    };
    text.parse().or(Err("expected an address and a port, such as 127.0.0.1:10290, [::]:10290 or :10290"))
}

pub fn rate() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=1_000_000)
}

pub fn size(text: &str) -> Result<usize, &'static str> {
    const EXPECTED: &str = "expected a size up to 256Mi, such as 65536, 64Ki or 8Mi";
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim().trim_end_matches('B') {
        "" => 1,
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        _ => return Err(EXPECTED),
    };
    let size = digits.parse::<usize>().ok().and_then(|count| count.checked_mul(unit));
    size.filter(|size| *size <= 256 << 20).ok_or(EXPECTED)
}

/// A taint as kubectl writes it: `key[=value][:effect]`.
pub fn taint(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let (pair, effect) = text.split_once(':').map_or((text, None), |(pair, effect)| (pair, Some(effect)));
    let is_valid = is_key_and_value(pair)
        && effect.is_none_or(|effect| ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect));
    // An empty variable is no taint at all.
    if is_valid || text.is_empty() {
        Ok(text.into())
    } else {
        Err("expected KEY[=VALUE][:EFFECT], such as karpenter.sh/disrupted:NoSchedule; the effects are NoSchedule, \
             PreferNoSchedule and NoExecute")
    }
}

/// A label as kubectl writes it: `key[=value]`.
pub fn label(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    // An empty variable is no label at all.
    if is_key_and_value(text) || text.is_empty() {
        Ok(text.into())
    } else {
        Err("expected KEY[=VALUE], such as node.kubernetes.io/exclude-from-external-load-balancers")
    }
}

fn is_key_and_value(text: &str) -> bool {
    let is_name = |name: &str| {
        let has_clean_ends =
            [name.chars().next(), name.chars().last()].iter().all(|end| end.is_some_and(char::is_alphanumeric));
        has_clean_ends && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    key.splitn(2, '/').all(is_name) && (value.is_empty() || is_name(value))
}
