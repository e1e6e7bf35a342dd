//! The lists of the longest and the failed processes.

use super::tree::{Node, Tree};
use crate::{
    model::{Waits, seconds},
    text,
};
use serde_json::{Map, Value, json};

/// A process is listed among the longest only if it took one part in this many of the longest's time.
const LEAST_SHARE: u64 = 100;
const ANCESTORS_SHOWN: usize = 3;
const COMMAND_WIDTH: usize = 120;

/// Its name or its arguments, and then its nearest ancestors.
fn describe(tree: &Tree, node: &Node) -> String {
    let own = node.masked_args().map_or(node.command.to_string(), |args| text::command_line(&args));
    let ancestors =
        tree.ancestors(node).take(ANCESTORS_SHOWN).map(|it| (it.command.to_string(), 24));
    let names = [(own, COMMAND_WIDTH)].into_iter().chain(ancestors);
    let names = names.map(|(name, width)| text::fit(&name, width).trim_end().to_owned());
    names.collect::<Vec<_>>().join(" ← ")
}

fn list(title: &str, tree: &Tree, nodes: &[&Node], waits: Waits) -> String {
    let header = ["STATUS", "PID", "START", "OWN", "WALL", "CPU"].into_iter();
    let header = header.chain(waits.known_of(["WAIT", "IOWAIT"])).map(str::to_owned);
    let rows = nodes.iter().map(|node| {
        let status = node.exit.map_or("running".to_owned(), |exit| exit.describe());
        let times = [tree.offset_ns(node), node.own_ns, node.wall_ns, node.cpu_ns].into_iter();
        let times = times.chain(waits.known_of([node.cpu_wait_ns, node.io_wait_ns]));
        [status, node.pid.to_string()].into_iter().chain(times.map(text::duration)).collect()
    });
    let figures = text::table(&[header.collect()].into_iter().chain(rows).collect::<Vec<_>>(), 1);
    let commands =
        ["COMMAND".to_owned()].into_iter().chain(nodes.iter().map(|it| describe(tree, it)));
    let lines =
        figures.lines().zip(commands).map(|(figures, command)| format!("{figures}  {command}\n"));
    format!("\n{title}:\n{}", lines.collect::<String>())
}

pub fn report(tree: &Tree, waits: Waits) -> String {
    let (mut longest, failed, mut report) = (tree.longest(), tree.last_failed(), String::new());
    // Of one process, the table has said it all.
    if tree.nodes.len() > 1 {
        let least_ns = longest[0].own_ns / LEAST_SHARE;
        longest.retain(|node| node.own_ns >= least_ns);
        report += &list("Longest processes, by their own time", tree, &longest, waits);
    }
    if tree.failures > failed.len() as u64 && !failed.is_empty() {
        let title = format!("Failed processes, the last {} of {}", failed.len(), tree.failures);
        report += &list(&title, tree, &failed, waits);
    } else if !failed.is_empty() {
        report += &list("Failed processes", tree, &failed, waits);
    }
    if tree.missing > 0 {
        report += &format!(
            "\nThe table has {} processes that the lists and the trace lack: there were too many \
             to keep, or the ring was full (raise --ring-size).\n",
            tree.missing
        );
    }
    report
}

/// Leaves out what is not known.
pub fn object(tree: &Tree, node: &Node, waits: Waits) -> Map<String, Value> {
    let pairs = [
        ("command", json!(node.command)),
        ("args", json!(node.masked_args())),
        ("pid", json!(node.pid)),
        ("ppid", json!(node.ppid)),
        ("exit_code", json!(node.exit.and_then(|exit| exit.code()))),
        ("signal", json!(node.exit.and_then(|exit| exit.signal()))),
        ("start_seconds", json!(seconds(tree.offset_ns(node)))),
        ("real_seconds", json!(seconds(node.wall_ns))),
        ("own_seconds", json!(seconds(node.own_ns))),
        ("cpu_seconds", json!(seconds(node.cpu_ns))),
        ("cpu_wait_seconds", json!(waits.cpu.then(|| seconds(node.cpu_wait_ns)))),
        ("io_wait_seconds", json!(waits.io.then(|| seconds(node.io_wait_ns)))),
    ];
    let known = pairs.into_iter().filter(|(_, value)| !value.is_null());
    known.map(|(key, value)| (key.to_owned(), value)).collect()
}

pub fn objects(tree: &Tree, nodes: Vec<&Node>, waits: Waits) -> Vec<Map<String, Value>> {
    nodes.into_iter().map(|node| object(tree, node, waits)).collect()
}
