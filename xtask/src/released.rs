//! The last release, built from this repository's history, to measure against and to upgrade from.

use crate::tools;
use anyhow::{Context, Result};
use std::path::PathBuf;
use xshell::{Shell, cmd};

const COMMIT: &str = "2ee6136";

/// A folder with its `observer`, `observer.deb`, `image.tar` and `deploy`.
pub fn build(sh: &Shell) -> Result<PathBuf> {
    tools::cached(sh, &format!("release-{COMMIT}"), |folder| {
        let archive =
            cmd!(sh, "git archive {COMMIT}").output().context("this takes a full clone")?;
        let source = sh.create_dir(folder.join("source"))?;
        let _inside = sh.push_dir(&source);
        let _own_target = sh.push_env("CARGO_TARGET_DIR", source.join("target"));
        cmd!(sh, "tar -x").stdin(archive.stdout).run()?;
        for (task, name) in [("deb", "observer.deb"), ("image", "image.tar")] {
            sh.copy_file(cmd!(sh, "cargo xtask {task}").read()?, folder.join(name))?;
        }
        cmd!(sh, "mv target/release/observer deploy {folder}").run()?;
        Ok(sh.remove_path(source)?)
    })
}
