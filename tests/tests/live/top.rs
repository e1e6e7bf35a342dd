//! `observer top`.

use observer_tests::{terminal::Terminal, *};
use rustix::process::Signal;
use std::{os::unix::process::CommandExt, process::Command};

fn top(sandbox: &Sandbox, args: &[&str]) -> Command {
    let mut command = observer();
    command
        .args(["top", "-d", "0.4", "--cgroup", &sandbox.scope.path])
        .args(args)
        .env_remove("NO_COLOR");
    command
}

/// A stream of 5 ms processes, beside a large and idle one. The sandbox ends them.
fn load(sandbox: &Sandbox) -> [Running; 2] {
    let stream =
        sandbox.unit("gitaly.service").workload("gitaly", "spawn 100000 2 @git-archive burn 0.005");
    let idle = sandbox.unit("cache.service").workload("hoarder", "hold-mib 64 wait");
    [stream, idle].map(|mut command| Running::start(&mut command))
}

#[test]
fn a_stream_of_brief_processes_leads_the_text_and_the_json() {
    let sandbox = Sandbox::new();
    let _load = load(&sandbox);
    let text = output_of(&mut top(&sandbox, &["-n", "2"]));
    let rows =
        text.lines().zip(text.lines().skip(1)).filter(|(titles, _)| titles.starts_with("COMMAND"));
    assert_eq!(
        rows.filter(|(_, first)| first.starts_with("git archive  gitaly.service")).count(),
        2,
        "{text}"
    );
    assert!(!text.contains('\x1b'));

    let intervals = json_lines(&output_of(&mut top(&sandbox, &["-n", "3", "--json"])));
    assert_eq!(intervals.len(), 3);
    for interval in intervals {
        let first = &interval["commands"][0];
        let figure = |key| first[key].as_f64().unwrap();
        assert_eq!(
            (first["cmd"].as_str(), first["subcmd"].as_str()),
            (Some("git"), Some("archive"))
        );
        // That interval's usage alone: 5 ms and a start-up for each, give or take those under way.
        let cpu = figure("user_seconds") + figure("system_seconds");
        assert!(
            (0.005 * (figure("exits") - 2.0)..0.012 * (figure("exits") + 2.0)).contains(&cpu),
            "{first}"
        );
    }
}

#[test]
fn keys_drill_sort_filter_and_pause() {
    let sandbox = Sandbox::new();
    let _load = load(&sandbox);
    let mut screen = Terminal::open(top(&sandbox, &[]), 80, 24);
    let lines = screen.leads_with("SERVICE", "gitaly.service");
    assert!(
        lines[0].starts_with("CPU")
            && lines[0].contains("spawns/s")
            && lines[1].starts_with("PSI cpu")
    );
    assert!(lines[23].trim_end().ends_with("q quit"), "{lines:#?}");
    for (keys, title, first) in [
        ("M", "SERVICE", "cache.service"),
        ("I", "SERVICE", "gitaly.service"),
        ("Pj\r", "COMMAND", "hoarder"),
        ("\x7f", "SERVICE", "gitaly.service"),
        ("k\r", "COMMAND", "git archive"),
        ("\t/HOARD\r", "COMMAND", "hoarder"),
        ("/\x7f\x7f\x7f\x7f\x7far\r<<", "COMMAND▲", "git archive"),
        ("I", "COMMAND▼", "hoarder"),
        ("/\x7f\x7f\r\t", "COMMAND", "git archive"),
        ("\t", "SERVICE", "gitaly.service"),
    ] {
        screen.press(keys);
        screen.leads_with(title, first);
    }
    screen.press("6");
    screen.shows("THROT%");
    screen.press("2\r");
    screen.shows("STATUS");
    screen.press("1t");
    screen.shows("SPAWNS");
    screen.press("?");
    screen.shows("rows cover: ");
    screen.press("xt");

    sleep(1.0);
    screen.press(" ");
    let paused = screen.shows("PAUSED");
    sleep(1.0);
    assert_eq!(screen.lines()[4], paused[4]);
    screen.press(&"\x1b[D".repeat(200));
    screen.shows("PAUSED 1/");
    screen.press("\x1b[C");
    screen.shows("PAUSED 2/");
    screen.press(" q");
    assert!(screen.restored().success());
}

#[test]
fn hostile_and_wide_names_stay_in_their_column_at_any_size_and_without_colour() {
    let sandbox = Sandbox::new();
    let mut command = top(&sandbox, &["--view", "exits"]);
    command.env("NO_COLOR", "1");
    let mut screen = Terminal::open(command, 80, 24);
    screen.shows("No process has finished");
    for name in ["\x1b[2J\x1b[31mred\nline", &"日本語".repeat(20), "plain"] {
        Running::start(&mut sandbox.unit("a.service").workload(name, "exit 3")).reap();
    }
    screen.wait(|lines| lines.iter().filter(|line| line.contains("✗ exit 3")).count() == 3);
    screen.shows("\\u{1b}[2J");
    for (columns, rows) in [(1, 1), (20, 5), (200, 50), (80, 24)] {
        screen.resize(columns.max(2), rows.max(2));
        sleep(0.2);
    }
    screen.wait(|lines| {
        lines[23].contains("q quit") && lines.iter().filter(|line| line.contains('✗')).count() == 3
    });
    {
        let parser = screen.parser.lock().unwrap();
        let cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
        let cells: Vec<_> = cells
            .map(|(row, column)| (column, parser.screen().cell(row, column).unwrap()))
            .collect();
        assert!(cells.iter().all(|(_, cell)| cell.fgcolor() == vt100::Color::Default));
        let marks: Vec<u16> =
            cells.iter().filter(|(_, cell)| cell.contents() == "✗").map(|(at, _)| *at).collect();
        assert_eq!(marks, [marks[0]; 3]);
    }
    screen.signal(Signal::TERM);
    assert!(screen.restored().success());
}

#[test]
fn it_reads_a_daemon_without_privilege_and_survives_its_restart() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox);
    let (address, copy) = (daemon.address.clone(), sandbox.path("observer"));
    output_of(Command::new("cp").arg(program("OBSERVER_BIN")).arg(&copy));
    let mut command = Command::new(copy);
    command.args(["top", "-d", "0.3", "--connect", &format!("http://{address}")]).uid(65534);
    let mut screen = Terminal::open(command, 100, 30);
    Running::run(&mut sandbox.unit("before.service").workload("job", ""));
    screen.shows("before.service");

    daemon.stop(Signal::TERM);
    screen.shows("Retrying");
    let _daemon = Daemon::with(&sandbox, "", &[&format!("--web.listen-address={address}")]);
    Running::run(&mut sandbox.unit("after.service").workload("job", ""));
    assert!(screen.shows("after.service").iter().all(|line| !line.contains("Retrying")));
    screen.press("\x03");
    assert!(screen.restored().success());
}
