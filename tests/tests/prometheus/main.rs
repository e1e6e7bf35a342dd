//! A real Prometheus scrapes the real observer, and the shipped rules and queries run on it.

mod fleet;
mod queries;
mod scraping;
mod server;
