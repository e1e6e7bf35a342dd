//! Who can reach the daemon, what its clients can cost it, and what rights it keeps.

mod capabilities;
mod connect;
mod doctor;
mod limits;
mod web_config;
