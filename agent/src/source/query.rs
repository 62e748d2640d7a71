//! Which objects to watch, and the URLs that ask for them.

use std::marker::PhantomData;

use kube::{
    Resource,
    api::{ApiResource, DynamicObject},
};

/// Objects of the kind `K`, in all namespaces unless one is named. A query has one selector at most.
pub(super) struct Query<K> {
    resource: ApiResource,
    namespace: Option<String>,
    selector: Option<Selector>,
    kind: PhantomData<fn() -> K>,
}

enum Selector {
    Name(String),
    Field { field: &'static str, value: String },
    Label { label: &'static str, value: String },
}

impl Selector {
    /// The name and the value of its parameter in a URL.
    fn parameter(&self) -> (&'static str, String) {
        match self {
            Self::Name(name) => ("fieldSelector", format!("metadata.name={name}")),
            Self::Field { field, value } => ("fieldSelector", format!("{field}={value}")),
            Self::Label { label, value } => ("labelSelector", format!("{label}={value}")),
        }
    }
}

impl<K> Query<K> {
    /// All objects of a built-in kind. A kind that has no namespaces must be narrowed by [`Query::named`].
    pub fn all() -> Self
    where
        K: Resource<DynamicType = ()>,
    {
        Self::of_resource(ApiResource::erase::<K>(&()))
    }

    /// All objects of a kind that is known only at run time, such as a CRD's.
    pub fn of_resource(resource: ApiResource) -> Self {
        Self { resource, namespace: None, selector: None, kind: PhantomData }
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Selects by name, in place of any other selector.
    pub fn named(self, name: &str) -> Self {
        Self { selector: Some(Selector::Name(name.into())), ..self }
    }

    /// Selects by a field, in place of any other selector.
    pub fn with_field(self, field: &'static str, value: &str) -> Self {
        Self { selector: Some(Selector::Field { field, value: value.into() }), ..self }
    }

    /// Selects by a label, in place of any other selector.
    pub fn with_label(self, label: &'static str, value: &str) -> Self {
        Self { selector: Some(Selector::Label { label, value: value.into() }), ..self }
    }

    pub fn plural(&self) -> &str {
        &self.resource.plural
    }

    /// The path and the query of a request for these objects, with further `parameters`.
    pub fn url(&self, parameters: &[(&str, &str)]) -> String {
        let path = DynamicObject::url_path(&self.resource, self.namespace.as_deref());
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(self.selector.as_ref().map(Selector::parameter))
            .extend_pairs(parameters)
            .finish();
        format!("{path}?{query}")
    }

    /// The cheapest request whose response has the newest resource version: a consistent list of a single name, which
    /// need not exist. It takes no permission that the watch does not.
    pub fn newest_version_url(&self) -> String {
        if let Some(Selector::Name(_)) = self.selector {
            return self.url(&[]);
        }
        let namespace = self.namespace.as_deref().unwrap_or("default");
        Self::of_resource(self.resource.clone()).in_namespace(namespace).named("nodepulse").url(&[])
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{
        core::v1::{Node, Pod},
        discovery::v1::EndpointSlice,
    };

    use super::*;

    #[test]
    fn a_url_has_the_namespace_the_selector_and_the_parameters() {
        let slices = Query::<EndpointSlice>::all().in_namespace("shop").with_label("a.io/b", "web");
        assert_eq!(
            slices.url(&[("limit", "500")]),
            "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices?labelSelector=a.io%2Fb%3Dweb&limit=500"
        );
        let pods = Query::<Pod>::all().with_field("status.podIP", "fd00::1");
        assert_eq!(pods.url(&[]), "/api/v1/pods?fieldSelector=status.podIP%3Dfd00%3A%3A1");
    }

    #[test]
    fn a_value_cannot_add_a_parameter() {
        let url = Query::<Pod>::all().url(&[("continue", "a+b/=&watch=1#é")]);
        assert_eq!(url, "/api/v1/pods?continue=a%2Bb%2F%3D%26watch%3D1%23%C3%A9");
    }

    #[test]
    fn the_newest_version_is_asked_of_one_name_within_the_watchs_scope() {
        let node = Query::<Node>::all().named("worker-1");
        assert_eq!(node.newest_version_url(), "/api/v1/nodes?fieldSelector=metadata.name%3Dworker-1");
        let one_pod_in =
            |namespace| format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=metadata.name%3Dnodepulse");
        let pods = || Query::<Pod>::all().with_field("spec.nodeName", "worker-1");
        assert_eq!(pods().newest_version_url(), one_pod_in("default"));
        assert_eq!(pods().in_namespace("shop").newest_version_url(), one_pod_in("shop"));
    }
}
