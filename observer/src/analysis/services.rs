//! Joins what is known of each service: its commands' usage, and its cgroups' pressure and quotas.

use super::{
    causes::{self, Load},
    frame::{Frame, ServicePressure, ServiceQuotas},
};
use crate::model::{Cause, Labels, Name, Service, Totals};
use observer_common::Outcome;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct ServiceSum<'a> {
    pub interval: Totals,
    pub since_start: Totals,
    pub blocked_threads: u64,
    /// False for one that is known only as the owner of cgroups.
    pub has_commands: bool,
    /// The other services whose cgroups it runs in.
    pub runs_in: BTreeSet<&'a Name>,
    /// The other services that run in its cgroups.
    pub hosts: BTreeSet<&'a Name>,
    /// Its own, or failing that, those of the one service that it runs in.
    pub pressure: Option<&'a ServicePressure>,
    pub quotas: Option<&'a ServiceQuotas>,
    pub causes: Vec<Cause>,
}

impl ServiceSum<'_> {
    /// Whether all that there is to say of it is said of the services that run in it.
    pub fn only_hosts_others(&self) -> bool {
        !self.has_commands && !self.hosts.is_empty()
    }

    fn load(&self, frame: &Frame) -> Load {
        let share = |ns: u64| frame.per_second(ns) / 1e9;
        // What befalls a shared cgroup is nothing to a service that did nothing in it.
        if self.interval.cpu_ns() == 0 && self.blocked_threads == 0 && !self.runs_in.is_empty() {
            return Load::default();
        }
        let stall =
            |resource: usize| self.pressure.and_then(|it| it.shares[resource][0]).unwrap_or(0.0);
        // The kernel counts a wait when it ends, which for a starved thread may be intervals later.
        let all_waited =
            self.pressure.filter(|_| self.runs_in.is_empty()).and_then(|it| it.shares[0][1]);
        Load {
            cpu: share(self.interval.cpu_ns()),
            cpu_wait: share(self.interval.cpu_wait_ns).max(all_waited.unwrap_or(0.0)),
            throttled: share(self.quotas.map_or(0, |quotas| quotas.throttled_ns)),
            io_wait: share(self.interval.io_wait_ns).max(stall(2)),
            io_bytes_per_second: frame.per_second(self.interval.io_bytes()),
            memory_stall: stall(1),
            memory_fill: self.quotas.and_then(|quotas| quotas.now.memory_worst_ratio),
            had_oom_kill: self.interval.exits[Outcome::Oom as usize] > 0,
        }
    }
}

pub fn sums(frame: &Frame) -> BTreeMap<Service, ServiceSum<'_>> {
    let named =
        |service: &Service, name: &Name| Service { service_name: name.clone(), ..service.clone() };
    let mut sums = BTreeMap::<Service, ServiceSum>::new();
    for command in &frame.commands {
        let (row, service) = (&command.row, &command.row.labels.service);
        let sum = sums.entry(service.clone()).or_default();
        sum.interval.add(&row.totals);
        sum.since_start.add(&command.since_start);
        sum.blocked_threads = sum.blocked_threads.saturating_add(row.blocked_threads);
        sum.has_commands = true;
        sum.runs_in.extend(&row.runs_in);
    }
    for row in &frame.pressure {
        sums.entry(row.service.clone()).or_default().pressure = Some(row);
    }
    for row in &frame.quotas {
        sums.entry(row.service.clone()).or_default().quotas = Some(row);
    }

    let own: BTreeMap<Service, _> =
        sums.iter().map(|(service, sum)| (service.clone(), (sum.pressure, sum.quotas))).collect();
    for command in &frame.commands {
        let service = &command.row.labels.service;
        for owner in &command.row.runs_in {
            if let Some(owner) = sums.get_mut(&named(service, owner)) {
                owner.hosts.insert(&service.service_name);
            }
        }
    }
    for (service, sum) in &mut sums {
        if let (None, None, [owner]) = (sum.pressure, sum.quotas, &Vec::from_iter(&sum.runs_in)[..])
        {
            (sum.pressure, sum.quotas) =
                own.get(&named(service, owner)).copied().unwrap_or_default();
        }
    }

    let loads: Vec<Load> = sums.values().map(|sum| sum.load(frame)).collect();
    sums.values_mut().zip(causes::explain(&loads)).for_each(|(sum, causes)| sum.causes = causes);
    sums
}

/// With its namespace, if it has one.
pub fn name_of(service: &Service) -> String {
    match &*service.k8s_namespace {
        "" => service.service_name.to_string(),
        namespace => format!("{namespace}/{}", service.service_name),
    }
}

/// With its container too.
pub fn full_name_of(service: &Service) -> String {
    match &*service.k8s_container {
        "" => name_of(service),
        container => format!("{} [{container}]", name_of(service)),
    }
}

/// The same, followed by the services that it is linked with.
pub fn linked_name_of(service: &Service, others: &BTreeSet<&Name>) -> String {
    const SHOWN: usize = 3;
    let mut names: Vec<&str> = others.iter().take(SHOWN).map(|name| &***name).collect();
    names.extend((others.len() > SHOWN).then_some("…"));
    match names[..] {
        [] => full_name_of(service),
        _ => format!("{} ({})", full_name_of(service), names.join(", ")),
    }
}

/// With what else sets it apart from the same command in the same service.
pub fn command_of(labels: &Labels) -> String {
    let details = [&labels.service.k8s_container].into_iter().chain(labels.extra.values());
    details
        .filter(|detail| !detail.is_empty())
        .fold(labels.command(), |name, detail| format!("{name} [{detail}]"))
}
