//! The table of what each command cost.

use crate::{
    model::{CommandRow, Totals, Waits},
    text,
};
use std::{cmp::Reverse, collections::BTreeMap};

/// Commands in the table; the JSON has them all.
const LISTED: usize = 15;

#[derive(Default)]
struct Line {
    totals: Totals,
    peak_bytes: Option<u64>,
}

impl Line {
    fn add(&mut self, totals: &Totals, peak_bytes: Option<u64>) {
        self.totals.add(totals);
        self.peak_bytes = self.peak_bytes.max(peak_bytes);
    }

    fn cells(&self, name: &str, all_cpu_ns: u64, waits: Waits) -> Vec<String> {
        let totals = &self.totals;
        let unless_zero = |n: u64, shown: String| if n == 0 { "-".to_owned() } else { shown };
        let size = |bytes: u64| unless_zero(bytes, text::bytes(bytes as f64));
        let cells = [
            text::fit(name, 24).trim_end().to_owned(),
            totals.starts.max(totals.exit_count()).to_string(),
            unless_zero(totals.failures(), totals.failures().to_string()),
            text::duration(totals.cpu_ns()),
            format!("{:.1}%", 100.0 * totals.cpu_ns() as f64 / all_cpu_ns.max(1) as f64),
            text::duration(totals.system_ns),
            text::duration(totals.real_ns),
        ];
        let waited = waits.known_of([totals.cpu_wait_ns, totals.io_wait_ns]).map(text::duration);
        let sizes = [self.peak_bytes.unwrap_or(0), totals.read_bytes, totals.written_bytes];
        cells.into_iter().chain(waited).chain(sizes.map(size)).collect()
    }
}

pub fn report(commands: &[CommandRow], wall_ns: u64, waits: Waits) -> String {
    let (mut by_command, mut all) = (BTreeMap::<String, Line>::new(), Line::default());
    for row in commands {
        by_command.entry(row.labels.command()).or_default().add(&row.totals, row.max_rss_bytes);
        all.add(&row.totals, row.max_rss_bytes);
    }
    let mut lines: Vec<(String, Line)> = by_command.into_iter().collect();
    lines.sort_by_key(|(_, line)| Reverse(line.totals.cpu_ns()));
    if lines.len() > LISTED + 1 {
        let (rest, mut sum) = (lines.split_off(LISTED), Line::default());
        rest.iter().for_each(|(_, line)| sum.add(&line.totals, line.peak_bytes));
        lines.push((format!("({} more)", rest.len()), sum));
    }

    let cpu_ns = all.totals.cpu_ns();
    let header = ["COMMAND", "RUNS", "FAILED", "CPU", "SHARE", "SYSTEM", "WALL"].into_iter();
    let header =
        header.chain(waits.known_of(["WAIT", "IOWAIT"])).chain(["PEAK", "READ", "WRITTEN"]);
    let mut table = vec![header.map(str::to_owned).collect()];
    table.extend(lines.iter().map(|(name, line)| line.cells(name, cpu_ns, waits)));
    // Lifetimes overlap, so their sum would say nothing.
    all.totals.real_ns = wall_ns;
    table.push(all.cells("total", cpu_ns, waits));
    let running: u64 = commands.iter().map(|row| row.running).sum();
    format!(
        "\n{}\n{} of CPU in {}: {:.2} cores on average{}{}\n",
        text::table(&table, 1),
        text::duration(cpu_ns),
        text::duration(wall_ns),
        cpu_ns as f64 / wall_ns.max(1) as f64,
        if all.totals.cpu_wait_ns <= cpu_ns / 4 {
            String::new()
        } else {
            format!("; {} of waiting for a CPU", text::duration(all.totals.cpu_wait_ns))
        },
        if running == 0 { String::new() } else { format!("; {running} still running") },
    )
}
