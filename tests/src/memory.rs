//! Holds the observer to the memory that it promises.

use crate::{
    Daemon, Sandbox, children_of, is_guest, sandbox::unified_tree, sleep, status_mib,
    status_mib_if_alive,
};
use rustix::process::{Resource, Rlimit, setrlimit};
use std::{
    fs::{self, File},
    ops::Deref,
    os::unix::process::CommandExt,
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

pub const PROMISE_MIB: f64 = 256.0;

/// Makes `command` fail if it passes the promise. In a guest that is a cgroup's limit, which also
/// counts the helper and the kernel's maps. On a host, whose controllers the tests leave alone, it
/// is a limit on what the process can allocate.
#[expect(unsafe_code, reason = "the child must be limited between fork and exec")]
pub fn cap(sandbox: &Sandbox, command: &mut Command) {
    let bytes = (PROMISE_MIB as u64) << 20;
    let procs = is_guest().then(|| {
        let cgroup = sandbox.root.child("capped");
        for parent in [unified_tree(), &sandbox.root.folder] {
            fs::write(parent.join("cgroup.subtree_control"), "+memory").unwrap();
        }
        fs::write(cgroup.folder.join("memory.max"), bytes.to_string()).unwrap();
        File::options().write(true).open(cgroup.folder.join("cgroup.procs")).unwrap()
    });
    let limit = move || match &procs {
        Some(procs) => rustix::io::write(procs, b"0").map(drop),
        None => setrlimit(Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) }),
    };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(limit()?)) };
}

/// A daemon under [`cap`], whose peak resident size is followed.
pub struct Capped {
    pub daemon: Daemon,
    /// A helper takes its figure with it, so it is read again and again.
    helper_peak_mib: Arc<Mutex<f64>>,
}

impl Capped {
    pub fn start(sandbox: &Sandbox, config: &str, args: &[&str]) -> Self {
        let mut command = Daemon::command(sandbox, config, args);
        cap(sandbox, &mut command);
        let (daemon, helper_peak_mib) = (Daemon::spawn(sandbox, &mut command), Arc::default());
        let (pid, peak) = (daemon.pid(), Arc::<Mutex<f64>>::downgrade(&helper_peak_mib));
        thread::spawn(move || {
            while let Some(peak) = peak.upgrade() {
                note_helpers(pid, &peak);
                drop(peak);
                sleep(0.5);
            }
        });
        Self { daemon, helper_peak_mib }
    }

    /// The daemon's peak and its largest helper's must add up to less than `most_mib`, and no
    /// helper may have been lost.
    #[track_caller]
    pub fn assert_peak_under(&self, most_mib: f64) {
        let helper = note_helpers(self.pid(), &self.helper_peak_mib);
        let own = status_mib(self.pid(), "VmHWM");
        println!("peak: {own:.0} MiB, and {helper:.0} MiB in a helper");
        assert!(own + helper < most_mib, "{own} + {helper} MiB");
        let metrics = self.scrape();
        let failures = metrics.select("profile_helper_failures_total", &[]);
        assert_eq!(failures.map(|sample| sample.value).collect::<Vec<_>>(), [0.0; 3]);
    }
}

fn note_helpers(daemon: u32, peak_mib: &Mutex<f64>) -> f64 {
    let peaks = children_of(daemon).into_iter().filter_map(|pid| status_mib_if_alive(pid, "VmHWM"));
    let mut peak_mib = peak_mib.lock().unwrap();
    *peak_mib = peaks.fold(*peak_mib, f64::max);
    *peak_mib
}

impl Deref for Capped {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}
