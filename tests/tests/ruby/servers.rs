//! Servers that were running before the profile began.

use crate::{Ruby, bench, has_ruby_frames};
use observer_tests::{
    Daemon, Running, Sandbox, daemon, eventually,
    profile::{Folded, HZ, config, name_of, record},
    sleep,
};
use rustix::process::Signal;
use std::{cmp::Reverse, collections::HashMap, fs, thread};

fn top_five<'a>(samples: impl Iterator<Item = (&'a str, u64)>) -> Vec<(&'a str, u64)> {
    let mut sums = HashMap::<_, u64>::new();
    samples.for_each(|(name, count)| *sums.entry(name).or_default() += count);
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, count)| Reverse(*count));
    sums.truncate(5);
    sums
}

#[test]
fn a_puma_cluster_shows_its_hot_action_and_agrees_with_stackprof() {
    let (bench, sandbox) = (bench(), Sandbox::new());
    let mut puma = sandbox.unit("puma.service").shell("exec /usr/bin/puma -C puma.rb > log 2>&1");
    let puma = Running::start(puma.current_dir(bench.path("")));
    let address = eventually(|| {
        let log = fs::read_to_string(bench.path("log")).unwrap_or_default();
        let url =
            log.split_once("Listening on http://").filter(|_| log.matches("booted").count() == 2);
        url.and_then(|(_, rest)| rest.lines().next()).map(String::from).ok_or(log.clone())
    });
    let observer = Daemon::with(&sandbox, &config(&sandbox, 199, "max_duration = '1h'"), &[]);
    let client = || {
        for path in ["/report", "/index"].iter().cycle().take(200) {
            assert_eq!(daemon::get(&address, path, &[]).status, 200);
        }
    };
    let folded =
        record(&observer, || thread::scope(|scope| _ = [(); 4].map(|()| scope.spawn(client))));
    puma.signal(Signal::TERM);
    puma.reap();

    let svg = fs::read_to_string(folded.with_extension("svg")).unwrap();
    let boxes = svg.split("<title>").filter_map(|title| {
        let (frame, figures) = title.split_once("</title>")?.0.rsplit_once(" (")?;
        Some((frame, figures.split(' ').next()?.replace(',', "").parse::<u64>().ok()?))
    });
    let widest =
        boxes.filter(|(frame, _)| frame.contains("/shop.rb:")).max_by_key(|(_, width)| *width);
    assert_eq!(widest.map(|(frame, _)| name_of(frame)), Some("ShopController#report"));

    let profile = Folded::read(&folded);
    let innermost = profile.0.iter().filter_map(|stack| {
        Some((name_of(stack.frames.iter().rfind(|frame| frame.contains(".rb"))?), stack.count))
    });
    let theirs = bench.shell("cat stackprof-0 stackprof-1");
    let theirs = theirs.lines().filter_map(|line| {
        line.split_once(' ').and_then(|(count, name)| Some((name, count.parse().ok()?)))
    });
    let (ours, theirs) = (top_five(innermost), top_five(theirs));
    println!("observer:  {ours:?}\nstackprof: {theirs:?}");
    let total = |top: &[(&str, u64)]| top.iter().map(|(_, count)| *count as f64).sum::<f64>();
    for (name, count) in &ours {
        let (_, their_count) = theirs.iter().find(|(other, _)| other == name).expect(name);
        let (share, their_share) =
            (*count as f64 / total(&ours), *their_count as f64 / total(&theirs));
        let error = (share * (1.0 - share) * (1.0 / total(&ours) + 1.0 / total(&theirs))).sqrt();
        assert!((share - their_share).abs() < 4.0 * error, "{name}");
    }
    assert!(
        ours.len() == 5
            && profile.share(|s| s.service == "puma.service" && s.command == "puma") > 0.99,
        "{profile}"
    );
}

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
