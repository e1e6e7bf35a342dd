//! Nothing on a host can hurt the daemon, and the daemon cannot hurt the host.

mod counters;
mod helper;
mod liveness;
mod names;
mod profiles;
mod tables;
mod top;
#[cfg(target_arch = "x86_64")]
mod unwind_rules;
mod usercopy;

use observer_tests::{Daemon, profile::Folded};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// How many times the usual size each input has. `cargo xtask test tenfold` sets it.
fn scale() -> usize {
    std::env::var("OBSERVER_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// Held by the tests that keep every CPU busy, so that they do not starve each other's daemons.
fn all_cpus() -> MutexGuard<'static, ()> {
    static CPUS: Mutex<()> = Mutex::new(());
    CPUS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[track_caller]
fn folded(daemon: &Daemon, query: &str) -> Folded {
    let response = daemon.get(&format!("/debug/folded?{query}"), &[]);
    let text = String::from_utf8(response.body).unwrap();
    assert_eq!(response.status, 200, "{text}");
    Folded::parse(&text)
}
