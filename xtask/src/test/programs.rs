//! The programs that the black-box tests need, and the environment through which they find them.

use crate::{
    architecture::Architecture,
    cargo::{self, TestPrograms},
    guest::Payload,
    profiling_tools, tools,
};
use anyhow::Result;
use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};
use xshell::{Cmd, Shell};

pub struct Programs {
    pub architecture: Architecture,
    /// The test binaries, by name.
    pub tests: BTreeMap<String, PathBuf>,
    /// Our own programs, by the variable that holds the path of each.
    variables: BTreeMap<String, PathBuf>,
    /// The folder that holds `prometheus` and `promtool`.
    prometheus: PathBuf,
    /// How many times their usual size the inputs of the `hostile` tests have on this machine.
    pub scale: usize,
}

impl Programs {
    /// Builds the named test binaries, or all of them if none is named.
    pub fn build(sh: &Shell, architecture: Architecture, names: &[&str]) -> Result<Self> {
        tools::apt_install(sh, &["curl", "git", "openssl"])?;
        let mut variables =
            BTreeMap::from([("OBSERVER_BIN".to_owned(), cargo::observer_for(sh, architecture)?)]);
        let TestPrograms { tests, subjects } = TestPrograms::build(sh, architecture, names)?;
        for (name, path) in subjects {
            variables.insert(format!("OBSERVER_{}", name.to_uppercase().replace('-', "_")), path);
        }
        Ok(Self { architecture, tests, variables, prometheus: tools::prometheus(sh)?, scale: 1 })
    }

    /// `env` as root, set up for the named test binary on this machine.
    pub fn on_host<'a>(&self, sh: &'a Shell, binary: &str) -> Result<Cmd<'a>> {
        let mut folders = vec![self.prometheus.clone()];
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        let path = format!("PATH={}", env::join_paths(folders)?.display());
        let variables =
            self.variables.clone().into_iter().chain(profiling_tools::for_tests(sh, binary)?);
        let variables = variables.map(|(name, path)| format!("{name}={}", path.display()));
        let scale = format!("OBSERVER_TEST_SCALE={}", self.scale);
        Ok(tools::as_root(sh).args([path, scale]).args(variables).quiet())
    }

    /// A payload that is set up for test binaries.
    pub fn in_guest<'a>(&self, sh: &'a Shell, name: &str) -> Result<Payload<'a>> {
        let mut payload = Payload::new(sh, name)?;
        payload.export("OBSERVER_TEST_GUEST", "1");
        payload.export("OBSERVER_TEST_GOROOTS", "/usr/lib/go-1.19");
        payload.export("OBSERVER_TEST_PYTHONS", "");
        payload.export("OBSERVER_TEST_RUBY_3_1", "/usr/bin/ruby3.1");
        if self.architecture == Architecture::Amd64 {
            payload.add("bin/promtool", &self.prometheus.join("promtool"))?;
        }
        for (variable, path) in &self.variables {
            let name = path.file_name().unwrap_or_default().display();
            let copy = payload.add(&format!("bin/{name}"), path)?;
            payload.export(variable, &copy);
        }
        Ok(payload)
    }
}

/// Whether the name of any test in `binary` contains `filter`. libtest passes when none does.
pub fn has_test(sh: &Shell, binary: &Path, filter: &str) -> Result<bool> {
    let listed = sh.cmd(binary).args(["--list", "--include-ignored", filter]).read()?;
    Ok(listed.lines().any(|line| line.ends_with(": test")))
}
