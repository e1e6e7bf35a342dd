//! What the kernel itself says that processes used, through `wait4` and procfs.

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use std::{
    fmt::Display,
    fs,
    io::{BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

/// A process with the descendants that it reaped, or a sum of such.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rusage {
    pub user: f64,
    pub system: f64,
    pub minor_faults: f64,
    pub major_faults: f64,
    pub read_bytes: f64,
    pub written_bytes: f64,
    pub voluntary: f64,
    pub involuntary: f64,
}

impl Rusage {
    /// Reaps `pid`, or any child for -1. Returns its pid and status too.
    #[expect(unsafe_code, reason = "rustix has no wait4")]
    pub fn wait(pid: i32) -> (i32, i32, Self) {
        let mut status = 0;
        // SAFETY: an rusage is plain integers, and the call fills only it and `status`.
        let (pid, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(pid, &mut status, 0, &mut usage), usage)
        };
        assert!(pid > 0, "wait4: {}", std::io::Error::last_os_error());
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        let counts = [
            usage.ru_minflt,
            usage.ru_majflt,
            usage.ru_inblock * 512,
            usage.ru_oublock * 512,
            usage.ru_nvcsw,
            usage.ru_nivcsw,
        ];
        let [a, b, c, d, e, f] = counts.map(|count| count as f64);
        (
            pid,
            status,
            Self::from([seconds(usage.ru_utime), seconds(usage.ru_stime), a, b, c, d, e, f]),
        )
    }

    pub fn cpu(&self) -> f64 {
        self.user + self.system
    }

    pub fn figures(&self) -> [f64; 8] {
        let Self { user, system, minor_faults, major_faults, .. } = *self;
        let Self { read_bytes, written_bytes, voluntary, involuntary, .. } = *self;
        [
            user,
            system,
            minor_faults,
            major_faults,
            read_bytes,
            written_bytes,
            voluntary,
            involuntary,
        ]
    }

    /// Each child of a `spawn` step, in the order in which they were started.
    pub fn of_spawned(output: &str) -> Vec<Self> {
        let lines = output.lines().filter_map(|line| line.strip_prefix("spawned "));
        lines.map(|line| Self::from(serde_json::from_str::<[f64; 8]>(line).unwrap())).collect()
    }

    pub fn sum(all: &[Self]) -> Self {
        Self::from(std::array::from_fn(|at| all.iter().map(|usage| usage.figures()[at]).sum()))
    }
}

impl From<[f64; 8]> for Rusage {
    fn from(figures: [f64; 8]) -> Self {
        let [
            user,
            system,
            minor_faults,
            major_faults,
            read_bytes,
            written_bytes,
            voluntary,
            involuntary,
        ] = figures;
        Self {
            user,
            system,
            minor_faults,
            major_faults,
            read_bytes,
            written_bytes,
            voluntary,
            involuntary,
        }
    }
}

#[expect(unsafe_code, reason = "rustix has no clock for another process")]
pub fn cpu_clock(pid: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call fills only the variable that it is given.
    unsafe {
        assert_eq!(libc::clock_getcpuclockid(pid as i32, &mut clock), 0);
        assert_eq!(libc::clock_gettime(clock, &mut time), 0);
    }
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// How long one thread has waited for a CPU. `thread` is its folder in procfs.
pub fn cpu_wait(thread: impl Display) -> f64 {
    let schedstat = fs::read_to_string(format!("/proc/{thread}/schedstat")).unwrap();
    schedstat.split(' ').nth(1).unwrap().parse::<f64>().unwrap() / 1e9
}

/// The same for block I/O, rounded down to a hundredth of a second.
pub fn io_wait(thread: impl Display) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{thread}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1;
    fields.split(' ').nth(39).unwrap().parse::<f64>().unwrap() / 100.0
}

/// A process of the test's, with pipes for a workload's `say` and `wait` steps.
pub struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Runs a command that must succeed, and returns what its tree used.
    pub fn run(command: &mut Command) -> Rusage {
        Self::start(command).finish()
    }

    /// Runs a workload with a `spawn` step, and returns what each child's tree used.
    pub fn spawned(command: &mut Command) -> Vec<Rusage> {
        Rusage::of_spawned(&crate::output_of(command))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for its next `say`, which gives its CPU time so far.
    pub fn hear(&mut self) -> f64 {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim().parse().expect("the workload ended early")
    }

    /// Waits until it is blocked in a `wait`, and gives its CPU time. What `say` gives lacks the
    /// cost of saying it, and a virtual CPU that is paused just then can make that large.
    pub fn cpu_at_rest(&self) -> f64 {
        crate::eventually(|| {
            // It names the call only for a thread that is off its CPU.
            let call = fs::read_to_string(format!("/proc/{}/syscall", self.pid())).unwrap();
            if call.starts_with(&format!("{} 0x0 ", libc::SYS_read)) { Ok(()) } else { Err(call) }
        });
        cpu_clock(self.pid())
    }

    /// Lets it past a `wait`.
    pub fn proceed(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Lets it past every `wait`, and returns once it is a zombie, whose files can still be read.
    pub fn await_exit(&mut self) {
        drop(self.child.stdin.take());
        let (id, options) =
            (Pid::from_child(&self.child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        rustix::process::waitid(WaitId::Pid(id), options).unwrap();
    }

    /// Lets it past every `wait`, and reaps it. Returns its status too.
    pub fn reap(mut self) -> (i32, Rusage) {
        drop(self.child.stdin.take());
        self.output.read_to_end(&mut Vec::new()).unwrap();
        let (_, status, usage) = Rusage::wait(self.child.id() as i32);
        (status, usage)
    }

    #[track_caller]
    pub fn finish(self) -> Rusage {
        let (status, usage) = self.reap();
        assert_eq!(status, 0, "the workload failed");
        usage
    }
}
