//! The flags that say how to reach a daemon.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use std::{
    env,
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

pub const PASSWORD_VARIABLE: &str = "OBSERVER_PASSWORD";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Connecting to a daemon")]
#[group(id = "connection")]
pub struct Args {
    /// Read a running `observer serve`, at HOST:PORT or a URL; needs no privilege
    #[arg(long, value_name = "URL")]
    pub connect: Option<String>,
    /// Trust the authorities in this PEM file in place of the system's
    #[arg(long = "connect.ca-file", value_name = "FILE", requires = "connect")]
    pub(super) ca_file: Option<PathBuf>,
    /// The name that the daemon's certificate must have [default: the URL's host]
    #[arg(long = "connect.server-name", value_name = "NAME", requires = "connect")]
    pub(super) server_name: Option<String>,
    /// A client certificate, in PEM
    #[arg(long = "connect.cert-file", value_name = "FILE", requires_all = ["connect", "key_file"])]
    pub(super) cert_file: Option<PathBuf>,
    /// The key of the client certificate
    #[arg(long = "connect.key-file", value_name = "FILE", requires = "cert_file")]
    pub(super) key_file: Option<PathBuf>,
    /// The user for basic auth; the password is in $OBSERVER_PASSWORD or --connect.password-file
    #[arg(long = "connect.user", id = "connect_user", value_name = "NAME", requires = "connect")]
    user: Option<String>,
    /// A file whose first line is the password
    #[arg(long = "connect.password-file", value_name = "FILE", requires = "connect_user")]
    password_file: Option<PathBuf>,
}

impl Args {
    pub(super) fn asks_for_tls(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some() || self.server_name.is_some()
    }

    pub(super) fn authorization(&self) -> Result<Option<String>> {
        let Some(user) = &self.user else { return Ok(None) };
        let cure = format!("put it in ${PASSWORD_VARIABLE} or give --connect.password-file");
        ensure!(!user.contains(':'), "every user could see a password in --connect.user: {cure}");
        let password = match &self.password_file {
            Some(path) => read_password(path)?,
            None => {
                let variable = env::var_os(PASSWORD_VARIABLE);
                variable.with_context(|| format!("{user} has no password: {cure}"))?.into_vec()
            }
        };
        Ok(Some(basic_auth(user, &password)))
    }
}

/// The first line. The file may be a pipe, as with `<(pass show observer)`.
pub fn read_password(path: &Path) -> Result<Vec<u8>> {
    let mut password = Vec::new();
    File::open(path)
        .and_then(|file| BufReader::new(file.take(4096)).read_until(b'\n', &mut password))
        .with_context(|| format!("cannot read the password in {}", path.display()))?;
    while password.pop_if(|byte| b"\r\n".contains(byte)).is_some() {}
    Ok(password)
}

/// The value of the `Authorization` header.
pub fn basic_auth(user: &str, password: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode([user.as_bytes(), b":", password].concat()))
}
