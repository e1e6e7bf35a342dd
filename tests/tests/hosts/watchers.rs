//! Two observers that watch the whole guest at once, and must agree: one on the host, and one in
//! private cgroup and mount namespaces, as in a container.

use observer_tests::{
    Metrics, eventually,
    guest::{self, sh, try_sh},
};
use std::{collections::BTreeMap, sync::LazyLock, thread};

/// No other program in the guest has this name, so every exit of it is one that a test caused.
pub const MARKER: &str = "usleep";

/// The host's tree is bound elsewhere first, as a container runtime would bind it.
const IN_NAMESPACES: &str = r#"unshare --cgroup --mount sh -ec '
    mkdir -p /mnt/cgroup
    mount --rbind /sys/fs/cgroup /mnt/cgroup
    umount --recursive --lazy /sys/fs/cgroup
    mount -t cgroup2 private /sys/fs/cgroup
    exec "$$@" --path.cgroupfs /mnt/cgroup' -"#;

pub struct Watcher {
    pub unit: &'static str,
    port: u16,
}

impl Watcher {
    pub fn start(unit: &'static str, port: u16, wrapper: &str) -> Self {
        sh(&format!(
            r#"systemd-run --collect --unit {unit} -p Type=notify -p TimeoutStartSec=300 \
                -p StandardError=truncate:/run/{unit}.log \
                {wrapper} "$OBSERVER_BIN" serve --web.listen-address 127.0.0.1:{port} \
                --history.directory /var/tmp/{unit} \
                || {{ cat /run/{unit}.log; false; }}"#
        ));
        Self { unit, port }
    }

    pub fn scrape(&self) -> Metrics {
        guest::scrape(&format!("http://127.0.0.1:{}/metrics", self.port)).unwrap()
    }

    pub fn log(&self) -> String {
        sh(&format!("cat /run/{}.log", self.unit))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        _ = try_sh(&format!("systemctl stop {}", self.unit));
    }
}

/// Shared by the tests, because loading the probes is slow under emulation.
pub static WATCHERS: LazyLock<[Watcher; 2]> = LazyLock::new(|| {
    guest::cgroups();
    let private = thread::spawn(|| Watcher::start("private", 10102, IN_NAMESPACES));
    [Watcher::start("on-host", 10101, ""), private.join().unwrap()]
});

type ByService = BTreeMap<String, f64>;

/// The marker's exits from now on, as each watcher sees them.
pub struct Tally<'a>(Vec<(&'a Watcher, ByService)>);

impl<'a> Tally<'a> {
    pub fn start() -> Self {
        Self::of(WATCHERS.iter())
    }

    pub fn of(watchers: impl Iterator<Item = &'a Watcher>) -> Self {
        Self(watchers.map(|watcher| (watcher, Self::exits(watcher))).collect())
    }

    fn exits(watcher: &Watcher) -> ByService {
        watcher.scrape().sum_by("service_name", "command_exits_total", &[("cmd", MARKER)])
    }

    /// The marker has run exactly so many times in each of these services, and in no other.
    #[track_caller]
    pub fn assert_markers(&self, expected: &[(&str, u32)]) {
        let expected: ByService =
            expected.iter().map(|&(service, exits)| (service.to_owned(), exits.into())).collect();
        for (watcher, before) in &self.0 {
            let found = eventually(|| {
                let mut found = Self::exits(watcher);
                found.retain(|service, exits| {
                    *exits -= before.get(service).unwrap_or(&0.0);
                    *exits != 0.0
                });
                let all_seen = found.values().sum::<f64>() >= expected.values().sum();
                if all_seen { Ok(found) } else { Err(format!("{}: {found:?}", watcher.unit)) }
            });
            assert_eq!(found, expected, "as seen by {}", watcher.unit);
            let log = watcher.log();
            assert!(log.lines().count() <= 3, "{} is talkative:\n{log}", watcher.unit);
        }
    }
}

/// A shell command that runs the marker `count` times, one after the other.
///
/// By its path, or the shell of busybox would run it without starting a process.
pub fn markers(count: u32) -> String {
    format!("/bin/{MARKER} 1; ").repeat(count as usize) + "exit"
}
