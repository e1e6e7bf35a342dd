//! The files that a fleet brings along, beside the programs that they were written for.

mod configs;
mod node_exporter;
mod process_exporter;

use std::net::TcpListener;

/// For a program that cannot choose a port itself and say which.
fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}
