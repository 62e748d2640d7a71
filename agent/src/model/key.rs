//! The names of objects, and IP families.

use std::{fmt, net::IpAddr, str::FromStr, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nodepulse_api::IpFamily;
use nodepulse_common::layout::{IpVersion, Port};
use serde::{Deserialize, Serialize};

use super::{Invalid, quoted};

/// The longest DNS label, which names a namespace or a Service.
const LABEL_MAX: usize = 63;
/// The longest DNS name, which names most other objects.
const SUBDOMAIN_MAX: usize = 253;

/// A namespace and a name. Both hold only what Kubernetes allows, so they are safe in JSON, headers and logs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<Parts>);

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Parts {
    namespace: Box<str>,
    name: Box<str>,
}

impl Key {
    /// The key of a Service.
    pub fn new(namespace: &str, name: &str) -> Result<Self, Invalid> {
        Self::checked(namespace, name, LABEL_MAX)
    }

    /// The key of an object whose name may be as long as a host name.
    pub fn long(namespace: &str, name: &str) -> Result<Self, Invalid> {
        Self::checked(namespace, name, SUBDOMAIN_MAX)
    }

    /// The key of any object.
    pub fn of(metadata: &ObjectMeta) -> Result<Self, Invalid> {
        let (namespace, name) = Self::parts(metadata);
        Self::long(namespace, name)
    }

    /// The namespace and name in an object's metadata. As with kubectl, no namespace means `default`.
    pub(super) fn parts(metadata: &ObjectMeta) -> (&str, &str) {
        let namespace = metadata.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        (namespace.unwrap_or("default"), metadata.name.as_deref().unwrap_or_default())
    }

    fn checked(namespace: &str, name: &str, name_max: usize) -> Result<Self, Invalid> {
        for (field, text, max) in [("metadata.namespace", namespace, LABEL_MAX), ("metadata.name", name, name_max)] {
            let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
            if text.is_empty() || text.len() > max || !text.bytes().all(allowed) {
                let cause = format!("{} is not 1 to {max} lower-case letters, digits, '-' and '.'", quoted(text));
                return Err(Invalid::new(field, cause));
            }
        }
        Ok(Self(Arc::new(Parts { namespace: namespace.into(), name: name.into() })))
    }

    #[cfg(test)]
    pub(crate) fn copies(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name())
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').ok_or("expected NAMESPACE/NAME, such as default/web")?;
        Self::new(namespace, name).map_err(|invalid| invalid.cause)
    }
}

/// An IP family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Family {
    #[serde(rename = "IPv4")]
    V4,
    #[serde(rename = "IPv6")]
    V6,
}

impl Family {
    pub const ALL: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn of_port(port: Port) -> Self {
        if port.version == IpVersion::V4 { Self::V4 } else { Self::V6 }
    }

    pub fn port(self, number: u16) -> Port {
        Port { number, version: if self == Self::V4 { IpVersion::V4 } else { IpVersion::V6 } }
    }

    /// The word that Kubernetes uses.
    pub fn name(self) -> &'static str {
        IpFamily::from(self).name()
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|family| family.name() == name)
    }
}

impl From<Family> for IpFamily {
    fn from(family: Family) -> Self {
        match family {
            Family::V4 => Self::IPv4,
            Family::V6 => Self::IPv6,
        }
    }
}

impl From<IpFamily> for Family {
    fn from(family: IpFamily) -> Self {
        match family {
            IpFamily::IPv4 => Self::V4,
            IpFamily::IPv6 => Self::V6,
        }
    }
}
