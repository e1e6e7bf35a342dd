//! The servers that the example configs are tested on.

use crate::tools;
use anyhow::Result;
use std::path::PathBuf;
use xshell::Shell;

/// These would start a service if they were installed.
const UNPACKED: [&str; 5] =
    ["postgresql-15", "postgresql-client-15", "nginx", "php8.2-fpm", "fcgiwrap"];
const INSTALLED: &str = "git ruby-sidekiq redis-tools libpq5 libicu72 libxml2 libxslt1.1 \
    libreadline8 libargon2-1 libsodium23 libapparmor1 libfcgi0ldbl tzdata";

/// The root of the tree that holds them.
pub fn unpack(sh: &Shell) -> Result<PathBuf> {
    tools::apt_install(sh, &Vec::from_iter(INSTALLED.split_whitespace()))?;
    tools::cached(sh, "servers", |folder| {
        UNPACKED.iter().try_for_each(|package| tools::unpack_deb(sh, package, folder))
    })
}
