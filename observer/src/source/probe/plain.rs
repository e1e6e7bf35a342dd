//! The glue between the shared records and aya's maps.

/// Lets aya copy a shared record to and from a map.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

#[expect(unsafe_code, reason = "aya has a marker trait of its own for plain data")]
// SAFETY: bytemuck has checked that any bytes are a `T`, and that it has no padding.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}
