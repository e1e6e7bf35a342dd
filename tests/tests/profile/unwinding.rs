//! Stacks that are hard to walk.

use crate::{CC, bench_with};
use observer_tests::{
    Daemon, Running, Sandbox, eventually,
    profile::{Folded, HZ, config, record},
    sleep,
};

fn shape(name: &str) -> Folded {
    bench_with(&["shapes"]).profile(&format!("./shapes {name} 300")).profile
}

/// For stacks so large that a high rate would fill the ring.
fn slowly(name: &str) -> Folded {
    let bench = bench_with(&["shapes"]);
    bench.take(bench.profiler(99, "out.folded").args(["--", "./shapes", name, "1000"])).profile
}

#[test]
fn through_a_signal_handler() {
    let profile = shape("in_signal");
    profile.assert_share(&["[signal]", "handler", "burn"], 0.9);
    profile.assert_share(&["main", "in_signal", "raise"], 0.9);
}

#[test]
fn from_a_signal_stack_to_the_one_that_was_interrupted() {
    let profile = shape("on_signal_stack");
    profile.assert_share(&["[signal]", "handler", "burn"], 0.9);
    profile.assert_share(&["main", "on_signal_stack", "raise"], 0.9);
}

#[test]
fn a_coroutine_is_whole() {
    shape("in_coroutine").assert_share(&["coroutine", "burn"], 0.9);
}

#[test]
fn in_processes_that_were_odd_before_the_daemon_started() {
    let (bench, sandbox) = (bench_with(&["shapes"]), Sandbox::new());
    bench.shell("cp shapes a-name-of-over-fifteen-bytes");
    let start = |program, shape| {
        Running::start(
            sandbox.unit("a.service").command(bench.path(program)).args([shape, "600000"]),
        )
    };
    let (mut crowded, headless) =
        (start("shapes", "among_mappings"), start("a-name-of-over-fifteen-bytes", "after_main"));
    crowded.hear();
    eventually(|| {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", headless.pid())).unwrap();
        stat.contains(") Z ").then_some(()).ok_or(stat)
    });
    let daemon = Daemon::with(&sandbox, &config(&sandbox, HZ, ""), &[]);
    let profile = Folded::read(&record(&daemon, || sleep(1.0)));
    for (command, caller) in
        [("shapes", "among_mappings"), ("a-name-of-over-fifteen-bytes", "thread_main")]
    {
        let whole =
            profile.count(|it| it.command == command && it.is_whole() && it.has(&[caller, "burn"]));
        assert!(
            whole > 50 && whole * 100 >= 99 * profile.count(|it| it.command == command),
            "{profile}"
        );
    }
}

#[test]
fn by_debug_frame_alone() {
    let bench = bench_with(&[]);
    bench.shell(&format!("{CC} -g -fno-asynchronous-unwind-tables -static split.c -o split"));
    bench.profile("./split 300000").profile.assert_share(&["main", "work", "heavy"], 0.6);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn in_32_bit_programs() {
    let bench = bench_with(&[]);
    for flags in ["", "-fno-omit-frame-pointer -fno-asynchronous-unwind-tables"] {
        bench.shell(&format!("{CC} -m32 {flags} shapes.c -o shapes"));
        for path in
            [["main", "burn"], ["thread_main", "burn"], ["main", "in_vdso"], ["main", "in_signal"]]
        {
            let shape = if path[0] == "main" { path[1] } else { "in_thread" };
            bench.profile(&format!("./shapes {shape} 300")).profile.assert_share(&path, 0.85);
        }
    }
}

/// It has neither tables nor frame pointers, here as in Alpine. The copy finds no debug file.
#[test]
#[cfg(target_arch = "x86_64")]
fn through_musl() {
    let bench = bench_with(&[]);
    bench.shell(
        "objcopy -R .gnu_debuglink -R .note.gnu.build-id /lib/ld-musl-x86_64.so.1 ld-musl.so",
    );
    bench.shell(&format!("musl-{CC} -Wl,--dynamic-linker=$PWD/ld-musl.so shapes.c -o shapes"));
    for path in [
        &["main", "in_c_library"][..],
        &["main", "in_signal"],
        &["main", "in_vdso"],
        &["thread_main", "burn"],
    ] {
        let shape = if path[0] == "main" { path[1] } else { "in_thread" };
        bench.profile(&format!("./shapes {shape} 500")).profile.assert_share(path, 0.97);
    }
}

#[test]
fn through_vfork() {
    let profile = shape("in_vfork");
    profile.assert_share(&["main", "in_vfork"], 0.5);
    let in_the_call = profile.under(&["main", "in_vfork", "vfork"]);
    assert!(in_the_call > 0 && profile.share(|stack| stack.is_whole()) > 0.97, "{profile}");
}

#[test]
fn from_the_vdso() {
    shape("in_vdso").assert_share(&["main", "in_vdso", "clock_gettime"], 0.85);
}

#[test]
fn from_the_lazy_binder() {
    let bench = bench_with(&[]);
    bench.shell(&format!("{CC} -Wl,-z,lazy shapes.c -o shapes"));
    let profile = bench.profile("LD_BIND_NOT=1 ./shapes in_resolver 300").profile;
    profile.assert_share(&["main", "in_resolver"], 0.9);
    let is_binder = |name: &&str| name.starts_with("_dl_runtime") || name.starts_with("ld-linux");
    assert!(profile.share(|stack| stack.names().iter().any(is_binder)) > 0.5, "{profile}");
}

#[test]
fn in_a_thread() {
    shape("in_thread").assert_share(&["thread_main", "burn"], 0.9);
}

#[test]
fn past_pages_that_were_never_touched() {
    slowly("under_buffer").assert_share(&["main", "under_buffer", "burn"], 0.9);
}

#[test]
fn a_stack_that_is_too_deep_keeps_its_weight_and_its_leaf() {
    let profile = slowly("too_deep");
    let kept = profile.count(|stack| stack.frames[0] == "[truncated]" && stack.has(&["burn"]));
    assert!(kept > 80, "{kept}:\n{profile}");
}

#[test]
fn by_frame_pointers_where_there_are_no_tables() {
    let bench = bench_with(&[]);
    bench.shell(&format!(
        "{CC} -fno-omit-frame-pointer -fno-asynchronous-unwind-tables split.c -o split"
    ));
    bench.profile("./split 300000").profile.assert_share(&["main", "work", "heavy"], 0.6);
}

#[test]
fn kernel_frames_sit_on_the_user_frames_that_led_to_them() {
    let profile =
        bench_with(&[]).profile("dd if=/dev/urandom of=/dev/null bs=1M count=100").profile;
    let share = profile.share(|stack| {
        let first_kernel = stack.frames.iter().position(|frame| frame.ends_with("_[k]"));
        let (user, kernel) = stack.frames.split_at(first_kernel.unwrap_or(0));
        stack.has(&["__libc_start_main"])
            && user.last().is_some_and(|frame| observer_tests::profile::name_of(frame) == "read")
            && kernel.iter().all(|frame| frame.ends_with("_[k]"))
            && kernel.iter().any(|frame| frame.contains("random"))
    });
    assert!(share > 0.8, "{profile}");
}
