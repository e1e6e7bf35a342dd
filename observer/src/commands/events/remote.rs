//! The processes that a daemon sees finish.

use super::{Args, Output};
use crate::{commands::stop, http::client::Client};
use anyhow::Result;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(200);

pub fn follow(args: &Args, client: &Client) -> Result<()> {
    let stop = stop::requests()?;
    let first = client.tail(None)?;
    tracing::info!("ready: printing processes as they finish");
    let mut output = Output::begin(args, first.waits)?;
    let (mut started_ns, mut seen, mut is_warned) = (first.started_ns, first.count, false);
    loop {
        let is_last = stop.recv_timeout(POLL).is_ok();
        match client.tail(Some(seen)) {
            // It has restarted, and counts from 0.
            Ok(tail) if tail.started_ns != started_ns => (started_ns, seen) = (tail.started_ns, 0),
            Ok(tail) => {
                if tail.missed > 0 {
                    tracing::warn!(
                        "{} processes were left out, because the reader was too slow",
                        tail.missed
                    );
                }
                output.print(&tail.exits)?;
                (seen, is_warned) = (tail.count, false);
            }
            Err(error) if !std::mem::replace(&mut is_warned, true) => {
                tracing::warn!("retrying: {error:#}")
            }
            Err(_) => {}
        }
        if is_last {
            return Ok(());
        }
    }
}
