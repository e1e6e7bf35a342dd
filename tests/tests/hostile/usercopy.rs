//! On the kernels where that can deadlock, no tick inside the kernel reads user memory.

use observer_tests::{
    profile::{Bench, Stack, succeed},
    *,
};
use std::process::Command;

/// The observer, to which this kernel looks like Debian's 6.1.27.
fn on_an_affected_kernel(bench: &Bench, args: &[&str]) -> Command {
    bench.write("osrelease", "6.1.0-9-amd64\n");
    bench.write("version", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)\n");
    let script =
        "for f in osrelease version; do mount --bind $f /proc/sys/kernel/$f; done; exec \"$@\"";
    let mut command = bench.command("unshare");
    command.args(["-m", "sh", "-ec", script, "sh"]).arg(program("OBSERVER_BIN")).args(args);
    command
}

#[test]
fn only_ticks_in_user_mode_copy_a_stack_unless_the_fix_is_vouched_for() {
    let bench = Bench::new();
    let in_kernel = |stack: &Stack| stack.frames.iter().any(|frame| frame.ends_with("_[k]"));
    // The innermost frame comes from the registers. Any caller was read from the stack.
    let has_callers = |stack: &Stack| stack.has(&["workload::take"]) && stack.is_whole();
    for flags in [&[][..], &["--assume-usercopy-fix"]] {
        let mut profiler = on_an_affected_kernel(&bench, &["profile", "-F199", "-o", "out.folded"]);
        profiler.args(flags).arg("--").arg(program("OBSERVER_WORKLOAD"));
        let signals = scaled(300_000, 10_000).to_string();
        let taken = bench.take(profiler.args(["burn", "0.5", "catch-signals", &signals]));
        let profile = taken.profile;
        assert!(profile.count(|stack| !in_kernel(stack) && has_callers(stack)) > 10, "{profile}");
        assert!(profile.count(in_kernel) > 10, "{profile}");
        let copied_in_kernel = profile.count(|stack| in_kernel(stack) && has_callers(stack));
        assert_eq!(copied_in_kernel == 0, flags.is_empty(), "{profile}");
        assert_eq!(taken.summary.contains("can deadlock"), flags.is_empty(), "{}", taken.summary);
    }
}

#[test]
fn doctor_says_so() {
    let bench = Bench::new();
    let line = |command: &mut Command| {
        let report = String::from_utf8(succeed(command).stdout).unwrap();
        report.lines().find(|line| line.contains(" user stacks ")).expect(&report).to_owned()
    };
    let warning = line(&mut on_an_affected_kernel(&bench, &["doctor"]));
    assert!(warning.starts_with("warn") && warning.contains("--assume-usercopy-fix"), "{warning}");
    let vouched = line(&mut on_an_affected_kernel(&bench, &["doctor", "--assume-usercopy-fix"]));
    assert!(vouched.starts_with("ok") && line(observer().arg("doctor")).starts_with("ok"));
}
