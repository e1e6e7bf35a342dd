//! Stacks that are hard to walk.

use crate::{CC, bench_with};
use observer_tests::profile::Folded;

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
            && user.last().is_some_and(|frame| frame == "read")
            && kernel.iter().all(|frame| frame.ends_with("_[k]"))
            && kernel.iter().any(|frame| frame.contains("random"))
    });
    assert!(share > 0.8, "{profile}");
}
