//! Packages of any release of Debian and any architecture, from this machine's own mirror.

use crate::{architecture::Architecture, tools};
use anyhow::{Context, Result};
use std::path::Path;
use xshell::{Cmd, Shell, TempDir, cmd};

/// apt with a state of its own, so that the machine's stays as it is.
pub struct Suite<'a> {
    sh: &'a Shell,
    state: TempDir,
    architecture: Architecture,
}

impl<'a> Suite<'a> {
    pub fn open(sh: &'a Shell, codename: &str, architecture: Architecture) -> Result<Self> {
        let suite = Self { sh, state: sh.create_temp_dir()?, architecture };
        let state = suite.state.path();
        sh.write_file(state.join("sources.list"), sources(sh, codename)?.join("\n"))?;
        sh.write_file(state.join("status"), "")?;
        sh.create_dir(state.join("lists/partial"))?;
        sh.create_dir(state.join("archives/partial"))?;
        suite.apt("apt-get").args(["update", "-qq"]).run()?;
        Ok(suite)
    }

    fn apt(&self, program: &str) -> Cmd<'a> {
        let (state, architecture) = (self.state.path().display(), self.architecture.name());
        let options = [
            format!("Dir::Etc::SourceList={state}/sources.list"),
            "Dir::Etc::SourceParts=-".to_owned(),
            format!("Dir::State::Lists={state}/lists"),
            format!("Dir::State::Status={state}/status"),
            format!("Dir::Cache={state}"),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            "APT::Sandbox::User=root".to_owned(),
        ];
        self.sh.cmd(program).args(options.map(|option| format!("-o{option}"))).quiet()
    }

    /// Without installing them, or what they depend on.
    pub fn unpack(&self, packages: &[&str], folder: &Path) -> Result<()> {
        let (sh, download) = (self.sh, self.sh.create_temp_dir()?);
        let _inside = sh.push_dir(download.path());
        self.apt("apt-get").args(["download", "-qq"]).args(packages).run()?;
        sh.read_dir(".")?
            .iter()
            .try_for_each(|deb| Ok(cmd!(sh, "dpkg-deb -x {deb} {folder}").run()?))
    }

    /// Unpacks the kernel that a metapackage stands for today, and returns its version.
    pub fn unpack_kernel(&self, metapackage: &str, folder: &Path) -> Result<String> {
        let depends = self.apt("apt-cache").args(["depends", metapackage]).read()?;
        let mut lines = depends.lines();
        let version = lines.find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
        let version = version.with_context(|| format!("Debian has no {metapackage}"))?;
        self.unpack(&[&format!("linux-image-{version}")], folder)?;
        Ok(version.to_owned())
    }
}

/// Lines of a `sources.list`. Only the release that is still kept up has its security updates.
pub fn sources(sh: &Shell, codename: &str) -> Result<Vec<String>> {
    let mut lines = vec![format!("deb {} {codename} main", tools::mirror(sh, "bookworm")?)];
    if codename == "bookworm" {
        let updates = "bookworm-security";
        lines.push(format!("deb {} {updates} main", tools::mirror(sh, updates)?));
    }
    Ok(lines)
}
