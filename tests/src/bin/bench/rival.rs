//! Debian's process-exporter, with its defaults, grouping every process by name.
//!
//! It reads every command line that it can see, so it gets a pid namespace of its own, and the
//! workloads are started inside that.

use observer_tests::*;
use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
};

const CONFIG: &str = "process_names:\n  - name: '{{.ExeBase}}'\n    cmdline: ['.+']\n";

pub struct Rival {
    unshare: Child,
    pub cgroup: Cgroup,
    address: String,
    pub pid: u32,
}

impl Rival {
    pub fn start(sandbox: &Sandbox) -> Self {
        let cgroup = sandbox.root.child("process-exporter");
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut command = cgroup.command("unshare");
        command
            .args(["-pf", "--mount-proc", "--kill-child"])
            .arg(program("OBSERVER_PROCESS_EXPORTER"));
        command.arg("-config.path").arg(sandbox.write("process-exporter.yml", CONFIG));
        let unshare =
            command.args(["-web.listen-address", &address]).stderr(Stdio::null()).spawn().unwrap();
        eventually(|| TcpStream::connect(&address).map_err(|error| error.to_string()));
        let pids = fs::read_to_string(cgroup.folder.join("cgroup.procs")).unwrap();
        let pid =
            pids.lines().map(|pid| pid.parse().unwrap()).find(|pid| *pid != unshare.id()).unwrap();
        Self { unshare, cgroup, address, pid }
    }

    /// A workload in `unit`, where both tools see it.
    pub fn workload(&self, unit: &Cgroup, steps: &str) -> Command {
        let mut command = unit.command("nsenter");
        command.args(["-p", "-t", &self.pid.to_string()]).arg(program("OBSERVER_WORKLOAD"));
        command.args(steps.split_whitespace());
        command
    }

    pub fn scrape(&self, headers: &[&str]) -> Vec<u8> {
        daemon::get(&self.address, "/metrics", headers).body
    }

    /// Scrapes it, and returns the CPU time of each of `groups`.
    pub fn cpu(&self, groups: &[String]) -> Vec<f64> {
        let metrics = Metrics::parse(String::from_utf8(self.scrape(&[])).unwrap());
        let of = |group: &String| {
            let samples = metrics
                .samples
                .iter()
                .filter(|s| s.name == "namedprocess_namegroup_cpu_seconds_total");
            samples
                .filter(|sample| sample.labels["groupname"] == *group)
                .fold(0.0, |sum, sample| sum + sample.value)
        };
        groups.iter().map(of).collect()
    }
}

impl Drop for Rival {
    fn drop(&mut self) {
        let _ = self.unshare.kill();
        let _ = self.unshare.wait();
    }
}
