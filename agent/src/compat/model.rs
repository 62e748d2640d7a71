//! Former names in [`crate::model`].

use crate::model::{Network, ObjectChange, ProbeAction, ProbeJob};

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
