//! Sums what commands used and what befell services while an incident lasts, in bounded memory.

use super::baseline::Use;
use crate::model::{
    CommandRow, CulpritProcess, CulpritRequest, CulpritValue, Labels, Name, Period, ProcessRow,
    RequestRow, Resource, Service, ServiceRow, Totals, Victim,
};
use foldhash::HashMap;
use observer_common::Outcome;
use std::{cmp::Reverse, hash::Hash, sync::Arc};

/// Past this many commands or services, the lighter half is forgotten.
const MAX_ROWS: usize = 512;
/// For each command. More are held than are shown, since a value's rank can change.
const MAX_VALUES: usize = 16;
const MAX_REQUESTS: usize = 3;

#[derive(Clone, Default)]
pub struct Suspect {
    /// Of the incident's resource: the sum, or for memory the most.
    pub amount: u64,
    pub totals: Totals,
    pub max_rss_bytes: Option<u64>,
    runs_in: Vec<Name>,
    /// With its use of the resource.
    pub process: Option<(u64, CulpritProcess)>,
    pub values: Vec<CulpritValue>,
    pub requests: Vec<CulpritRequest>,
}

impl Suspect {
    /// Whether the limits of `owner` hold for it.
    pub fn is_under(&self, labels: &Labels, owner: &Service) -> bool {
        labels.service == *owner
            || labels.service.k8s_namespace == owner.k8s_namespace
                && self.runs_in.contains(&owner.service_name)
    }
}

#[derive(Clone, Default)]
pub struct Sufferer {
    pub victim: Victim,
    cgroups: u64,
    /// The most of its memory limit that it has been seen to use.
    memory_fill: f64,
}

#[derive(Clone, Default)]
pub struct Evidence {
    pub resource: Resource,
    /// The time that `suspects` covers.
    pub weighed_ns: u64,
    pub suspects: HashMap<Arc<Labels>, Suspect>,
    /// The time that `sufferers` covers.
    pub elapsed_ns: u64,
    pub sufferers: HashMap<Service, Sufferer>,
}

fn keep_heavier_half<K: Eq + Hash, V>(rows: &mut HashMap<K, V>, weight: impl Fn(&V) -> u64) {
    if rows.len() > MAX_ROWS {
        let mut all: Vec<_> = std::mem::take(rows).into_iter().collect();
        all.sort_by_key(|(_, row)| Reverse(weight(row)));
        rows.extend(all.into_iter().take(MAX_ROWS / 2));
    }
}

impl Evidence {
    pub fn new(resource: Resource) -> Self {
        Self { resource, ..Self::default() }
    }

    /// The use of the resource by a process or a request.
    fn weight(resource: Resource, cpu_ns: u64, io_bytes: u64, memory_bytes: u64) -> u64 {
        match resource {
            Resource::Cpu => cpu_ns,
            Resource::Io => io_bytes,
            Resource::Memory | Resource::Oom => memory_bytes,
        }
    }

    pub fn add_suspects(&mut self, period: &Period) {
        self.weighed_ns += period.elapsed_ns;
        for row in &period.commands {
            let (suspect, amount) = (
                self.suspects.entry(row.labels.clone()).or_default(),
                Use::of(row).amount(self.resource),
            );
            suspect.amount = match self.resource.is_memory() {
                true => suspect.amount.max(amount),
                false => suspect.amount.saturating_add(amount),
            };
            suspect.totals.add(&row.totals);
            suspect.max_rss_bytes = suspect.max_rss_bytes.max(row.max_rss_bytes);
            suspect.runs_in.clone_from(&row.runs_in);
        }
        keep_heavier_half(&mut self.suspects, |suspect| suspect.amount);
        for field in &period.fields {
            for ranked in &field.cpu_ns.values {
                for command in &ranked.commands {
                    let (field, value) = (field.name.clone(), ranked.value.clone());
                    self.add_value(
                        &command.labels,
                        CulpritValue { field, value, cpu_ns: command.weight },
                    );
                }
            }
        }
    }

    fn add_value(&mut self, labels: &Labels, more: CulpritValue) {
        let Some(Suspect { values, .. }) = self.suspects.get_mut(labels) else { return };
        match values.iter_mut().find(|it| (&it.field, &it.value) == (&more.field, &more.value)) {
            Some(known) => known.cpu_ns = known.cpu_ns.saturating_add(more.cpu_ns),
            None => values.push(more),
        }
        values.sort_by_key(|value| Reverse(value.cpu_ns));
        values.truncate(MAX_VALUES);
    }

    /// Single processes and requests, which may be recorded after the pressure has gone.
    pub fn add_examples(&mut self, period: &Period) {
        let kept = &period.kept;
        let running = kept.running.iter().map(|(row, _)| row);
        kept.exits.iter().chain(running).for_each(|row| self.add_process(row));
        kept.requests.iter().for_each(|row| self.add_request(row));
    }

    fn add_process(&mut self, row: &ProcessRow) {
        let ProcessRow { process, identity, .. } = row;
        let Some(suspect) = self.suspects.get_mut(row.labels()) else { return };
        let (cpu_ns, io_bytes) = (process.usage.cpu_ns(), process.usage.io_bytes());
        let weight = Self::weight(self.resource, cpu_ns, io_bytes, process.memory_bytes());
        if suspect.process.as_ref().is_none_or(|(known, _)| *known < weight) {
            let process = CulpritProcess {
                pid: process.pid,
                ppid: process.ppid,
                parent_cmd: row.parent_cmd.clone(),
                user: row.user_or_uid().unwrap_or_default().into(),
                fields: identity.fields.clone(),
                correlation_id: identity.request_id.clone().unwrap_or_default(),
            };
            suspect.process = Some((weight, process));
        }
    }

    fn add_request(&mut self, RequestRow { request, cost, heaviest, .. }: &RequestRow) {
        let resource = self.resource;
        let is_behind_it = |labels: &Labels| {
            labels.service.service_name == request.service_name
                && labels.command() == **heaviest
                && labels.extra.iter().all(|(name, value)| request.values.get(name) == Some(value))
        };
        for (_, suspect) in self.suspects.iter_mut().filter(|(labels, _)| is_behind_it(labels)) {
            suspect.requests.push(CulpritRequest {
                correlation_id: request.id.clone(),
                values: request.values.clone(),
                cpu_ns: cost.usage.cpu_ns(),
                io_bytes: cost.usage.io_bytes(),
                peak_bytes: cost.peak_bytes,
            });
            let weight =
                |it: &CulpritRequest| Self::weight(resource, it.cpu_ns, it.io_bytes, it.peak_bytes);
            suspect.requests.sort_by_key(|request| Reverse(weight(request)));
            suspect.requests.truncate(MAX_REQUESTS);
        }
    }

    fn sufferer(&mut self, service: &Service) -> &mut Sufferer {
        self.sufferers.entry(service.clone()).or_insert_with(|| Sufferer {
            victim: Victim { service: service.clone(), ..Victim::default() },
            ..Sufferer::default()
        })
    }

    pub fn add_sufferers(&mut self, period: &Period) {
        self.elapsed_ns += period.elapsed_ns;
        for CommandRow { labels, totals, .. } in &period.commands {
            let victim = &mut self.sufferer(&labels.service).victim;
            victim.cpu_ns += totals.cpu_ns();
            victim.cpu_wait_ns += totals.cpu_wait_ns;
            victim.io_wait_ns += totals.io_wait_ns;
            victim.oom_kills += totals.exits[Outcome::Oom as usize];
        }
        let resource = self.resource;
        let stalled_for = if resource.is_memory() { Resource::Memory } else { resource };
        for row in &period.services {
            self.note_limits(row);
            let victim = &mut self.sufferer(&row.service).victim;
            let stalled_us = row.pressure[stalled_for as usize].waiting_us.unwrap_or(0);
            victim.stalled_ns += stalled_us * 1000 / row.cgroups.max(1);
            victim.throttled_ns += row.quotas.throttled_ns.unwrap_or(0);
        }
        keep_heavier_half(&mut self.sufferers, |Sufferer { victim, .. }| {
            if victim.oom_kills > 0 { u64::MAX } else { victim.waited_ns(resource) }
        });
    }

    pub fn note_limits(&mut self, ServiceRow { service, cgroups, quotas, .. }: &ServiceRow) {
        let Sufferer { victim, cgroups: most, memory_fill } = self.sufferer(service);
        victim.cpu_limit_cores = quotas.cpu_limit_cores.or(victim.cpu_limit_cores);
        victim.memory_limit_bytes = quotas.memory_limit_bytes.or(victim.memory_limit_bytes);
        *most = (*most).max(*cgroups);
        *memory_fill = memory_fill.max(quotas.memory_worst_ratio.unwrap_or(0.0));
    }

    /// The service whose own limit explains what befell `service`: itself, or one that it runs in.
    pub fn limit_on(&self, service: &Service) -> Option<Service> {
        let own = self.suspects.iter().filter(|(labels, _)| labels.service == *service);
        let owners = own.flat_map(|(_, suspect)| &suspect.runs_in);
        let owners = owners.map(|name| Service { service_name: name.clone(), ..service.clone() });
        [service.clone()].into_iter().chain(owners).find(|owner| self.is_at_its_limit(owner))
    }

    fn is_at_its_limit(&self, service: &Service) -> bool {
        let Some(Sufferer { victim, cgroups, memory_fill }) = self.sufferers.get(service) else {
            return false;
        };
        let under = self.suspects.iter().filter(|(labels, it)| it.is_under(labels, service));
        let is_full = |limit_bytes: u64| {
            // A kill has freed the memory, so the size of what was killed must tell.
            let used_bytes: u64 = under.map(|(_, suspect)| suspect.amount).sum();
            used_bytes >= limit_bytes / (*cgroups).max(1) / 5 * 4
        };
        match self.resource {
            Resource::Cpu => {
                victim.throttled_ns > (self.elapsed_ns / 20).max(victim.stalled_ns / 2)
            }
            // One that thrashes has much cache that looks idle.
            Resource::Memory => {
                *memory_fill >= 0.5 || victim.memory_limit_bytes.is_some_and(is_full)
            }
            Resource::Oom => *memory_fill >= 0.8 || victim.memory_limit_bytes.is_some_and(is_full),
            Resource::Io => false,
        }
    }

    /// Those that waited for this share of the time, or had a process killed.
    pub fn victims(&self, least_share: f64) -> impl Iterator<Item = &Victim> {
        let least_ns = (self.elapsed_ns as f64 * least_share) as u64;
        self.sufferers.values().map(|it| &it.victim).filter(move |it| match self.resource {
            Resource::Oom => it.oom_kills > 0,
            resource => it.waited_ns(resource) > least_ns,
        })
    }
}
