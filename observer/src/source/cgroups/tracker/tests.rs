use super::*;
use crate::model::Quotas;
use std::fs;

fn owner(service: &str, path: &str, is_new: bool) -> CgroupOwner {
    CgroupOwner {
        service: Service::named(service),
        path: path.into(),
        owned_len: path.len(),
        new_since_ns: is_new.then_some(0),
        by_path: None,
    }
}

fn put(root: &Path, files: &[(&str, &str)]) {
    for (file, text) in files {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        fs::write(root.join(file), text).unwrap();
    }
}

struct Fixture {
    root: tempfile::TempDir,
    tracker: Tracker,
}

impl Fixture {
    fn new() -> Self {
        Self::with(&[("cgroup.controllers", "")])
    }

    /// `files` are there before the tracker starts.
    fn with(files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        put(root.path(), files);
        let [procfs, cgroupfs, rootfs] = [(); 3].map(|()| root.path().to_owned());
        let tracker = Tracker::new(
            &Paths { procfs, cgroupfs, rootfs },
            &[],
            SeriesLimits { max: 9, expire_after_ns: 9 },
        );
        Self { root, tracker }
    }

    fn write(&self, file: &str, kind: &str, total: u64) {
        let line = format!("{kind} avg10=0.00 avg60=0.00 avg300=0.00 total={total}\n");
        put(self.root.path(), &[(file, &line)]);
    }

    /// Of the one service, after `files` have been written.
    fn quotas_after(&mut self, files: &[(&str, &str)]) -> Quotas {
        put(self.root.path(), files);
        self.tracker.read(1).quotas[0].quotas
    }

    fn watch(&mut self, path: &str, is_new: bool) {
        self.tracker.watch(owner("a", path, is_new));
    }

    fn service(&mut self) -> (Option<u64>, u64) {
        let service = &self.tracker.read(1).pressure.unwrap().services[0];
        (service.pressure[0].waiting_us, service.cgroups)
    }
}

#[test]
fn each_line_that_exists_is_reported() {
    let mut fixture = Fixture::new();
    assert!(fixture.tracker.read(1).pressure.is_none());
    fixture.write("pressure/cpu", "some", 5);
    fixture.write("pressure/irq", "full", 7);
    let host = fixture.tracker.read(1).pressure.unwrap().host;
    let seen = host.map(|stall| (stall.waiting_us, stall.stalled_us));
    assert_eq!(seen, [(Some(5), None), (None, None), (None, None), (None, Some(7))]);
}

#[test]
fn a_descendant_is_not_counted_with_its_ancestor() {
    for found in [[("x", 10), ("x/y", 3), ("z", 1)], [("x/y", 3), ("z", 1), ("x", 10)]] {
        let mut fixture = Fixture::new();
        for (path, total) in found {
            fixture.write(&format!("{path}/cpu.pressure"), "some", total);
            fixture.watch(path, true);
        }
        assert_eq!(fixture.service(), (Some(11), 2), "{found:?}");
    }
}

#[test]
fn what_a_descendant_has_counted_is_not_counted_again_by_its_ancestor() {
    let mut fixture = Fixture::new();
    fixture.write("x/y/cpu.pressure", "some", 3);
    fixture.write("x/cpu.pressure", "some", 3);
    fixture.watch("x/y", true);
    assert_eq!(fixture.service(), (Some(3), 1));
    fixture.watch("x", true);
    fixture.write("x/cpu.pressure", "some", 5);
    assert_eq!(fixture.service(), (Some(5), 1));
}

#[test]
fn an_old_cgroup_starts_from_zero_and_survives_being_made_again() {
    let mut fixture = Fixture::new();
    fixture.write("x/cpu.pressure", "some", 1000);
    fixture.watch("x", false);
    fixture.write("x/cpu.pressure", "some", 1005);
    assert_eq!(fixture.service(), (Some(5), 1));
    fs::rename(fixture.root.path().join("x"), fixture.root.path().join("gone")).unwrap();
    fixture.write("x/cpu.pressure", "some", 2);
    assert_eq!(fixture.service(), (Some(7), 1));
}

#[test]
fn a_plain_cgroup_that_two_units_fill_goes_by_its_path() {
    let mut fixture = Fixture::new();
    fixture.write("batch/cpu.pressure", "some", 1);
    let owners = ["batch", "a", "batch", "b", "a"].map(|service| {
        let by_path = Some(Service::named("batch"));
        fixture.tracker.watch(CgroupOwner { by_path, ..owner(service, "batch", true) });
        fixture.tracker.watched.values().next().unwrap().service.service_name.to_string()
    });
    assert_eq!(owners, ["batch", "a", "a", "batch", "batch"]);
}

#[test]
fn a_sum_is_never_newer_than_the_first_snapshot_that_has_it() {
    let mut fixture = Fixture::new();
    fixture.write("x/cpu.pressure", "some", 9);
    fixture.watch("x", true);
    // Just after the snapshot of time 20, and before its pressure is asked for.
    fixture.tracker.poll_young(22);
    let born =
        [20, 30].map(|time_ns| fixture.tracker.read(time_ns).pressure.unwrap().services[0].born_ns);
    assert_eq!(born, [20; 2]);
}

/// Half a core, 3 µs of throttling since the start, and 600 of 1,000 bytes, 100 of them idle cache.
const LIMITED: Quotas = Quotas {
    throttled_ns: Some(3000),
    cpu_limit_cores: Some(0.5),
    memory_bytes: Some(600),
    memory_limit_bytes: Some(1000),
    memory_worst_ratio: Some(0.5),
};

fn limited_v2() -> Fixture {
    let mut fixture = Fixture::with(&[
        ("cgroup.controllers", ""),
        ("x/cpu.max", "50000 100000\n"),
        ("x/cpu.stat", "nr_throttled 1\nthrottled_usec 40\n"),
        ("x/memory.current", "600\n"),
        ("x/memory.max", "1000\n"),
        ("x/memory.stat", "active_file 7\ninactive_file 100\n"),
    ]);
    fixture.watch("/x", false);
    assert_eq!(fixture.quotas_after(&[("x/cpu.stat", "throttled_usec 43\n")]), LIMITED);
    fixture
}

#[test]
fn v1_gives_the_same_quotas_as_v2() {
    let mut fixture = Fixture::with(&[
        ("cpu/tasks", ""),
        ("cpu/x/cpu.cfs_quota_us", "50000\n"),
        ("cpu/x/cpu.cfs_period_us", "100000\n"),
        ("cpu/x/cpu.stat", "throttled_time 40000\n"),
        ("memory/tasks", ""),
        ("memory/x/memory.usage_in_bytes", "600\n"),
        ("memory/x/memory.limit_in_bytes", "1000\n"),
        ("memory/x/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n"),
    ]);
    fixture.watch("/x", false);
    assert_eq!(fixture.quotas_after(&[("cpu/x/cpu.stat", "throttled_time 43000\n")]), LIMITED);
    let lifted = fixture.quotas_after(&[
        ("cpu/x/cpu.cfs_quota_us", "-1\n"),
        ("memory/x/memory.limit_in_bytes", "9223372036854771712\n"),
    ]);
    assert_eq!((lifted.cpu_limit_cores, lifted.memory_limit_bytes), (None, None));
}

#[test]
fn an_unreadable_file_drops_only_what_needs_it() {
    for (file, expected) in [
        ("x/cpu.max", Quotas { cpu_limit_cores: None, ..LIMITED }),
        ("x/cpu.stat", LIMITED),
        ("x/memory.current", Quotas { memory_bytes: None, memory_worst_ratio: None, ..LIMITED }),
        ("x/memory.max", Quotas { memory_limit_bytes: None, memory_worst_ratio: None, ..LIMITED }),
        ("x/memory.stat", Quotas { memory_worst_ratio: None, ..LIMITED }),
    ] {
        assert_eq!(limited_v2().quotas_after(&[(file, "junk")]), expected, "{file}");
    }
}

#[test]
fn limits_add_up_only_while_every_cgroup_has_one() {
    let mut fixture = limited_v2();
    let second = [
        ("y/cpu.max", "200000 100000"),
        ("y/cpu.stat", "throttled_usec 2"),
        ("y/memory.current", "90"),
        ("y/memory.max", "100"),
        ("y/memory.stat", "inactive_file 0"),
    ];
    put(fixture.root.path(), &second);
    fixture.watch("/y", true);
    let both = Quotas {
        throttled_ns: Some(5000),
        cpu_limit_cores: Some(2.5),
        memory_bytes: Some(690),
        memory_limit_bytes: Some(1100),
        memory_worst_ratio: Some(0.9),
    };
    assert_eq!(fixture.quotas_after(&[]), both);
    let lifted = fixture.quotas_after(&[("x/cpu.max", "max 100000"), ("x/memory.max", "max")]);
    assert_eq!(lifted, Quotas { cpu_limit_cores: None, memory_limit_bytes: None, ..both });

    for cgroup in ["x", "y"] {
        fs::remove_dir_all(fixture.root.path().join(cgroup)).unwrap();
    }
    assert_eq!(fixture.quotas_after(&[]), Quotas { throttled_ns: Some(5000), ..Quotas::default() });
}
