//! Former names in [`crate::model`].

use crate::model::{
    Key, Network, ObjectChange, ProbeAction, ProbeJob,
    gateway::{Grant, RouteKind},
};

#[deprecated(note = "renamed to `ObjectChange`")]
pub type News<T> = ObjectChange<T>;

#[deprecated(note = "renamed to `ProbeAction`")]
pub type Action = ProbeAction;

#[deprecated(note = "renamed to `ProbeJob`")]
pub type Job = ProbeJob;

impl Network {
    #[deprecated(note = "renamed to `xdp_capable_cni`")]
    pub fn xdp_rival(&self) -> Option<&'static str> {
        self.xdp_capable_cni()
    }
}

impl Grant {
    #[deprecated(note = "a grant is for one kind of route, and this knows only HTTPRoutes")]
    pub fn permits(&self, route: &Key, service: &Key) -> bool {
        self.allows(RouteKind::Http, route, service)
    }
}
