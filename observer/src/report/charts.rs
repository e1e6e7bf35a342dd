//! The charts of a report's page, as SVG. No name goes into them: their legends are HTML.

use super::Report;
use crate::{
    analysis::{frame::shares, services},
    model::{Labels, MILLISECOND_NS, Point, SECOND_NS},
    text::times,
};
use anyhow::Result;
use plotters::prelude::*;
use std::{cmp::Reverse, collections::BTreeMap};

const SIZE: (u32, u32) = (1000, 240);
/// Okabe and Ito's colours, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(240, 228, 66),
];
/// It shows on white and on black.
const GREY: RGBColor = RGBColor(128, 128, 128);
/// Seconds between two marks on the axis of time.
const STEPS: [u64; 14] =
    [1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 86_400, 172_800];

pub struct Chart {
    pub title: &'static str,
    pub svg: String,
    /// Each name, with its colour for CSS.
    pub legend: Vec<(String, String)>,
}

/// What one colour stands for, and its height at each point.
struct Series {
    name: String,
    colour: RGBColor,
    values: Vec<f64>,
}

pub fn cpu(report: &Report) -> Result<Chart> {
    let points = &report.course.points;
    // By its highest rate, so that a short spike has its name.
    let cores =
        |point: &Point, cpu_ns: u64| cpu_ns as f64 / point.elapsed_ns.max(SECOND_NS / 2) as f64;
    let mut peaks = BTreeMap::<&Labels, u64>::new();
    for (point, (labels, cpu_ns)) in
        points.iter().flat_map(|point| point.commands.iter().map(move |it| (point, it)))
    {
        let peak = peaks.entry(labels).or_default();
        *peak = ((cores(point, *cpu_ns) * 1e6) as u64).max(*peak);
    }
    let mut named = Vec::from_iter(peaks);
    named.sort_by_key(|(_, peak)| Reverse(*peak));
    let mut series: Vec<Series> = (named.into_iter().zip(COLOURS))
        .map(|((labels, _), colour)| {
            let cpu_ns = |point: &Point| {
                point.commands.iter().find(|it| *it.0 == *labels).map_or(0, |it| it.1)
            };
            let name = format!(
                "{} ({})",
                services::command_of(labels),
                services::name_of(&labels.service)
            );
            Series {
                name,
                colour,
                values: points.iter().map(|point| cores(point, cpu_ns(point))).collect(),
            }
        })
        .collect();
    let named_at = |at: usize| series.iter().map(|it| it.values[at]).sum::<f64>();
    let rest = points
        .iter()
        .enumerate()
        .map(|(at, point)| (cores(point, point.cpu_ns) - named_at(at)).max(0.0));
    series.push(Series { name: "all others".to_owned(), colour: GREY, values: rest.collect() });
    draw(report, "CPU by command, in cores", series, true)
}

pub fn pressure(report: &Report) -> Result<Chart> {
    let series = ["CPU", "memory", "I/O"].into_iter().zip(COLOURS).enumerate().map(
        |(at, (name, colour))| {
            let share = |point: &Point| {
                shares(&point.pressure, None, point.elapsed_ns)[at][0].unwrap_or(0.0)
            };
            Series {
                name: name.to_owned(),
                colour,
                values: report.course.points.iter().map(|it| 100.0 * share(it)).collect(),
            }
        },
    );
    draw(
        report,
        "Pressure on the host, in per cent of the time that some task waited",
        series.collect(),
        false,
    )
}

/// As bars on top of each other, or else as lines. A gap stays empty.
fn draw(
    report: &Report,
    title: &'static str,
    series: Vec<Series>,
    is_stacked: bool,
) -> Result<Chart> {
    let (span, points) = (report.total.span, &report.course.points);
    // In milliseconds.
    let x = |unix_ns: u64| (unix_ns / MILLISECOND_NS) as i64;
    let height_at = |at: usize| {
        series
            .iter()
            .map(|it| it.values[at])
            .fold(0.0, |top, value| if is_stacked { top + value } else { value.max(top) })
    };
    let top =
        (0..points.len()).map(height_at).fold(if is_stacked { 0.01 } else { 5.0 }, f64::max) * 1.05;
    let seconds = span.len_ns() / SECOND_NS;
    let step_ns =
        SECOND_NS * STEPS.into_iter().find(|step| seconds / step <= 8).unwrap_or(seconds / 8);
    let marks =
        (span.since_ns.div_ceil(step_ns)..=span.until_ns / step_ns).map(|at| x(at * step_ns));
    let format = match seconds {
        ..300 => "%T",
        300..86_400 => "%R",
        _ => "%b %d %R",
    };

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(8).margin_right(40).x_label_area_size(24).y_label_area_size(44);
        let times = (x(span.since_ns)..x(span.until_ns) + 1).with_key_points(marks.collect());
        let mut chart = builder.build_cartesian_2d(times, 0.0..top)?;
        (chart.configure_mesh().disable_x_mesh().y_labels(5).max_light_lines(0))
            .bold_line_style(GREY.mix(0.25))
            .axis_style(GREY)
            .label_style(("sans-serif", 15).into_font().color(&GREY))
            .x_label_formatter(&|at| times::local(*at as u64 * MILLISECOND_NS, format))
            .draw()?;
        let mut floors = vec![0.0; points.len()];
        for Series { colour, values, .. } in &series {
            if is_stacked {
                let bars = points
                    .iter()
                    .zip(values)
                    .zip(&mut floors)
                    .filter(|((_, value), _)| **value > top / 1000.0);
                chart.draw_series(bars.map(|((point, value), floor)| {
                    let bottom = std::mem::replace(floor, *floor + value);
                    Rectangle::new(
                        [(x(point.span.since_ns), bottom), (x(point.span.until_ns), *floor)],
                        colour.filled(),
                    )
                }))?;
            } else {
                let steps: Vec<_> = points.iter().zip(values).collect();
                let lines = steps
                    .chunk_by(|one, next| one.0.span.until_ns >= next.0.span.since_ns)
                    .map(|run| {
                        let corners = run.iter().flat_map(|(point, value)| {
                            [point.span.since_ns, point.span.until_ns].map(|at| (x(at), **value))
                        });
                        PathElement::new(corners.collect::<Vec<_>>(), colour.stroke_width(2))
                    });
                chart.draw_series(lines)?;
            }
        }
        area.present()?;
    }
    let legend = series.into_iter().map(|Series { name, colour: RGBColor(r, g, b), .. }| {
        (name, format!("#{r:02x}{g:02x}{b:02x}"))
    });
    Ok(Chart { title, svg, legend: legend.collect() })
}
