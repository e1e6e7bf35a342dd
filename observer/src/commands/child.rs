//! Runs a command in a new cgroup, so that the probes can be scoped to its process tree.

use super::stop;
use crate::source::{Paths, procfs, read_text, resource_limits};
use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM},
    iterator::{SignalsInfo, exfiltrator::WithRawSiginfo},
};
use std::{
    env,
    ffi::{CString, OsString},
    fmt,
    fs::{self, File},
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode, ExitStatus},
};

#[derive(Debug)]
pub struct NotStarted {
    program: OsString,
    cause: io::Error,
}

impl NotStarted {
    /// As a shell would give it.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for NotStarted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot run {}: {}. Check the name and PATH", self.program.display(), self.cause)
    }
}

impl std::error::Error for NotStarted {}

/// A child of our own cgroup. Dropping it moves any orphans back and removes it.
pub struct CommandCgroup {
    /// As `--cgroup` takes it.
    pub path: PathBuf,
    folder: PathBuf,
}

impl CommandCgroup {
    pub fn new(paths: &Paths) -> Result<Self> {
        crate::source::probe::preflight::check()?;
        let own = read_text(Path::new("/proc/self/cgroup"), 1 << 16)?;
        let own = procfs::parse_cgroups(&own)[0].trim_start_matches('/');

        let name = format!("observer-run-{}.scope", std::process::id());
        let path = Path::new("/").join(own).join(&name);
        let folder = paths.unified()?.join(own).join(name);
        fs::create_dir(&folder).with_context(|| {
            format!(
                "cannot make the cgroup {}; run as root, with the cgroup tree writable",
                folder.display()
            )
        })?;
        Ok(Self { path, folder })
    }

    /// Runs `argv` in the cgroup, as the user who called sudo if one did, and waits for it.
    pub fn run(&self, argv: &[OsString]) -> Result<ExitStatus> {
        let forwarded = stop::unless_ignored(&[SIGINT, SIGQUIT, SIGTERM, SIGHUP]);
        let mut signals =
            SignalsInfo::<WithRawSiginfo>::new(forwarded.into_iter().chain([SIGCHLD]))?;
        let started = self.command(argv)?.spawn();
        let mut child = started.map_err(|cause| NotStarted { program: argv[0].clone(), cause })?;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            // The terminal's signals, which come from the kernel, have reached the command too.
            for sent in signals.wait().filter(|info| info.si_signo != SIGCHLD && info.si_code <= 0)
            {
                if let Some(signal) = Signal::from_named_raw(sent.si_signo) {
                    let _ = rustix::process::kill_process(Pid::from_child(&child), signal);
                }
            }
        }
    }

    #[expect(unsafe_code, reason = "the child must change cgroup and user between fork and exec")]
    fn command(&self, argv: &[OsString]) -> Result<Command> {
        let procs = File::options().write(true).open(self.folder.join("cgroup.procs"))?;
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]);
        let caller = Caller::of_sudo();
        if let Some(caller) = &caller {
            command.env("USER", &caller.name).env("LOGNAME", &caller.name);
            command.envs(caller.home.iter().map(|home| ("HOME", home)));
        }
        let prepare = move || {
            rustix::io::write(&procs, b"0")?;
            resource_limits::restore()?;
            let Some(Caller { uid, gid, groups, .. }) = &caller else { return Ok(()) };
            // SAFETY: `groups` is valid for its length, and the rest are numbers.
            let failed = unsafe {
                libc::setgroups(groups.len(), groups.as_ptr()) != 0
                    || libc::setgid(*gid) != 0
                    || libc::setuid(*uid) != 0
            };
            if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        };
        // SAFETY: `prepare` makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        Ok(command)
    }
}

impl Drop for CommandCgroup {
    fn drop(&mut self) {
        let parent = self.folder.with_file_name("cgroup.procs");
        // An orphan may fork while the others are being moved.
        for _ in 0..100 {
            if fs::remove_dir(&self.folder).is_ok() {
                return;
            }
            for pid in
                fs::read_to_string(self.folder.join("cgroup.procs")).unwrap_or_default().lines()
            {
                let _ = fs::write(&parent, pid);
            }
        }
        tracing::warn!("the cgroup {} is still in use, and is left behind", self.folder.display());
    }
}

/// The user who called sudo.
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    name: String,
    home: Option<String>,
    groups: Vec<u32>,
}

impl Caller {
    pub fn of_sudo() -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse::<u32>().ok();
        let uid = id("SUDO_UID").filter(|uid| *uid != 0 && rustix::process::geteuid().is_root())?;
        let known = crate::source::users::find(Path::new("/"), |user| user.uid == uid);
        let gid = id("SUDO_GID").or(known.as_ref().map(|user| user.gid)).unwrap_or(uid);
        let name = env::var("SUDO_USER")
            .ok()
            .or(known.as_ref().map(|user| user.name.clone()))
            .unwrap_or_default();
        let home = env::var("SUDO_HOME").ok().or(known.map(|user| user.home));
        Some(Self {
            uid,
            gid,
            groups: groups_of(&name, gid).unwrap_or_else(|| vec![gid]),
            name,
            home,
        })
    }

    /// Gives the caller a file that was made for them.
    pub fn give(file: &File) {
        if let Some(caller) = Self::of_sudo() {
            let _ = std::os::unix::fs::fchown(file, Some(caller.uid), Some(caller.gid));
        }
    }
}

#[expect(unsafe_code, reason = "only the C library knows groups from a directory service")]
fn groups_of(user: &str, gid: u32) -> Option<Vec<u32>> {
    let (user, mut groups, mut count) = (CString::new(user).ok()?, vec![0; 65_536], 65_536);
    // SAFETY: `groups` has room for `count` ids.
    let found = unsafe { libc::getgrouplist(user.as_ptr(), gid, groups.as_mut_ptr(), &mut count) };
    Some(groups[..usize::try_from(found).ok()?].to_vec())
}

/// The status of a shell whose last command ended so.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
