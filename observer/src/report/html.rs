//! A report as one page that needs nothing else. It has no script, and its policy forbids any.

use super::{
    Report,
    charts::{self, Chart},
    sections::Section,
};
use crate::text::{self, printable, times};
use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

fn figure(chart: &Chart) -> Markup {
    html! {
        h2 { (chart.title) }
        (PreEscaped(&chart.svg))
        ul.legend {
            @for (name, colour) in &chart.legend {
                li { i style={ "background: " (colour) } {} (printable(name)) }
            }
        }
    }
}

fn table(section: &Section) -> Markup {
    let class = |at: usize| match at {
        _ if at < section.name_columns => "name",
        _ if at + 1 == section.titles.len() && section.has_free_text() => "free",
        _ => "figure",
    };
    html! {
        h2 { (printable(&section.title)) }
        div.scroll { table {
            tr { @for (at, title) in section.titles.iter().enumerate() { th class=(class(at)) { (title) } } }
            @for row in &section.rows {
                tr { @for (at, cell) in row.iter().enumerate() { td class=(class(at)) { (printable(cell)) } } }
            }
        } }
        @if let Some(note) = &section.note { p.note { (note) } }
    }
}

fn incidents(report: &Report) -> Markup {
    let (stories, note) = report.stories();
    html! {
        @if !stories.is_empty() { h2 { "Incidents" } }
        @for story in &stories {
            h3 { (story.heading) }
            dl { @for (title, fact) in &story.facts { dt { (title) } dd { (printable(fact)) } } }
            @if let Some(flame) = story.flame {
                (flame.markup())
                p.note { "Flamegraph of " (text::duration(flame.cpu_ns)) " of CPU time, " (times::span(flame.span)) ": the incident, and as much of the half minute before it as was sampled" }
            }
        }
        @if let Some(note) = &note { p.note { (note) } }
    }
}

pub fn page(report: &Report) -> Result<String> {
    let mut charts = vec![charts::cpu(report)?];
    if report.frame.host_pressure[0][0].is_some() {
        charts.push(charts::pressure(report)?);
    }
    let title = printable(&report.title()).into_owned();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width";
                meta name="color-scheme" content="light dark";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                ul { @for line in report.summary() { li { (printable(&line)) } } }
                @for chart in &charts { (figure(chart)) }
                (incidents(report))
                @for section in &report.sections() { (table(section)) }
            }
        }
    };
    Ok(page.into_string() + "\n")
}
