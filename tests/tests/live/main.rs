//! `top`, `events` and the request log.

mod events;
mod requests;
mod top;
