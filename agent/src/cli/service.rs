//! The argument that names a Service, in any of the ways that kubectl takes.

use nodepulse_cli::names::{self, ServiceName};

use super::admin_client::Admin;
use crate::model::Key;

#[derive(clap::Args)]
pub struct ServiceArgument {
    /// Such as `web`, `svc/web` or `shop/web`
    #[arg(value_name = "SERVICE", value_parser = names::service)]
    service: ServiceName,
    /// The Service's namespace [default: default]
    #[arg(short, long, env = "NODEPULSE_NAMESPACE", value_name = "NAMESPACE", value_parser = names::name)]
    namespace: Option<String>,
}

impl ServiceArgument {
    pub async fn key(&self, admin: &Admin) -> anyhow::Result<Key> {
        let mut key = self.service.key(self.namespace.as_deref().unwrap_or("default"));
        // A namespace can be named `services`.
        if let Some(kind) = self.service.kind.filter(|_| self.namespace.is_none()) {
            let in_namespace = self.service.key(kind);
            if admin.status_of(&format!("/health/{in_namespace}")).await.is_some_and(|status| status != 404) {
                key = in_namespace;
            }
        }
        key.parse().map_err(anyhow::Error::msg)
    }
}
