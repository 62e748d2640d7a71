//! Which objects to watch, and the URLs that ask for them.

use std::marker::PhantomData;

use kube::{
    Resource,
    api::{ApiResource, DynamicObject},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Objects of the kind `K`, in all namespaces unless one is named.
pub(super) struct Query<K> {
    resource: ApiResource,
    namespace: Option<String>,
    name: Option<String>,
    /// The name of a selector's parameter, and its value.
    selector: Option<(&'static str, String)>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Query<K> {
    /// For a kind that has namespaces. Any other must be narrowed by [`Query::named`].
    pub fn all() -> Self
    where
        K: Resource<DynamicType = ()>,
    {
        Self::custom(ApiResource::erase::<K>(&()))
    }

    pub fn custom(resource: ApiResource) -> Self {
        Self { resource, namespace: None, name: None, selector: None, kind: PhantomData }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// In place of any other selector.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self.with_field("metadata.name", name) }
    }

    /// In place of any other selector.
    pub fn with_field(self, field: &str, value: &str) -> Self {
        Self { selector: Some(("fieldSelector", format!("{field}={value}"))), ..self }
    }

    /// In place of any other selector.
    pub fn with_label(self, label: &str, value: &str) -> Self {
        Self { selector: Some(("labelSelector", format!("{label}={value}"))), ..self }
    }

    pub fn plural(&self) -> &str {
        &self.resource.plural
    }

    pub fn url(&self, parameters: &[(&str, &str)]) -> String {
        let selector = self.selector.iter().map(|(name, value)| (*name, value.as_str()));
        let pairs: Vec<_> = (selector.chain(parameters.iter().copied()))
            .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)))
            .collect();
        format!("{}?{}", DynamicObject::url_path(&self.resource, self.namespace.as_deref()), pairs.join("&"))
    }

    /// The cheapest request whose response has the newest resource version: a consistent list of a single name, which
    /// need not exist. It takes no permission that the watch does not.
    pub fn newest_version_url(&self) -> String {
        if self.name.is_some() {
            return self.url(&[]);
        }
        let namespace = self.namespace.as_deref().unwrap_or("default");
        Self::custom(self.resource.clone()).within(namespace).named("nodepulse").url(&[])
    }
}
