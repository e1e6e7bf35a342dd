//! A cgroup subtree and a folder that belong to one test.

use crate::{program, sleep};
use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

pub fn unified_tree() -> &'static Path {
    let trees = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    let tree = trees.into_iter().find(|tree| tree.join("cgroup.controllers").exists());
    tree.expect("these tests need cgroup v2")
}

#[derive(Clone)]
pub struct Cgroup {
    /// As in `/proc/PID/cgroup`.
    pub path: String,
    pub folder: PathBuf,
}

impl Cgroup {
    /// Makes `relative` below this one, with any levels between.
    pub fn child(&self, relative: &str) -> Self {
        let child =
            Self { path: format!("{}/{relative}", self.path), folder: self.folder.join(relative) };
        fs::create_dir_all(&child.folder).expect("making a cgroup, which needs root");
        child
    }

    /// A command that joins this cgroup before it execs.
    #[expect(unsafe_code, reason = "the child must join between fork and exec")]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let procs = File::options().write(true).open(self.folder.join("cgroup.procs")).unwrap();
        let mut command = Command::new(program);
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(move || Ok(rustix::io::write(&procs, b"0").map(drop)?)) };
        command
    }

    /// The `workload` program under another name, taking `steps`, which are split at spaces.
    pub fn workload(&self, name: impl AsRef<OsStr>, steps: &str) -> Command {
        let mut command = self.command(program("OBSERVER_WORKLOAD"));
        command.arg0(name).args(steps.split_whitespace());
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", script]);
        command
    }

    /// Gives its children the files of cgroup v2's controllers. That changes the whole host.
    pub fn enable_controllers(&self) {
        assert!(crate::is_guest());
        let ancestors: Vec<&Path> = self.folder.ancestors().collect();
        for folder in ancestors.into_iter().rev().filter(|it| it.starts_with(unified_tree())) {
            fs::write(folder.join("cgroup.subtree_control"), "+cpu +io +memory").unwrap();
        }
    }

    pub fn set(&self, file: &str, value: &str) {
        fs::write(self.folder.join(file), value).unwrap();
    }

    pub fn admit(&self, pid: u32) {
        fs::write(self.folder.join("cgroup.procs"), pid.to_string()).unwrap();
    }

    /// The number after `key` in one of its files, such as `usage_usec ` or `total=`.
    pub fn figure(&self, file: &str, key: &str) -> f64 {
        let text = fs::read_to_string(self.folder.join(file)).unwrap();
        text.split_once(key).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Ends its processes and removes it, with all below it.
    pub fn remove(&self) {
        let _ = fs::write(self.folder.join("cgroup.kill"), "1");
        for _ in 0..500 {
            if remove_tree(&self.folder) {
                return;
            }
            sleep(0.02);
        }
    }
}

fn remove_tree(folder: &Path) -> bool {
    let Ok(entries) = fs::read_dir(folder) else { return true };
    // Linux 5.10 has no `cgroup.kill`.
    if !folder.join("cgroup.kill").exists() {
        let pids = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        for pid in pids.lines().filter_map(|it| rustix::process::Pid::from_raw(it.parse().ok()?)) {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        }
    }
    for entry in entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
    {
        remove_tree(&entry.path());
    }
    fs::remove_dir(folder).is_ok()
}

pub struct Sandbox {
    pub root: Cgroup,
    /// What the observer is given as `--cgroup`.
    pub scope: Cgroup,
    /// On a disk, and open to every user.
    folder: tempfile::TempDir,
}

impl Sandbox {
    #[expect(clippy::new_without_default, reason = "it makes cgroups, which a default should not")]
    pub fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!(
            "observer-test-{:07}-{}",
            std::process::id(),
            MADE.fetch_add(1, Ordering::Relaxed)
        );
        let root = Cgroup { path: String::new(), folder: unified_tree().to_owned() }.child(&name);
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        Self { scope: root.child("scope"), root, folder }
    }

    /// A cgroup in the scope, such as `a.service`.
    pub fn unit(&self, relative: &str) -> Cgroup {
        self.scope.child(relative)
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A link to `target` named `name`.
    pub fn link(&self, name: impl AsRef<Path>, target: impl AsRef<Path>) -> PathBuf {
        let path = self.path(name);
        std::os::unix::fs::symlink(target, &path).unwrap();
        path
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.root.remove();
    }
}
