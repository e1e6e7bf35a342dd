//! Totals stay exact when the ring, the maps, the hooks and the daemon itself fail.

mod daemon;
mod hooks;
mod limits;
mod ring;
