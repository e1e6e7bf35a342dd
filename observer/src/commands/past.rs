//! The flags that say where history is, and which part of it to read.

use crate::{
    history::{Archive, Reader},
    http::client::{self, Client},
    source::clock,
    text::times::Clock,
};
use anyhow::Result;
use std::{env, path::PathBuf};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "History")]
pub struct Folder {
    /// Where history is kept [default: $STATE_DIRECTORY/history, or else /var/lib/observer/history]
    #[arg(long = "history.directory", id = "history_directory", value_name = "DIR")]
    pub directory: Option<PathBuf>,
}

impl Folder {
    pub fn path(&self) -> PathBuf {
        // systemd gives a list.
        let state = env::var_os("STATE_DIRECTORY").and_then(|list| env::split_paths(&list).next());
        let state =
            state.filter(|state| state.is_absolute()).unwrap_or_else(|| "/var/lib/observer".into());
        self.directory.clone().unwrap_or_else(|| state.join("history"))
    }
}

/// A folder, or a daemon.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("place").args(["history_directory", "connect"]))]
pub struct Place {
    #[command(flatten)]
    pub folder: Folder,
    #[command(flatten)]
    pub client: client::Args,
}

impl Place {
    pub fn archive(&self) -> Result<Box<dyn Archive>> {
        Ok(match self.daemon()? {
            Some(client) => Box::new(client),
            None => Box::new(Reader::new(&self.folder.path(), None)),
        })
    }

    pub fn daemon(&self) -> Result<Option<Client>> {
        self.client.connect.is_some().then(|| Client::new(&self.client)).transpose()
    }
}

pub fn clock() -> Clock {
    Clock::new(clock::unix_ns(clock::now_ns()))
}
