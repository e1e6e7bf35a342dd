//! Debian's git: stripped, without frame pointers, and with large buffers on its stack.

use observer_tests::profile::{Bench, succeed};
use std::fmt::Write;

const GIT: &str = "/usr/bin/git -C repo";
const HZ: u64 = 499;

/// Each with how often it must run for some hundreds of samples.
const COMMANDS: [(&str, &str, u32); 5] = [
    ("archive", "--format=tar.gz HEAD", 12),
    ("log", "-p", 5),
    ("pack-objects", "-q --all --stdout --no-reuse-object < /dev/null", 2),
    ("ls-tree", "-r -l HEAD", 500),
    ("rev-parse", "HEAD", 1000),
];

/// 200 files of made-up words, and 100 commits that change some of them.
fn repository() -> Bench {
    let (bench, mut history) = (Bench::new(), String::new());
    let word = |seed: u64| {
        seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23).wrapping_mul(seed | 1) % 5000
    };
    for commit in 0..100u64 {
        write!(
            history,
            "commit refs/heads/main\ncommitter T <t@example.com> {commit} +0000\ndata 0\n"
        )
        .unwrap();
        for file in (0..200).filter(|file| commit == 0 || word(commit << 8 | file) % 20 == 0) {
            let line = |line: u64| {
                let seed =
                    file << 32 | line << 16 | if line % 25 == commit % 25 { commit } else { 0 };
                format!("w{} = call{}(w{});\n", word(seed), word(seed + 1000), word(seed + 2000))
            };
            let text: String = (0..400).map(line).collect();
            write!(history, "M 644 inline d{}/f{file}.c\ndata {}\n{text}", file % 10, text.len())
                .unwrap();
        }
    }
    bench.write("history", history);
    bench.shell(&format!("/usr/bin/git init -q -b main repo; {GIT} fast-import --quiet < history"));
    bench
}

/// The share of git's samples that `perf record --call-graph dwarf` unwinds to where the thread
/// began. Debian's libc has no names for those places, so go by the frames next to them.
fn perf_share(bench: &Bench, copy: &str, script: &str) -> f64 {
    let mut record = bench.command("perf");
    record.args(["record", "-q", "-N", "-e", "cpu-clock", "-F", "199", "--call-graph", copy]);
    succeed(record.args(["-o", "perf.data", "--", "sh", "-ec", script]));
    let text =
        bench.shell("perf script -i perf.data --comms git --no-inline -F ip,sym,dso; rm perf.data");
    let samples: Vec<_> = text.split("\n\n").filter(|sample| !sample.trim().is_empty()).collect();
    let is_whole = |sample: &&&str| {
        let outermost: Vec<_> = sample.trim().lines().rev().take(2).collect();
        let all_in = |binary| outermost.iter().all(|frame| frame.contains(binary));
        // With addresses randomised, perf often stops at the caller of `main`, which is far enough.
        let ends_above_main = matches!(outermost[..], [last, main]
            if last.contains("/libc.so") && main.contains("/bin/git"));
        sample.contains("__libc_start_main")
            || ends_above_main
            || all_in("/ld-linux")
            || all_in("/libc.so") && outermost.len() == 2
            || sample.contains("do_exit")
            || sample.contains("load_elf_binary")
    };
    samples.iter().filter(is_whole).count() as f64 / samples.len() as f64
}

#[test]
fn stacks_are_whole_where_perfs_are_not() {
    let bench = repository();
    let run = |(command, arguments, times): (&str, &str, u32)| {
        format!("for _ in $(seq {times}); do {GIT} {command} {arguments} > /dev/null; done\n")
    };
    let script: String = COMMANDS.map(run).concat();
    let profile =
        bench.take(bench.profiler(HZ, "out.folded").args(["--", "sh", "-ec", &script])).profile;

    // The profile's own word is not enough: a whole stack must begin at git's real entry point,
    // at the shell's before the exec, in the loader, in a new thread, or in the kernel.
    let [git, shell] = ["git", "dash"].map(|name| {
        let entry = format!("readelf -h /usr/bin/{name} | awk '/Entry point/ {{ print $4 }}'");
        format!("{name}+{}", bench.shell(&entry).trim())
    });
    let starts = [&git, &shell, "_start", "ld-linux", "clone", "libc.so"];
    let is_start =
        |root: &str| starts.iter().any(|s| root.starts_with(s)) || root.ends_with("_[k]");
    for (command, ..) in COMMANDS {
        let command = format!("git {command}");
        let all = profile.count(|stack| stack.command == command);
        let whole = profile.count(|stack| stack.command == command && is_start(&stack.frames[0]));
        let share = whole as f64 / all as f64;
        println!("observer, {command}: {:.1}% of {all} stacks are whole", share * 100.0);
        assert!(all >= 200 && share >= 0.99, "{command}:\n{profile}");
    }
    for copy in ["dwarf", "dwarf,65528"] {
        let share = perf_share(&bench, copy, &script);
        println!("perf --call-graph {copy}: {:.1}% of stacks are whole", share * 100.0);
        assert!(share > 0.3, "perf unwound next to nothing, so this compares nothing");
    }
}
