//! What must hold on every version.

use crate::{Ruby, bench, has_ruby_frames, scenarios::*};
use observer_tests::profile::{Folded, Stack, name_of};

macro_rules! on_each_version {
    ($($module:ident = $version:literal),*) => {
        $(mod $module {
            on_each_version!(@ $version:
                shows_a_known_split,
                works_stripped,
                matches_caller_locations,
                compaction_gives_no_wrong_names,
                each_thread_and_fiber_has_its_own_stack,
                frames_are_of_one_instant,
                a_long_method_shows_its_hot_lines,
                deep_stacks_are_rooted_at_main
            );
        })*
    };
    (@ $version:literal: $($test:ident),*) => {
        $(#[test] fn $test() { crate::versions::$test(crate::Ruby($version)); })*
    };
}

mod debian {
    on_each_version!(v3_1 = "3.1");
}

mod conda {
    on_each_version!(v3_2 = "3.2", v3_3 = "3.3", v3_4 = "3.4", v4_0 = "4.0");
}

fn check_split(title: &str, profile: &Folded) {
    let heavy = profile.assert_three_to_one("Shop::Cart#heavy", "Shop::Cart.light");
    let (named, asleep) =
        (profile.share(has_ruby_frames), profile.share(|s| s.has(&["Object#nap"])));
    println!(
        "{title}: heavy {:.1}%, with Ruby frames {:.1}%, asleep {:.2}%, of {} samples",
        heavy * 100.0,
        named * 100.0,
        asleep * 100.0,
        profile.total()
    );
    assert!(named >= 0.95 && asleep < 0.005, "{title}:\n{profile}");
}

fn shows_a_known_split(ruby: Ruby) {
    for mode in ruby.modes() {
        check_split(
            &format!("Ruby {} {mode}", ruby.0),
            &ruby.profile(&format!("{mode} split.rb 1.5")).profile,
        );
    }
}

/// The library is also in a mount namespace of its own, as in a container.
fn works_stripped(ruby: Ruby) {
    let bench = bench();
    ruby.copy_library(&bench);
    bench.shell("strip libruby.so; mkdir hidden");
    let inside =
        "mount -t tmpfs none hidden; mv libruby.so hidden; export LD_PRELOAD=hidden/libruby.so";
    bench.write("inside", format!("{inside}; exec {} split.rb 3", ruby.command()));
    let taken = bench.profile("exec unshare --mount --pid --fork sh -e inside");
    let is_stripped = |frame: &String| frame.starts_with("libruby.so+");
    assert!(taken.profile.count(|it| it.frames.iter().any(is_stripped)) > 0, "{}", taken.profile);
    check_split(&format!("Ruby {}, stripped", ruby.0), &taken.profile);
}

fn matches_caller_locations(ruby: Ruby) {
    let taken = ruby.profile("known_point.rb");
    let expected: Vec<Vec<&str>> =
        taken.stdout.lines().map(|line| line.split('\t').collect()).collect();
    assert_eq!(expected.len(), 10, "{}", taken.stdout);
    let agrees = |frame: &String, truth: &Vec<&str>| {
        // Before 3.4, a label has no class.
        let (before, last) = name_of(frame).rsplit_once(' ').unwrap_or(("", name_of(frame)));
        let bare = format!("{before} {}", last.rsplit(['#', '.']).next().unwrap_or_default());
        let name = if ruby.0 < "3.4" { bare.trim_start() } else { name_of(frame) };
        // A backtrace gives a C function the place of its caller.
        let is_c_function = ["Hash#each_pair", "Range#each"].contains(&frame.as_str());
        name == truth[0]
            && (is_c_function || frame.ends_with(&format!(" ({}:{})", truth[1], truth[2])))
    };
    let is_there = |stack: &Stack| stack.has(&["Object#known_point"]);
    let matches = |stack: &Stack| {
        stack.names().get(expected.len()) == Some(&"Object#known_point")
            && stack.frames.iter().zip(&expected).all(|(frame, truth)| agrees(frame, truth))
    };
    let profile = &taken.profile;
    assert!(profile.count(is_there) > 400, "{profile}");
    assert_eq!(profile.count(matches), profile.count(is_there), "{}\n{profile}", taken.stdout);
    profile.assert_share(&["Outer.run", "Outer::Inner.start", "Hash#each_pair"], 0.8);
    profile.assert_share(&["block in <class:Inner>", "Outer::Mixin#mixed_in"], 0.8);
}
