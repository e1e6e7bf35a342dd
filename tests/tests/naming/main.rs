//! Services, labels, series limits, pressure and histograms, on the running kernel. Runtimes'
//! files are fixtures here; the `hosts` tests use real runtimes.

mod config;
mod containers;
mod explain;
mod pressure;
mod programs;
mod series;
mod sources;
