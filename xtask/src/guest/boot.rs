//! Runs a guest's QEMU to its end, and says how its job went.
//!
//! Once in a long while an emulated CPU loses its timer as the kernel starts, and the boot never
//! ends. Nothing of ours has run by then, so such a guest is booted once more. A job that has
//! started is never run again.

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    fs,
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

/// A job's first command. Its exit status follows on the same port.
pub const ANNOUNCE: &str = "echo started >/dev/ttyS2";
/// Several times what a boot takes beside another guest.
pub const BOOT_LIMIT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(200);
const TIMED_OUT: i32 = 124;

pub struct Prepared {
    /// QEMU under `timeout`, which ends it after `limit`.
    pub(super) qemu: Command,
    pub(super) limit: String,
    pub(super) boot_limit: Duration,
    pub(super) disk: PathBuf,
    pub(super) console: PathBuf,
    pub(super) status: PathBuf,
}

impl Prepared {
    /// Boots, and fails if the script does.
    pub fn run(mut self, output: Stdio) -> Result<()> {
        self.qemu.stdout(output);
        let mut ended = self.boot()?;
        if ended.is_none() {
            let kept = self.console.with_extension("stalled");
            fs::rename(&self.console, &kept)?;
            eprintln!("A guest did not boot, and is started again; see {}", kept.display());
            ended = self.boot()?;
        }
        fs::remove_file(&self.disk)?;
        let (limit, see) = (&self.limit, format!("its console is in {}", self.console.display()));
        let Some(ended) = ended else {
            bail!("the guest twice failed to boot within {:?}; {see}", self.boot_limit)
        };
        ensure!(
            ended.code() != Some(TIMED_OUT),
            "the guest was still running after {limit}; {see}"
        );
        ensure!(ended.success(), "QEMU failed ({ended})");
        match fs::read_to_string(&self.status)?.split_whitespace().nth(1) {
            Some("0") => Ok(()),
            None => bail!("the guest ended before its job did; {see}"),
            Some(code) => bail!("the guest's job ended with status {code}; {see}"),
        }
    }

    /// How QEMU ended, or `None` if it had to be ended because the job did not start.
    fn boot(&mut self) -> Result<Option<ExitStatus>> {
        let (mut qemu, start) = (self.qemu.spawn()?, Instant::now());
        let has_started = || fs::metadata(&self.status).is_ok_and(|status| status.len() > 0);
        while !has_started() && qemu.try_wait()?.is_none() {
            if start.elapsed() > self.boot_limit {
                // `timeout` passes this signal on. SIGKILL would leave QEMU running.
                kill_process(Pid::from_child(&qemu), Signal::TERM)?;
                let ended = qemu.wait()?;
                return Ok(has_started().then_some(ended));
            }
            thread::sleep(POLL);
        }
        Ok(Some(qemu.wait()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use xshell::Shell;

    /// Runs `script` in place of QEMU, with the boot's number in `$boot`. Returns the error, or
    /// nothing, and the number of boots.
    fn run(script: &str) -> (String, usize) {
        let sh = Shell::new().unwrap();
        let folder = sh.create_temp_dir().unwrap();
        let file = |name| folder.path().join(name);
        fs::write(file("disk"), "").unwrap();
        let script = format!("echo >>boots; boot=$(wc -l <boots); : >console; : >status; {script}");
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", "60", "sh", "-c", &script]).current_dir(folder.path());
        let guest = Prepared {
            qemu,
            limit: "60s".to_owned(),
            boot_limit: Duration::from_secs(3),
            disk: file("disk"),
            console: file("console"),
            status: file("status"),
        };
        let error = guest.run(Stdio::null()).err().map(|error| error.to_string());
        (error.unwrap_or_default(), fs::read(file("boots")).unwrap().len())
    }

    #[test]
    fn a_stalled_boot_is_followed_by_another() {
        let script = "[ $boot = 1 ] && exec sleep 60; echo started 0 >status";
        assert_eq!(run(script), (String::new(), 2));
    }

    #[test]
    fn two_stalled_boots_are_a_failure() {
        let (error, boots) = run("exec sleep 60");
        assert!(error.contains("twice failed to boot"), "{error}");
        assert_eq!(boots, 2);
    }

    #[test]
    fn a_job_that_has_started_is_never_run_again() {
        for (then, expected) in [
            ("sleep 4; echo 1 >>status", "ended with status 1"),
            ("exit 0", "ended before its job did"),
            ("exit 124", "still running after 60s"),
        ] {
            let (error, boots) = run(&format!("echo started >status; {then}"));
            assert!(error.contains(expected), "{error}");
            assert_eq!(boots, 1);
        }
    }
}
