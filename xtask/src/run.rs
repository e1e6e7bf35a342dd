//! `cargo xtask run`: from a checkout to a running daemon.

use crate::{cargo, tools};
use anyhow::{Context, Result};
use std::{env, os::unix::process::CommandExt, process::Command};
use xshell::Shell;

const ADDRESS_FLAG: &str = "--web.listen-address";

#[derive(clap::Args)]
pub struct Args {
    /// Passed on to `observer serve`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub fn serve(sh: &Shell, Args { args }: &Args) -> Result<()> {
    let observer = cargo::observer(sh)?;
    let address = address(args);
    eprintln!("\nStarting `observer serve`; Ctrl-C stops it. Once it is ready:");
    eprintln!("  metrics    curl http://{address}/metrics");
    eprintln!("  live view  {} top --connect http://{address}\n", observer.display());
    let mut command = Command::from(tools::as_root(sh).arg(observer).arg("serve").args(args));
    // Relative paths in the arguments are the caller's, and so are the signals and the exit status.
    Err(command.current_dir(env::current_dir()?).exec()).context("starting observer as root")
}

/// Where a client on this machine finds a daemon that was started with `args`.
fn address(args: &[String]) -> String {
    let mut words = args.iter().flat_map(|arg| arg.splitn(2, '='));
    match words.find(|word| *word == ADDRESS_FLAG).and_then(|_| words.next()) {
        None => "127.0.0.1:10091".to_owned(),
        Some(port) if port.starts_with(':') => format!("127.0.0.1{port}"),
        Some(address) => address.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_address_follows_the_flag() {
        for (args, expected) in [
            ("--profile", "127.0.0.1:10091"),
            ("--config a=b --web.listen-address [::1]:9", "[::1]:9"),
            ("--web.listen-address=:9 --profile", "127.0.0.1:9"),
        ] {
            let args: Vec<String> = args.split(' ').map(String::from).collect();
            assert_eq!(super::address(&args), expected);
        }
    }
}
