//! The limits on memory that both the server and its pages need.

/// A request's line and headers must fit in this, and a body is sent in pieces of it.
pub const BUFFER_BYTES: usize = 16 << 10;

/// What a response counts for among the unread pages, if not the length of its body.
#[derive(Clone, Copy)]
pub struct HeldBytes(pub usize);
