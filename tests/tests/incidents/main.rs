//! Incidents, continuous profiles, and pushing those to a store.

mod causes;
mod continuous;
mod pushing;
mod pyroscope;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// One test's load would be another's pressure.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
