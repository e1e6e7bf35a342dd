//! The daemon's HTTP endpoint, and the client that reads it and other servers.

pub mod agent;
pub mod client;
mod connections;
mod history;
mod page;
mod pem;
mod refused_certificates;
mod routes;
pub mod server;
mod sizes;
mod turns;
mod web;

pub use page::inflating;
pub use routes::{Shared, router};
pub use web::Gate;

use anyhow::{Result, anyhow};
use std::{io::ErrorKind, net::TcpListener};

/// `:PORT` means every interface.
pub fn bind(address: &str) -> Result<TcpListener> {
    let listener = match address.strip_prefix(':').filter(|port| !port.starts_with(':')) {
        Some(port) => TcpListener::bind(format!("[::]:{port}"))
            .or_else(|_| TcpListener::bind(format!("0.0.0.0:{port}"))),
        None => TcpListener::bind(address),
    };
    listener.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!(
            "{address} is already in use: stop what listens there, or choose another with --web.listen-address"
        ),
        ErrorKind::InvalidInput => anyhow!(crate::model::Invalid(format!(
            "cannot listen on {address:?}: give --web.listen-address as HOST:PORT or :PORT"
        ))),
        _ => anyhow!("cannot listen on {address}: {error}. Choose another with --web.listen-address"),
    })
}
