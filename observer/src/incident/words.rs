//! An incident in words, for the log, `report` and `top`. The names in them are still hostile.

use crate::{
    analysis::services::{command_of, name_of},
    model::{Culprit, Incident, Resource, SECOND_NS, Victim},
    text,
};

const SHORT_RECORD_NS: u64 = 5 * SECOND_NS;

/// In the unit that a [`Culprit`] has for `resource`.
pub fn amount(resource: Resource, amount: f64) -> String {
    match resource {
        Resource::Cpu => format!("{amount:.2} cores"),
        Resource::Io => format!("{}/s", text::bytes(amount)),
        Resource::Memory | Resource::Oom => text::bytes(amount),
    }
}

/// What happened, such as `CPU pressure up to 87%`.
pub fn kind(incident: &Incident) -> String {
    let kills = incident.victims.iter().fold(0u64, |sum, it| sum.saturating_add(it.oom_kills));
    let resource = match incident.resource {
        Resource::Oom if kills > 1 => return format!("{kills} OOM kills"),
        Resource::Oom => return "OOM kill".to_owned(),
        Resource::Cpu => "CPU",
        Resource::Memory => "Memory",
        Resource::Io => "I/O",
    };
    format!("{resource} pressure up to {:.0}%", incident.peak_share * 100.0)
}

pub fn culprit(incident: &Incident, culprit: &Culprit) -> String {
    let [before, during] = [culprit.before, culprit.during].map(|it| amount(incident.resource, it));
    let (command, service) = (command_of(&culprit.labels), name_of(&culprit.labels.service));
    format!("{command} in {service} went from {before} to {during}")
}

/// Why it happened, with the figures.
pub fn cause(incident: &Incident) -> String {
    let first = incident.culprits.first().map(|first| culprit(incident, first));
    let Some(service) = &incident.own_limit else {
        let none = match incident.before_ns {
            ..SHORT_RECORD_NS => {
                "nothing stands out: the daemon had just started, and did not see the time before"
            }
            _ => "nothing stands out: no one command's use rose much against the time before",
        };
        return first.unwrap_or(none.to_owned());
    };
    let (name, own) = (name_of(service), incident.victims.iter().find(|it| it.service == *service));
    let limit = if incident.resource == Resource::Cpu {
        let quota = own.and_then(|it| it.cpu_limit_cores).map(|it| format!(" of {it:.2} cores"));
        format!("{name} was throttled by its own quota{}", quota.unwrap_or_default())
    } else {
        let bytes = own.and_then(|it| it.memory_limit_bytes);
        let size = bytes.map(|bytes| format!(" of {}", text::bytes(bytes as f64)));
        format!("{name} reached its own memory limit{}", size.unwrap_or_default())
    };
    [limit].into_iter().chain(first).collect::<Vec<_>>().join("; ")
}

pub fn victim(incident: &Incident, victim: &Victim) -> String {
    let harm = match incident.resource {
        Resource::Oom => format!("{} killed", victim.oom_kills),
        resource => format!("waited {}", text::duration(victim.waited_ns(resource))),
    };
    format!("{} ({harm})", name_of(&victim.service))
}

/// The first few.
pub fn victims(incident: &Incident) -> String {
    const SHOWN: usize = 4;
    let shown = incident.victims.iter().take(SHOWN).map(|it| victim(incident, it));
    let more = (incident.victims.len() > SHOWN).then(|| "and others".to_owned());
    shown.chain(more).collect::<Vec<_>>().join(", ")
}
