//! `observer report`: what happened in a window of history, as text, JSON or a page.

mod charts;
mod flame;
mod html;
mod incidents;
mod json;
mod plain;
mod sections;

pub use html::page;
pub use json::object;
pub use plain::text;

use crate::{
    analysis::Frame,
    model::{Course, Incident, Period, Ranked, Ranking, ServiceFilter, Span, Window},
};
use flame::Flame;
use std::{cmp::Reverse, collections::BTreeMap};

/// A window, narrowed to the service that was asked for.
pub struct Report {
    total: Period,
    /// Of `total`.
    frame: Frame,
    before: Option<Period>,
    course: Course,
    incidents: Vec<Incident>,
    /// By the id of an incident.
    flames: BTreeMap<u64, Flame>,
    /// The window that the user gave.
    asked: Span,
    filter: ServiceFilter,
    with_args: bool,
}

impl Report {
    /// History has already narrowed its single processes, its requests and its chart.
    pub fn new(
        Window { mut total, mut before, mut course, mut incidents }: Window,
        asked: Span,
        filter: ServiceFilter,
        with_args: bool,
    ) -> Self {
        incidents.retain(|incident| incidents::concerns(incident, &filter));
        if filter.0.is_some() {
            for period in [&mut total].into_iter().chain(&mut before) {
                period.commands.retain(|row| filter.takes(&row.labels.service, &row.runs_in));
            }
            let commands = &total.commands;
            // The cgroups that it runs in have its pressure and its limits.
            let is_related = |service: &crate::model::Service| {
                let mut near = commands
                    .iter()
                    .filter(|row| row.labels.service.k8s_namespace == service.k8s_namespace);
                filter.takes(service, &[])
                    || near.any(|row| {
                        row.labels.service == *service
                            || row.runs_in.contains(&service.service_name)
                    })
            };
            total.services.retain(|row| is_related(&row.service));
            course.spells.retain(|spell| is_related(&spell.service));
            for field in &mut total.fields {
                let narrow = |Ranked { weight, commands: behind, .. }: &mut Ranked| {
                    behind.retain(|it| commands.iter().any(|row| row.labels == it.labels));
                    *weight = behind.iter().fold(0, |sum, it| it.weight.saturating_add(sum));
                    *weight > 0
                };
                field.cpu_ns.values.retain_mut(narrow);
                narrow(&mut field.cpu_ns.no_value);
                field.cpu_ns.values.sort_by_key(|ranked| Reverse(ranked.weight));
                // Only CPU time is known by command.
                field.io_bytes = Ranking::default();
            }
        }
        Self {
            frame: Frame::of(&total),
            total,
            before,
            course,
            incidents,
            flames: BTreeMap::new(),
            asked,
            filter,
            with_args,
        }
    }

    pub fn has_commands(&self) -> bool {
        !self.total.commands.is_empty()
    }
}
