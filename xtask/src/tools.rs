//! Installs what a machine lacks. Anything that is not a system package goes in the cache folder.

use anyhow::{Context, Result, bail};
use std::{
    env, fmt,
    fs::File,
    path::{Path, PathBuf},
};
use xshell::{Cmd, Shell, cmd};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub fn target_dir() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| workspace().join("target"), PathBuf::from)
}

/// Shared by all checkouts: it holds nothing that depends on the sources.
pub fn cache() -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").unwrap_or_default()).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("observer")
}

pub fn on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// A command that runs as root, through sudo if need be.
pub fn as_root<'a>(sh: &'a Shell) -> Cmd<'a> {
    if rustix::process::geteuid().is_root() { sh.cmd("env") } else { sh.cmd("sudo").arg("env") }
}

fn apt_update(sh: &Shell) -> Result<()> {
    static UPDATED: std::sync::OnceLock<()> = std::sync::OnceLock::new();
    if !on_path("apt-get") {
        bail!("this task installs Debian packages: run it on Debian 12, or in such a container");
    }
    if UPDATED.set(()).is_ok() {
        as_root(sh).args(["apt-get", "update", "-qq"]).run()?;
    }
    Ok(())
}

/// Installs the Debian packages that are missing.
pub fn apt_install(sh: &Shell, packages: &[&str]) -> Result<()> {
    let format = "-f=${Status}";
    let installed = |package: &&str| {
        let status = cmd!(sh, "dpkg-query -W {format} {package}").ignore_stderr().read();
        status.is_ok_and(|status| status == "install ok installed")
    };
    let missing: Vec<&str> = packages.iter().copied().filter(|name| !installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    apt_update(sh)?;
    Ok(apt_get_install(sh).args(missing).run()?)
}

fn apt_get_install(sh: &Shell) -> Cmd<'_> {
    let install = ["apt-get", "install", "-yqq", "--no-install-recommends"];
    as_root(sh).arg("DEBIAN_FRONTEND=noninteractive").args(install)
}

/// Where this machine's apt gets that suite of Debian.
pub fn mirror(sh: &Shell, codename: &str) -> Result<String> {
    apt_update(sh)?;
    let mirrors = cmd!(sh, "apt-get indextargets --format $(REPO_URI)")
        .args(["Origin: Debian".to_owned(), format!("Codename: {codename}")])
        .read()?;
    Ok(mirrors
        .lines()
        .next()
        .with_context(|| format!("apt has no mirror of {codename}"))?
        .to_owned())
}

/// Installs a package from Debian 12's backports, through this machine's mirror. apt's sources stay
/// as they were.
pub fn apt_install_backport(sh: &Shell, package: &str) -> Result<()> {
    let mirror = mirror(sh, "bookworm")?;
    let source = format!("deb {mirror} bookworm-backports main\n");
    let own = sh.create_temp_dir()?;
    let [list, lists] = ["sources.list", "lists"].map(|name| own.path().join(name));
    sh.write_file(&list, source + &sh.read_file("/etc/apt/sources.list").unwrap_or_default())?;
    sh.create_dir(lists.join("partial"))?;
    let options = [
        format!("-oDir::Etc::SourceList={}", list.display()),
        format!("-oDir::State::Lists={}", lists.display()),
    ];
    as_root(sh).args(["apt-get", "update", "-qq"]).args(&options).run()?;
    let installed =
        apt_get_install(sh).args(&options).args(["-t", "bookworm-backports", package]).run();
    as_root(sh).args(["rm", "-rf"]).arg(lists).quiet().run()?;
    Ok(installed?)
}

/// Builds `cache()/name` once. `fill` works in a folder of its own, so a half-made one never counts.
pub fn cached(sh: &Shell, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache().join(name);
    let done = folder.join(".complete");
    // Another checkout may be filling it now.
    let lock = File::create(sh.create_dir(cache())?.join(format!(".{name}.lock")))?;
    lock.lock()?;
    if !done.exists() {
        as_root(sh).args(["rm", "-rf"]).arg(&folder).quiet().run()?;
        sh.create_dir(&folder)?;
        fill(&folder).with_context(|| format!("preparing {}", folder.display()))?;
        sh.write_file(done, "")?;
    }
    Ok(folder)
}

/// Unpacks a Debian package without installing it, so that no server starts and no kernel is set up.
pub fn unpack_deb(sh: &Shell, package: &str, folder: &Path) -> Result<()> {
    apt_update(sh)?;
    let download = sh.create_temp_dir()?;
    let _inside = sh.push_dir(download.path());
    cmd!(sh, "apt-get download -qq {package}").ignore_stderr().run()?;
    for deb in sh.read_dir(".")? {
        cmd!(sh, "dpkg-deb -x {deb} {folder}").run()?;
    }
    Ok(())
}

/// The folder that holds Debian's `prometheus` and `promtool`.
pub fn prometheus(sh: &Shell) -> Result<PathBuf> {
    let folder = cached(sh, "prometheus", |folder| unpack_deb(sh, "prometheus", folder))?;
    Ok(folder.join("usr/bin"))
}

/// One of Debian's exporters, such as `node-exporter`.
pub fn exporter(sh: &Shell, name: &str) -> Result<PathBuf> {
    let package = format!("prometheus-{name}");
    let folder = cached(sh, name, |folder| unpack_deb(sh, &package, folder))?;
    Ok(folder.join("usr/bin").join(package))
}

/// The named program cannot be installed here. A test that needs it is skipped.
#[derive(Debug)]
pub struct NeedsMicromamba(String);

impl fmt::Display for NeedsMicromamba {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} comes from conda-forge: install micromamba (https://mamba.readthedocs.io)",
            self.0
        )
    }
}

impl std::error::Error for NeedsMicromamba {}

/// An environment of conda-forge packages, for programs that Debian lacks.
pub fn conda(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = cached(sh, name, |folder| {
        if !on_path("micromamba") {
            bail!(NeedsMicromamba(name.to_owned()));
        }
        let prefix = folder.join("env");
        let create =
            cmd!(sh, "micromamba create -qy -p {prefix} -c conda-forge --override-channels");
        Ok(create.args(packages).run()?)
    })?;
    Ok(folder.join("env"))
}
