//! Incidents with a known cause, beside steady load that is heavier and innocent.

use crate::{Cgroup, Daemon, Running, Sandbox, eventually, json_lines, observer, sleep};
use serde_json::Value;
use std::{os::unix::fs::MetadataExt, process::Command};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Of 20 ms processes.
    Burst,
    /// One of many, on the CPU of the steady load.
    Thread,
    /// These three set cgroups' limits, and so need a guest.
    Quota,
    Writer,
    Leak,
}

/// The name of the command that is to blame, and of its service.
pub const PLANTED: &str = "planted";
pub const GUILTY_SERVICE: &str = "guilty.service";
pub const INNOCENT_SERVICE: &str = "steady.service";

impl Cause {
    pub const ALL: [Self; 5] = [Self::Burst, Self::Thread, Self::Quota, Self::Writer, Self::Leak];

    pub fn resource(self) -> &'static str {
        match self {
            Self::Burst | Self::Thread | Self::Quota => "cpu",
            Self::Writer => "io",
            Self::Leak => "oom",
        }
    }
}

pub struct Scene {
    pub daemon: Daemon,
    cause: Cause,
    guilty: Cgroup,
    /// For the sizes and times that differ from one run to the next.
    state: u64,
    running: Vec<Running>,
    // Last, since it ends what runs in it.
    pub sandbox: Sandbox,
}

impl Scene {
    /// Returns once the steady load has run for a while. `config` must have `[incidents]`.
    pub fn set(cause: Cause, seed: u64, config: &str, args: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        if matches!(cause, Cause::Quota | Cause::Writer | Cause::Leak) {
            sandbox.scope.enable_controllers();
        }
        let (innocent, guilty) = (sandbox.unit(INNOCENT_SERVICE), sandbox.unit(GUILTY_SERVICE));
        let daemon = Daemon::with(&sandbox, config, args);
        let mut scene = Self { daemon, cause, guilty, state: seed, running: Vec::new(), sandbox };
        let file = scene.sandbox.path("steady-file").display().to_string();
        let steady = match cause {
            Cause::Burst | Cause::Thread | Cause::Quota => "pin 0 burn 9999".to_owned(),
            Cause::Writer => format!("forever write-and-read-mib 1 {file} sleep 1"),
            Cause::Leak => "hold-mib 300 sleep 9999".to_owned(),
        };
        scene.start(&mut innocent.workload("steady", &steady));
        scene.start(&mut innocent.workload("light", "forever burn 0.005 sleep 0.2"));
        scene.prepare();
        let seconds = scene.between(12, 24);
        sleep(seconds as f64);
        scene
    }

    /// Seeded, and both ends are included.
    fn between(&mut self, least: u64, most: u64) -> u64 {
        self.state = self
            .state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        least + (self.state >> 33) % (most - least + 1)
    }

    fn start(&mut self, command: &mut Command) {
        self.running.push(Running::start(command));
    }

    /// Sets limits, and starts what is there before it goes wrong.
    fn prepare(&mut self) {
        match self.cause {
            Cause::Burst => {}
            Cause::Thread => {
                let steps = "pin 0 idle-threads 20 wait burn-in-threads 1 9999";
                self.start(&mut self.guilty.workload(PLANTED, steps));
            }
            Cause::Quota => {
                let quota = format!("{} 100000", 1000 * self.between(15, 30));
                self.guilty.set("cpu.max", &quota);
            }
            Cause::Writer => {
                let disk = self.sandbox.path("").metadata().unwrap().dev();
                let disk = format!("{}:{}", rustix::fs::major(disk), rustix::fs::minor(disk));
                let limit = format!("{disk} wbps={}", self.between(6, 12) << 20);
                self.sandbox.scope.set("io.max", &limit);
            }
            // The kernel kills the largest process, which is this one.
            Cause::Leak => {
                self.guilty.set("memory.max", "160M");
                self.start(&mut self.guilty.workload("cache", "hold-mib 100 sleep 9999"));
            }
        }
    }

    pub fn plant(&mut self) {
        let (name, steps) = match self.cause {
            Cause::Burst => {
                let each =
                    format!("REPO=shop.git CORRELATION_ID=request-{{}} @{PLANTED} burn 0.02");
                ("launcher", format!("spawn 100000 {} {each}", self.between(6, 12)))
            }
            Cause::Thread => return self.running.last_mut().unwrap().proceed(),
            Cause::Quota => {
                // It rises by more than the throttled service can.
                let neighbour = self.sandbox.unit("neighbour.service");
                self.start(
                    &mut neighbour.workload("neighbour", "pin 1 forever burn 0.004 sleep 0.006"),
                );
                (PLANTED, "pin 1 burn 9999".to_owned())
            }
            Cause::Writer => {
                let file = self.sandbox.path("planted-file").display().to_string();
                (PLANTED, format!("forever write-and-read-mib {} {file}", self.between(8, 32)))
            }
            Cause::Leak => (PLANTED, format!("forever hold-mib {} sleep 0.5", self.between(2, 4))),
        };
        self.start(&mut self.guilty.workload(name, &steps));
    }

    /// Ends all that runs in the guilty service.
    pub fn cure(&self) {
        self.guilty.set("cgroup.kill", "1");
    }

    /// `observer` with `words`, on its history.
    pub fn read(&self, words: &str) -> Command {
        let mut command = observer();
        command.args(words.split(' ')).env("TZ", "UTC");
        command.arg("--history.directory").arg(self.sandbox.path("history"));
        command
    }

    pub fn incidents(&self) -> Vec<Value> {
        let output = self.read("report --json").output().unwrap().stdout;
        let report = json_lines(&String::from_utf8(output).unwrap()).pop().unwrap_or_default();
        report["incidents"].as_array().cloned().unwrap_or_default()
    }

    /// The first of the cause's resource, once it is `wanted`.
    #[track_caller]
    pub fn await_incident(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        // In a guest, reading history each second is itself enough load for an incident.
        self.daemon.log_with("incident: ");
        eventually(|| {
            sleep(0.9);
            let incidents = self.incidents();
            let first = incidents.iter().find(|it| it["resource"] == self.cause.resource());
            first.filter(|it| wanted(it)).cloned().ok_or(format!("{incidents:#?}"))
        })
    }
}
