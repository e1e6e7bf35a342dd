//! Names, pressure and limits on a whole host: real systemd, runit and container runtimes.
//!
//! It runs in one guest for each cgroup layout, and expects the same names in all of them.

mod containers;
mod limits;
mod pressure;
mod units;
mod watchers;
