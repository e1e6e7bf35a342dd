//! Binaries, stacks and perf maps that are made to fill a profiler's memory.

use crate::{all_cpus, folded, scale};
use observer_tests::{
    memory::{Capped, PROMISE_MIB},
    profile::{Bench, config},
    *,
};
use std::{fs, io::Write, net::TcpStream, path::PathBuf, thread, time::Instant};

pub const BURN: &str = "workload::burn";
const JIT_ADDRESS: u64 = 0x2000_0000_0000;

pub fn serving(sandbox: &Sandbox, hz: u64) -> Capped {
    Capped::start(sandbox, &config(sandbox, hz, ""), &["--profile"])
}

/// Runs the bench's `bomb` beside a sound program. Only the bomb may go without names.
fn assert_only_the_bomb_is_unnamed(bench: &Bench) {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (serving(&sandbox, 99), sandbox.unit("a.service"));
    let _bomb = Running::start(unit.command(bench.path("bomb")).args(["burn", "600"]));
    let _sound = Running::start(&mut unit.workload("sound", "burn 600"));
    let profile = folded(&daemon, "seconds=2");
    let named = |cmd| profile.count(|stack| stack.command == cmd && stack.has(&[BURN]));
    assert!(named("sound") > 10 && named("bomb") == 0, "{profile}");
    assert!(profile.count(|stack| stack.command == "bomb" && stack.is_whole()) > 10, "{profile}");
    assert!(daemon.scrape().limit_hits("profile_binary") > 0.0);
    daemon.assert_peak_under(PROMISE_MIB / 2.0);
}

#[test]
fn a_binary_whose_debug_data_unpacks_to_zeros_goes_unnamed() {
    let (_cpus, bench) = (all_cpus(), Bench::new());
    bench.shell(&format!(
        "head -c {}M /dev/zero | xz -0 -T1 > zeros.xz; strip -o bomb \"$OBSERVER_WORKLOAD\"
         objcopy --add-section .gnu_debugdata=zeros.xz bomb",
        640 * scale()
    ));
    assert_only_the_bomb_is_unnamed(&bench);
}

#[test]
fn a_binary_whose_symbols_share_one_long_name_goes_unnamed() {
    let (_cpus, bench) = (all_cpus(), Bench::new());
    let mut elf = fs::read(program("OBSERVER_WORKLOAD")).unwrap();
    let number = |elf: &[u8], at: usize, len: usize| {
        elf[at..at + len].iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
    };
    let header = |index| number(&elf, 0x28, 8) + 64 * index;
    let mut headers = (0..number(&elf, 0x3c, 2)).map(header);
    let symbols = headers.find(|at| number(&elf, at + 4, 4) == 2).expect("a .symtab");
    let names = header(number(&elf, symbols + 0x28, 4));
    // Each is a global function, whose name starts at offset 0.
    let symbol = [0x0001_0012_0000_0000u64, 0x1000, 1].map(u64::to_le_bytes).concat();
    for (header, content) in
        [(symbols, symbol.repeat(100_000 * scale())), (names, vec![b'a'; 8192])]
    {
        let place = [elf.len(), content.len()].map(usize::to_le_bytes).concat();
        elf[header + 0x18..header + 0x28].copy_from_slice(&place);
        elf.extend(content);
    }
    bench.write("bytes", elf);
    bench.shell("install bytes bomb");
    assert_only_the_bomb_is_unnamed(&bench);
}

#[test]
fn eight_flamegraphs_of_varied_deep_stacks_are_all_answered() {
    let (_cpus, sandbox) = (all_cpus(), Sandbox::new());
    // At this rate one sample is still wide enough to be drawn, which makes the largest pictures.
    let (daemon, unit) = (serving(&sandbox, scaled(397, 97) as u64), sandbox.unit("a.service"));
    let _deep = [(); 2].map(|()| Running::start(&mut unit.workload("deep", "varied-stacks 300")));
    let path = format!("/debug/flamegraph?seconds={}", 4 * scale());
    thread::scope(|scope| {
        for request in [(); 8].map(|()| scope.spawn(|| daemon.get(&path, &[]))) {
            let response = request.join().unwrap();
            let svg = String::from_utf8(response.body).unwrap();
            assert_eq!(response.status, 200, "{svg}");
            assert!(svg.len() <= 16 << 20 && svg.trim_end().ends_with("</svg>"));
            assert!(svg.contains("<title>workload::hostile::merge ("));
            println!("a flamegraph of {:.1} MiB", svg.len() as f64 / 1048576.0);
        }
    });
    daemon.assert_peak_under(PROMISE_MIB);
}

#[test]
fn answers_that_nobody_reads_stay_within_the_promise() {
    let (_cpus, sandbox) = (all_cpus(), Sandbox::new());
    let (daemon, unit) = (serving(&sandbox, 997), sandbox.unit("a.service"));
    let _deep = Running::start(&mut unit.workload("deep", "varied-stacks 300"));
    let mut readers = Vec::new();
    for _ in 0..4 * scale() {
        let round = [(); 7].map(|()| {
            let mut reader = TcpStream::connect(&daemon.address).unwrap();
            reader.write_all(b"GET /debug/flamegraph?seconds=0.5 HTTP/1.0\r\n\r\n").unwrap();
            reader
        });
        for reader in round {
            let mut status = [0; 12];
            reader.peek(&mut status).unwrap();
            assert!(status.ends_with(b"200"), "{}", status.escape_ascii());
            readers.push(reader);
        }
    }
    assert!(daemon.scrape().limit_hits("unread_pages") > 0.0);
    daemon.assert_peak_under(PROMISE_MIB);
}

/// A link to a perf map, where a profiler looks for that of one process.
struct PerfMap(PathBuf);

impl Drop for PerfMap {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Profiles `processes` that spin in generated code. Each has a map of 12 MiB of `filler` lines,
/// and the line for that code among them where `is_last` says.
fn assert_hot_code_is_named(processes: usize, filler: fn(u64) -> String, is_last: bool) {
    let (_cpus, sandbox) = (all_cpus(), Sandbox::new());
    let (hot, mut text) = (format!("{JIT_ADDRESS:x} 10 the hot code\n"), String::new());
    // A search from the end must read all that follows a line, so that has a limit.
    let mib = if is_last { 12 * scale() } else { 12 };
    for line in (0..).map(filler) {
        if text.len() >= mib << 20 {
            break;
        }
        text += &line;
    }
    let map = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    fs::write(&map, if is_last { text + &hot } else { hot + &text }).unwrap();

    let (daemon, unit) = (serving(&sandbox, 99), sandbox.unit("a.service"));
    let start = |_| {
        let mut jit = Running::start(&mut unit.workload("jit", &format!("jit {JIT_ADDRESS}")));
        let link = PerfMap(format!("/tmp/perf-{}.map", jit.pid()).into());
        fs::hard_link(&map, &link.0).unwrap();
        // A map that is older than its process is taken for an earlier one's.
        map.as_file().set_modified(std::time::SystemTime::now()).unwrap();
        jit.hear();
        (jit, link)
    };
    let _running: Vec<_> = (0..processes).map(start).collect();
    let (began, profile) = (Instant::now(), folded(&daemon, "seconds=4&cmd=jit"));
    println!("a profile of 4 s took {:.1?}", began.elapsed());
    assert_eq!(profile.share(|stack| stack.has(&["the hot code"])), 1.0, "{profile}");
    assert_eq!(daemon.scrape().value("profile_samples_total", &[("stack", "lost")]), 0.0);
    daemon.assert_peak_under(PROMISE_MIB / 2.0);
}

fn usual_line(number: u64) -> String {
    format!(
        "{:x} 40 JS:*handler{number} /srv/app/lib/routes.js:{number}\n",
        (1 << 40) + 64 * number
    )
}

#[test]
fn the_last_line_of_a_large_perf_map_is_found() {
    assert_hot_code_is_named(4, usual_line, true);
}

#[test]
fn the_first_line_of_a_large_perf_map_is_found() {
    assert_hot_code_is_named(4, usual_line, false);
}

#[test]
fn perf_maps_of_very_short_lines_take_no_more_room() {
    assert_hot_code_is_named(6, |number| format!("{number:x} 1 a\n"), true);
}

#[test]
fn thousands_of_mappings_with_long_paths_are_bounded() {
    let (_cpus, sandbox) = (all_cpus(), Sandbox::new());
    let file = sandbox.write(format!("{}/", "d".repeat(250)).repeat(15) + "code", "x");
    let (daemon, unit) = (serving(&sandbox, 99), sandbox.unit("a.service"));
    let steps =
        format!("spawn {} 4 @mapper map-files 4000 {} burn 0.03", 30 * scale(), file.display());
    let _sound = Running::start(&mut unit.workload("sound", "burn 600"));
    let profile =
        profile::record(&daemon, || _ = Running::run(&mut unit.workload("spawner", &steps)));
    let profile = profile::Folded::read(&profile);
    assert!(
        profile.count(|stack| stack.command == "sound" && stack.has(&[BURN])) > 10,
        "{profile}"
    );
    assert!(daemon.scrape().limit_hits("profile_mappings") > 0.0);
    daemon.assert_peak_under(PROMISE_MIB / 2.0);
}
