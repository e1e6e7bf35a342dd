//! Faults that other Ruby profilers have had. `versions.rs` runs each on every version.

use crate::{Ruby, bench};
use observer_tests::profile::{HZ, Stack};

pub fn each_thread_and_fiber_has_its_own_stack(ruby: Ruby) {
    let profile = bench()
        .profile(&format!("OBSERVER_TEST_STRETCH=1 exec {} threads.rb", ruby.command()))
        .profile;
    let seconds = |samples: u64| samples as f64 / HZ as f64;
    let own = [("Object#compute", 1.0), ("Object#compress", 1.0), ("Object#in_fiber", 0.5)];
    for (method, used) in own {
        let seen = seconds(profile.under(&["block in <main>", method]));
        assert!((0.8..1.25).contains(&(seen / used)), "{method}: {seen} s\n{profile}");
    }
    // Native frames follow the C function that they belong to, and only that.
    let deflating = |stack: &Stack| stack.has(&["deflate"]) && stack.frames[0].contains(".rb");
    let misplaced = |stack: &Stack| deflating(stack) && !stack.has(&["Zlib::Deflate.deflate"]);
    assert!(seconds(profile.count(deflating)) > 0.7 && profile.count(misplaced) == 0, "{profile}");
    assert!(profile.share(|stack| stack.has(&["Object#wait_for"])) < 0.005, "{profile}");
}

pub fn frames_are_of_one_instant(ruby: Ruby) {
    for mode in ruby.modes() {
        let profile = ruby.profile(&format!("{mode} alternate.rb 1")).profile;
        profile.assert_share(&["Object#a", "Array#map"], 0.05);
        profile.assert_share(&["Object#b", "Object#count"], 0.02);
        let mixed = |stack: &Stack| {
            stack.has(&["Object#b"]) && (stack.has(&["Array#map"]) || stack.has(&["Object#a"]))
                || stack.has(&["Object#a"]) && stack.has(&["Object#count"])
        };
        let wrong: Vec<_> =
            profile.0.iter().filter(|stack| mixed(stack)).map(|s| &s.frames).collect();
        assert!(wrong.is_empty(), "{mode}: {wrong:?}");
    }
}

pub fn a_long_method_shows_its_hot_lines(ruby: Ruby) {
    let bench = bench();
    let filler: String = (0..100).map(|n| format!("  x = x * 3 % 1000 + {n}\n")).collect();
    let hot = "  while i < 300_000\n    i += 1\n  end\n";
    let method = format!("def long(i = 0, x = 1)\n{filler}{hot}{filler}end\n");
    bench.write("long.rb", method + "require_relative 'spin'\nfor_seconds(0.5) { long }\n");
    let profile = bench.profile(&format!("exec {} long.rb", ruby.command())).profile;
    let at =
        |line: u32| profile.count(|s| s.frames.contains(&format!("Object#long (long.rb:{line})")));
    let in_loop = at(102) + at(103) + at(104);
    assert!(at(102) > 20 && at(103) > 20, "{profile}");
    assert!(in_loop as f64 > 0.98 * profile.under(&["Object#long"]) as f64, "{profile}");
}

pub fn deep_stacks_are_rooted_at_main(ruby: Ruby) {
    for mode in ruby.modes() {
        let bench = bench();
        let script = format!("exec {} {mode} deep.rb", ruby.command());
        let profile =
            bench.take(bench.profiler(199, "out.folded").args(["--", "sh", "-c", &script])).profile;
        let at_bottom = profile.under(&["Object#bottom"]);
        let rooted = profile.count(|stack| {
            let names = stack.names();
            let calls = |name| names.iter().filter(|other| **other == name).count();
            names[0] == "<main>"
                && [calls("Object#descend"), calls("Array#each"), calls("Object#bottom")]
                    == [401, 400, 1]
        });
        // A walk gives up after two milliseconds, and a virtual CPU can be paused for that long.
        assert!(
            at_bottom > 80 && rooted as f64 > 0.95 * at_bottom as f64,
            "{mode}: {rooted} of {at_bottom}"
        );
    }
}

pub fn compaction_gives_no_wrong_names(ruby: Ruby) {
    let profile = ruby.profile("compact.rb 3").profile;
    let mut checked = 0;
    for stack in &profile.0 {
        let ours = |frame: &&String| {
            frame.contains("(file") || frame.starts_with("Class") && !frame.starts_with("Class#")
        };
        let frames: Vec<_> = stack.frames.iter().filter(ours).collect();
        let Some(first) = frames.first() else { continue };
        let number = first.split_once("(file").and_then(|(_, rest)| rest.split_once('.'));
        let n = number.unwrap_or_else(|| panic!("{first} has another's file")).0;
        let is_right = |frame: &&String| {
            let frame = frame.strip_prefix(&format!("Class{n}#")).unwrap_or(frame);
            let defining = [&format!("<class:Class{n}>"), "<main>", "<compiled>"];
            [format!("method{n} (file{n}.rb:2)"), format!("helper{n} (file{n}.rb:3)")]
                .contains(&frame.into())
                || defining.iter().any(|name| frame.starts_with(&format!("{name} (file{n}.rb")))
        };
        assert!(frames.iter().all(is_right), "{frames:?}");
        checked += stack.count;
    }
    println!("Ruby {}: {checked} of {} samples checked under compaction", ruby.0, profile.total());
    assert!(checked > 30, "{profile}");
    let collecting = |stack: &Stack| stack.has(&["(garbage collection)"]);
    assert!(
        profile.count(|stack| collecting(stack) && stack.has(&["GC.compact"])) > 30,
        "{profile}"
    );
}
