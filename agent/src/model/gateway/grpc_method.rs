//! The `method` in a match of a GRPCRoute's.

use std::fmt;

use serde::Deserialize;

use crate::model::quoted;

/// The calls of one service, of one method, or both. `None` stands for any.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "WrittenMethod")]
pub struct GrpcMethod {
    service: Option<String>,
    method: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenMethod {
    #[serde(rename = "type")]
    kind: Option<String>,
    service: Option<String>,
    method: Option<String>,
}

impl GrpcMethod {
    pub(super) const ANY: Self = Self { service: None, method: None };

    /// Whether it covers the call with this path, such as `/shop.Orders/Get`.
    pub(crate) fn matches(&self, path: &str) -> bool {
        let (service, method) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        self.service.as_ref().is_none_or(|own| own == service) && self.method.as_ref().is_none_or(|own| own == method)
    }

    /// The Gateway API's order: the length of the service's name, and then that of the method's.
    pub(super) fn precedence(&self) -> [usize; 2] {
        [&self.service, &self.method].map(|name| name.as_ref().map_or(0, String::len))
    }
}

impl fmt::Display for GrpcMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gRPC calls")?;
        self.method.iter().try_for_each(|method| write!(f, " of {}", quoted(method)))?;
        self.service.iter().try_for_each(|service| write!(f, " to {}", quoted(service)))
    }
}

impl TryFrom<WrittenMethod> for GrpcMethod {
    type Error = String;

    fn try_from(WrittenMethod { kind, service, method }: WrittenMethod) -> Result<Self, String> {
        if let Some(kind) = kind.filter(|kind| kind != "Exact") {
            return Err(format!("the match type {} is not supported", quoted(&kind)));
        }
        // Protobuf writes a dot before a name that starts at the root.
        let service = service.map(|name| name.trim_start_matches('.').to_owned());
        let [service, method] = [service, method].map(|name| name.filter(|name| !name.is_empty()));
        if let Some(path) = service.iter().chain(&method).find(|name| name.contains('/')) {
            return Err(format!("{} is a path: give the service and the method apart", quoted(path)));
        }
        if service.is_none() && method.is_none() {
            return Err("a match's `method` needs a service or a method".into());
        }
        Ok(Self { service, method })
    }
}
