//! What one boot is given: files, which it sees under /payload, and a script to run.

use crate::tools::target_dir;
use anyhow::Result;
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

pub struct Payload<'a> {
    sh: &'a Shell,
    folder: PathBuf,
    environment: String,
}

impl<'a> Payload<'a> {
    /// `name` names the folder under `target/guests` that keeps this boot's console log.
    pub fn new(sh: &'a Shell, name: &str) -> Result<Self> {
        let folder = target_dir().join("guests").join(name);
        sh.remove_path(&folder)?;
        sh.create_dir(folder.join("payload/bin"))?;
        let environment = "export PATH=/payload/bin:$PATH\n".to_owned();
        Ok(Self { sh, folder, environment })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Copies a file or a folder to `/payload/{name}`, and returns that path. `bin` is on PATH.
    pub fn add(&self, name: &str, source: &Path) -> Result<String> {
        let copy = self.folder.join("payload").join(name);
        self.sh.create_dir(copy.parent().unwrap_or(&self.folder))?;
        cmd!(self.sh, "cp -rLT {source} {copy}").quiet().run()?;
        Ok(format!("/payload/{name}"))
    }

    pub fn export(&mut self, variable: &str, value: &str) {
        self.environment += &format!("export {variable}={}\n", quote(value));
    }

    /// Makes a disk of the files and of `script`, which bash will run as root.
    pub fn into_disk(self, script: &str) -> Result<PathBuf> {
        let (sh, files, disk) = (self.sh, self.folder.join("payload"), self.folder.join("disk"));
        sh.write_file(files.join("job"), self.environment + script)?;
        // The file is sparse, so its size costs nothing.
        cmd!(sh, "/sbin/mke2fs -q -t ext4 -O ^has_journal -d {files} {disk} 4G")
            .quiet()
            .ignore_stdout()
            .run()?;
        sh.remove_path(files)?;
        Ok(disk)
    }
}

/// One word of a shell command.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
