//! Servers on a Ruby from conda-forge, which were running before the profile began.

use crate::{Ruby, bench, has_ruby_frames};
use observer_tests::{
    Daemon, Running, Sandbox,
    profile::{Folded, HZ, config, record},
    sleep,
};

#[test]
fn the_workers_of_an_idle_master_have_ruby_frames_from_their_first_sample() {
    let (bench, sandbox) = (bench(), Sandbox::new());
    let mut master = sandbox.unit("jobs.service").command(Ruby("3.4").path());
    let mut master = Running::start(master.arg(bench.path("workers.rb")));
    master.hear();
    let observer = Daemon::with(&sandbox, &config(&sandbox, HZ, ""), &["--profile"]);
    let profile = Folded::read(&record(&observer, || {
        for _ in 0..3 {
            master.proceed();
            master.hear();
        }
    }));
    assert!(profile.under(&["Object#job"]) > 200, "{profile}");
    let native = profile.0.iter().filter(|s| !has_ruby_frames(s) && s.has(&["vm_exec_core"]));
    // A page that the kernel is copying after a fork is not mapped, so no probe can read it.
    let native = native.filter(|stack| !stack.has(&["do_wp_page_[k]"]));
    let native: Vec<_> = native.map(|stack| &stack.frames).collect();
    assert!(native.is_empty(), "{native:?}");
}

#[test]
fn an_unknown_version_gets_native_frames_a_counter_and_a_message() {
    let (ruby, bench, sandbox) = (Ruby("3.4"), bench(), Sandbox::new());
    ruby.copy_library(&bench);
    bench.patch("libruby.so", b"3.4.8\0", b"9.9.9");
    let observer = Daemon::with(&sandbox, &config(&sandbox, 199, ""), &[]);
    let mut run = sandbox
        .unit("a.service")
        .shell(&format!("LD_PRELOAD=./libruby.so {} split.rb 0.5", ruby.command()));
    let profile =
        Folded::read(&record(&observer, || _ = Running::run(run.current_dir(bench.path("")))));
    assert_eq!(profile.count(has_ruby_frames), 0);
    profile.assert_share(&["rb_vm_exec", "vm_exec_core"], 0.7);
    observer.log_with("Ruby 9.9.9 is unknown");
    assert!(
        observer.scrape().sum("profile_native_fallbacks_total", &[("reason", "unknown_version")])
            > 50.0
    );
}

#[test]
fn a_native_thread_that_is_sampled_first_does_not_pass_for_a_ruby_one() {
    let (bench, sandbox) = (bench(), Sandbox::new());
    bench.shell("gcc -shared -fPIC -pthread -o decoy.so decoy.c");
    let mut ruby =
        sandbox.unit("a.service").shell(&format!("exec {} decoy.rb", Ruby("3.4").command()));
    let mut ruby = Running::start(ruby.current_dir(bench.path("")));
    ruby.hear();
    let observer = Daemon::with(&sandbox, &config(&sandbox, HZ, ""), &[]);
    let profile = Folded::read(&record(&observer, || {
        sleep(1.0);
        ruby.proceed();
        ruby.hear();
    }));
    ruby.finish();
    assert!(profile.under(&["spin_natively"]) > HZ / 10, "{profile}");
    let borrowed = profile.count(|stack| stack.has(&["spin_natively"]) && has_ruby_frames(stack));
    assert!(borrowed == 0 && profile.under(&["Object#work"]) > HZ / 4, "{profile}");
}
