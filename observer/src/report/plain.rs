//! A report as text, to be pasted into a ticket.

use super::{Report, sections::Section};
use crate::text;

const FREE_TEXT_WIDTH: usize = 400;

fn table(section: &Section) -> String {
    let titles: Vec<String> = section.titles.iter().map(|title| title.to_uppercase()).collect();
    let mut rows: Vec<Vec<String>> =
        [titles].into_iter().chain(section.rows.iter().cloned()).collect();
    let free: Vec<_> = rows.iter_mut().map(|row| row.pop_if(|_| section.has_free_text())).collect();
    let aligned = text::table(&rows, section.name_columns);
    let lines = aligned.lines().zip(free).map(|(line, free)| {
        format!("{line}  {}", text::fit(&free.unwrap_or_default(), FREE_TEXT_WIDTH))
            .trim_end()
            .to_owned()
            + "\n"
    });
    lines.chain(section.note.iter().map(|note| format!("({note})\n"))).collect()
}

fn incidents(report: &Report) -> String {
    let (stories, note) = report.stories();
    let mut text = if stories.is_empty() { String::new() } else { "\nIncidents\n".to_owned() };
    for story in stories {
        text += &format!("{}\n", story.heading);
        for (title, fact) in story.facts {
            text += &format!("  {title:<8} {}\n", text::fit(&fact, FREE_TEXT_WIDTH).trim_end());
        }
    }
    text.extend(note.map(|note| format!("({note})\n")));
    text
}

pub fn text(report: &Report) -> String {
    let head = [report.title()]
        .into_iter()
        .chain(report.summary())
        .map(|line| format!("{}\n", text::printable(&line)));
    let sections = report.sections();
    head.chain([incidents(report)])
        .chain(sections.iter().map(|it| format!("\n{}\n{}", text::printable(&it.title), table(it))))
        .collect()
}
