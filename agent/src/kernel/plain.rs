//! Passing the types of `nodepulse_common` to aya.

/// A map's key or value, marked as plain data in the way that aya requires.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Plain<T>(pub T);

#[expect(unsafe_code, reason = "aya has a `Pod` of its own")]
// SAFETY: bytemuck's `Pod` promises all that aya's does, and the wrapper is transparent.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}
