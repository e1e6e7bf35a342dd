use super::*;

fn owner(service: &str, path: &str, is_new: bool) -> CgroupOwner {
    CgroupOwner {
        service: Service::named(service),
        path: path.into(),
        owned_len: path.len(),
        new_since_ns: is_new.then_some(0),
        by_path: None,
    }
}

struct Fixture {
    root: tempfile::TempDir,
    tracker: Tracker,
}

impl Fixture {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("cgroup.controllers"), "").unwrap();
        let [procfs, cgroupfs, rootfs] = [(); 3].map(|()| root.path().to_owned());
        let tracker = Tracker::new(
            &Paths { procfs, cgroupfs, rootfs },
            &[],
            SeriesLimits { max: 9, expire_after_ns: 9 },
        );
        Self { root, tracker }
    }

    fn write(&self, file: &str, kind: &str, total: u64) {
        let path = self.root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{kind} avg10=0.00 avg60=0.00 avg300=0.00 total={total}\n"))
            .unwrap();
    }

    fn watch(&mut self, path: &str, is_new: bool) {
        self.tracker.watch(owner("a", path, is_new));
    }

    fn service(&mut self) -> (Option<u64>, u64) {
        let service = &self.tracker.read(1).unwrap().services[0];
        (service.pressure[0].waiting_us, service.cgroups)
    }
}

#[test]
fn each_line_that_exists_is_reported() {
    let mut fixture = Fixture::new();
    assert!(fixture.tracker.read(1).is_none());
    fixture.write("pressure/cpu", "some", 5);
    fixture.write("pressure/irq", "full", 7);
    let host = fixture.tracker.read(1).unwrap().host;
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
    let born = [20, 30].map(|time_ns| fixture.tracker.read(time_ns).unwrap().services[0].born_ns);
    assert_eq!(born, [20; 2]);
}
