//! Pressure stall information, for the host and summed by service.

mod baselines;
mod files;
mod tracker;
mod worker;

pub use files::parse;
pub use worker::PressureWorker;
