//! The detector, on a made-up host that is played second by second.

use super::{Detector, Stalls, words};
use crate::model::{
    CommandRow, Incident, Labels, Period, Quotas, Resource, SECOND_NS, Service, ServiceRow, Span,
    Stall, Totals,
};
use proptest::prelude::*;
use std::{collections::BTreeMap, sync::Arc};

const MIB: u64 = 1 << 20;

/// One second of a command, in a service that has its name up to any dash.
#[derive(Clone, Copy, Default)]
struct Load {
    name: &'static str,
    cores: f64,
    written_mib: u64,
    resident_mib: u64,
    /// Its service's pressure.
    stalls: [f64; 3],
    is_throttled: bool,
    memory_limit_mib: Option<u64>,
    is_killed: bool,
}

fn busy(name: &'static str, cores: f64, stall: f64) -> Load {
    Load { name, cores, stalls: [stall, 0.0, 0.0], ..Load::default() }
}

fn disk(name: &'static str, written_mib: u64, stall: f64) -> Load {
    Load { name, written_mib, stalls: [0.0, 0.0, stall], ..Load::default() }
}

#[derive(Default)]
struct Host {
    detector: Detector,
    seconds: u64,
    /// The interval in progress.
    began: u64,
    commands: BTreeMap<&'static str, CommandRow>,
    services: BTreeMap<Service, ServiceRow>,
    intervals: u64,
    incidents: BTreeMap<u64, Incident>,
}

impl Host {
    fn run(&mut self, seconds: u64, loads: &[Load]) -> &mut Self {
        (0..seconds).for_each(|_| self.second(loads));
        self
    }

    fn second(&mut self, loads: &[Load]) {
        self.seconds += 1;
        let (mut host, mut services) = ([Some(0.0); 3], Vec::new());
        for load in loads {
            let service = Service::named(load.name.split('-').next().unwrap());
            self.count(load, &service);
            host = [0, 1, 2].map(|at| host[at].map(|it: f64| it.max(load.stalls[at])));
            services.push((service, load.stalls.map(Some)));
        }
        let (until_ns, services) = (self.seconds * SECOND_NS, Some(services));
        self.detector.observe(Stalls { since_ns: until_ns - SECOND_NS, until_ns, host, services });
        let has_kills = loads.iter().any(|load| load.is_killed);
        if self.seconds.is_multiple_of(10) || self.detector.wants_interval(has_kills, until_ns) {
            let span = Span { since_ns: self.began * SECOND_NS, until_ns };
            let commands = std::mem::take(&mut self.commands).into_values().collect();
            let services = std::mem::take(&mut self.services).into_values().collect();
            let period =
                Period { span, elapsed_ns: span.len_ns(), commands, services, ..<_>::default() };
            for (incident, is_new) in self.detector.add(&period, until_ns, false) {
                assert_eq!(self.incidents.insert(incident.id, incident).is_none(), is_new);
            }
            (self.began, self.intervals) = (self.seconds, self.intervals + 1);
        }
    }

    fn count(&mut self, load: &Load, service: &Service) {
        let row = self.commands.entry(load.name).or_default();
        let labels = Labels { service: service.clone(), cmd: load.name.into(), ..<_>::default() };
        (row.labels, row.max_rss_bytes) = (Arc::new(labels), Some(load.resident_mib * MIB));
        row.resident_bytes = if load.is_killed { 0 } else { load.resident_mib * MIB };
        row.totals.add(&Totals {
            user_ns: (load.cores * 1e9) as u64,
            written_bytes: load.written_mib * MIB,
            exits: [0, 0, 0, load.is_killed.into()],
            ..Totals::default()
        });
        let row = self.services.entry(service.clone()).or_default();
        (row.service, row.cgroups) = (service.clone(), 1);
        for (Stall { waiting_us, .. }, share) in row.pressure.iter_mut().zip(load.stalls) {
            *waiting_us.get_or_insert(0) += (share * 1e6) as u64;
        }
        let throttled_ns = if load.is_throttled { (load.stalls[0] * 1e9) as u64 } else { 0 };
        row.quotas = Quotas {
            throttled_ns: Some(row.quotas.throttled_ns.unwrap_or(0) + throttled_ns),
            memory_limit_bytes: load.memory_limit_mib.map(|mib| mib * MIB),
            ..Quotas::default()
        };
    }

    /// Each incident's resource and culprits.
    fn found(&self) -> Vec<(Resource, Vec<&str>)> {
        let each = self.incidents.values();
        each.map(|it| (it.resource, it.culprits.iter().map(|it| &*it.labels.cmd).collect()))
            .collect()
    }

    #[track_caller]
    fn only(&self) -> &Incident {
        assert_eq!(self.incidents.len(), 1, "{:?}", self.found());
        self.incidents.values().next().unwrap()
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_flapping_burst_is_one_incident_and_its_heavier_steady_neighbour_is_a_victim(
        (idle, steady) in (0..100u64, 15..100u64),
        flaps in prop::collection::vec((1..20u64, 1..10u64), 0..6),
    ) {
        let (calm, stormy) = ([busy("db", 6.0, 0.0)], [busy("db", 5.5, 0.6), busy("cron", 1.0, 0.9)]);
        let mut host = Host::default();
        host.run(idle, &[]).run(steady, &calm).run(6, &stormy);
        for (pause, burst) in flaps {
            host.run(pause, &calm).run(burst, &stormy);
        }
        let span = Span { since_ns: (idle + steady) * SECOND_NS, until_ns: host.seconds * SECOND_NS };
        host.run(45, &calm);
        prop_assert_eq!(host.found(), [(Resource::Cpu, vec!["cron"])]);
        let incident = host.only();
        prop_assert_eq!((incident.span, incident.is_open), (span, false));
        prop_assert_eq!(&*incident.victims[0].service.service_name, "db");
    }
}

#[test]
fn another_cause_soon_after_is_another_incident_and_a_stray_stall_is_part_of_none() {
    let (calm, stalled) = ([busy("db", 1.0, 0.0)], busy("db", 0.9, 0.6));
    let mut host = Host::default();
    host.run(60, &calm).run(12, &[stalled, busy("backup", 2.0, 0.9)]).run(20, &calm);
    host.run(20, &[stalled, busy("indexer", 2.0, 0.9)])
        .run(25, &calm)
        .run(2, &[stalled])
        .run(60, &calm);
    assert_eq!(host.found(), [(Resource::Cpu, vec!["backup"]), (Resource::Cpu, vec!["indexer"])]);
    let figures =
        host.incidents.values().map(|it| (it.span.len_ns() / SECOND_NS, it.culprits[0].during));
    assert_eq!(Vec::from_iter(figures), [(12, 2.0), (20, 2.0)]);
}

#[test]
fn stalls_that_pass_are_no_incident_and_add_few_intervals() {
    let mut host = Host::default();
    for _ in 0..600 {
        host.run(4, &[busy("a", 1.0, 0.9)]).run(2, &[busy("a", 1.0, 0.1)]);
    }
    assert!(host.found().is_empty() && host.intervals <= 360 + 130, "{}", host.intervals);
}

#[test]
fn a_host_that_is_always_stalled_has_one_incident_and_is_not_always_recorded_each_second() {
    let mut host = Host::default();
    host.run(1800, &[busy("a", 2.0, 0.9)]).run(1800, &[busy("a", 2.0, 0.9), busy("b", 0.1, 0.9)]);
    assert!(host.only().is_open && host.only().span.len_ns() == 3600 * SECOND_NS);
    assert!(words::cause(host.only()).starts_with("nothing stands out"));
    assert!((600..=660).contains(&host.intervals), "{}", host.intervals);
}

#[test]
fn a_quota_blames_no_neighbour_and_hides_no_later_hog() {
    let throttled = Load { is_throttled: true, ..busy("api", 0.2, 0.8) };
    let mut host = Host::default();
    host.run(60, &[busy("api", 0.2, 0.0)]).run(120, &[throttled, busy("backup", 3.0, 0.0)]);
    assert_eq!(host.found(), [(Resource::Cpu, vec!["api"])]);
    assert!(words::cause(host.only()).starts_with("api was throttled by its own quota"));

    host.run(20, &[throttled, busy("backup", 2.0, 0.4), busy("hog", 2.0, 0.4)]);
    assert_eq!(host.found(), [(Resource::Cpu, vec!["api"]), (Resource::Cpu, vec!["hog"])]);
    let victims =
        |it: &Incident| it.victims.iter().map(|it| it.service.service_name.to_string()).collect();
    let victims: Vec<Vec<String>> = host.incidents.values().map(victims).collect();
    assert_eq!(victims, [vec!["api"], vec!["backup", "hog"]]);
}

#[test]
fn a_writer_is_found_though_its_pressure_comes_with_the_flush() {
    let mut host = Host::default();
    host.run(90, &[disk("db", 50, 0.0)]).run(3, &[disk("db", 50, 0.0), disk("dump", 900, 0.0)]);
    host.run(15, &[disk("db", 50, 0.0)]).run(10, &[disk("db", 40, 0.7)]);
    assert_eq!(host.found(), [(Resource::Io, vec!["dump"])]);

    // It writes all at once and then waits in fsync, while the daemon is still young.
    for calm in 14..40 {
        let (mut host, waiting) = (Host::default(), [disk("db", 2, 0.1), disk("dump", 0, 0.8)]);
        host.run(calm, &[disk("db", 2, 0.0)]).run(1, &[disk("db", 2, 0.0), disk("dump", 20, 0.5)]);
        assert_eq!(host.run(6, &waiting).found(), [(Resource::Io, vec!["dump"])], "{calm}");
    }
}

#[test]
fn a_steady_writer_is_no_culprit_wherever_in_an_interval_it_began() {
    for (idle, calm) in (0..40).flat_map(|idle| (12..40).map(move |calm| (idle, calm))) {
        let (mut host, steady) = (Host::default(), disk("db", 2, 0.0));
        host.run(idle, &[]).run(calm, &[steady]).run(1, &[steady, disk("dump", 30, 0.5)]);
        host.run(6, &[disk("db", 2, 0.1), disk("dump", 0, 0.8)]);
        assert_eq!(host.found(), [(Resource::Io, vec!["dump"])], "{idle} and {calm}");
    }
}

#[test]
fn a_slow_leak_is_blamed_even_if_a_larger_process_is_killed() {
    for (memory_limit_mib, seconds) in [(Some(2000), 40), (None, 40), (None, 20_000)] {
        let holder =
            |name, resident_mib| Load { name, resident_mib, memory_limit_mib, ..<_>::default() };
        let mut host = Host::default();
        host.run(20, &[]);
        for second in 1..seconds {
            host.second(&[holder("app-cache", 1200), holder("app-leak", 800 * second / seconds)]);
        }
        host.second(&[
            Load { is_killed: true, ..holder("app-cache", 1200) },
            holder("app-leak", 800),
        ]);
        assert_eq!(host.found(), [(Resource::Oom, vec!["app-leak"])], "{seconds}");
        assert_eq!(host.only().own_limit.is_some(), memory_limit_mib.is_some());
        assert_eq!(words::victims(host.only()), "app (1 killed)");
    }
}

#[test]
fn thrashing_is_an_incident_of_memory_alone() {
    let holder = |resident_mib, stall| Load {
        name: "a",
        resident_mib,
        stalls: [0.0, stall, stall],
        ..<_>::default()
    };
    let mut host = Host::default();
    host.run(60, &[holder(100, 0.0)]).run(10, &[holder(900, 0.6)]);
    assert_eq!(host.found(), [(Resource::Memory, vec!["a"])]);
}
