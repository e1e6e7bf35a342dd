//! Go, however it was linked, against its own profiler.

use crate::{bench, each_of, lines_marked};
use observer_tests::profile::{Bench, Folded, Stack};

/// Calls `check` for each release and each of `builds`, with `./shapes` built so and the `go` command.
fn on_each(builds: &[&str], check: impl Fn(&Bench, &str)) {
    let bench = bench();
    for root in each_of("OBSERVER_TEST_GOROOTS") {
        let go = format!(
            "env GOROOT={0} GOCACHE={0}/cache GOFLAGS= GOTOOLCHAIN=local CGO_ENABLED=1 CC=gcc {0}/bin/go",
            root.display()
        );
        for build in builds {
            println!("{} {build}", root.display());
            bench.shell(&format!("{go} build -o shapes {build}"));
            check(&bench, &go);
        }
    }
}

#[track_caller]
fn assert_whole(profile: &Folded) {
    let share = profile.share(Stack::is_whole);
    let broken = Folded::parse(&String::from_iter(
        profile
            .0
            .iter()
            .filter(|it| !it.is_whole())
            .map(|it| format!("a;a;{} {}\n", it.frames.join(";"), it.count)),
    ));
    assert!(share >= 0.99, "{:.1}% are whole:\n{broken}", 100.0 * share);
}

#[test]
fn a_leaf_has_its_caller_its_inlined_calls_and_their_lines() {
    let builds = [
        "shapes.go",
        "-ldflags='-s -w' shapes.go",
        "-buildmode=pie -ldflags='-s -w' shapes.go",
        "-buildmode=pie -ldflags='-s -w -extldflags=-fuse-ld=lld' shapes.go with_c.go",
    ];
    on_each(&builds, |bench, _| {
        let taken = bench.profile("./shapes split 1.2");
        taken.profile.assert_share(
            &["runtime.main", "main.main", "main.split", "main.heavy", "main.leaf"],
            0.6,
        );
        taken.profile.assert_three_to_one("main.heavy", "main.light");
        let [call, inlined] = ["// call", "// inlined"]
            .map(|it| format!("shapes.go:{})", lines_marked(bench, "shapes.go", it)[0]));
        let is_right = |it: &Stack| {
            it.has(&["main.leaf", "main.mix"])
                && it
                    .frames
                    .windows(2)
                    .any(|it| it[0].ends_with(&call) && it[1].ends_with(&inlined))
        };
        let right = taken.profile.count(is_right);
        assert!(right > 200 && right == taken.profile.under(&["main.mix"]), "{}", taken.profile);
        assert_whole(&taken.profile);
        assert!(!taken.summary.contains("lack symbols"), "{}", taken.summary);
    });
}

#[test]
fn stacks_lead_from_the_thread_s_own_back_to_the_goroutine() {
    on_each(&["-ldflags='-s -w' shapes.go"], |bench, _| {
        for (shape, caller, callee) in [
            ("allocate", "main.allocate", "runtime.systemstack"),
            ("clock", "main.clock", "time.now"),
            ("grow", "main.grow.func1", "runtime.copystack"),
        ] {
            let profile = bench.profile(&format!("./shapes {shape} 1")).profile;
            let share = profile.share(|it| it.is_whole() && it.has(&[caller]) && it.has(&[callee]));
            assert!(share > 0.02, "{shape}: {share}\n{profile}");
            assert_whole(&profile);
        }
    });
}

#[test]
fn c_stands_under_the_go_that_called_it_and_so_does_a_callback() {
    on_each(&["shapes.go with_c.go"], |bench, _| {
        let profile = bench.profile("./shapes c 0.6").profile;
        for path in [&["c_work", "c_spin"][..], &["main.fromC", "main.light"]] {
            let placed = profile
                .count(|it| it.has(path) && it.has(&["runtime.main", "main.main", "main.callC"]));
            assert!(placed > 50 && placed as f64 >= 0.99 * profile.under(path) as f64, "{profile}");
        }
        assert_whole(&profile);
    });
}

#[test]
fn shares_agree_with_go_s_own_profile_of_the_same_run() {
    on_each(&["shapes.go"], |bench, go| {
        let ours = bench.profile("./shapes split 4").profile;
        let theirs = bench.shell(&format!("{go} tool pprof -top -symbolize=none own.pb.gz"));
        for function in ["main.heavy", "main.light", "main.leaf", "main.mix"] {
            let row = theirs
                .lines()
                .map(|it| Vec::from_iter(it.split_whitespace()))
                .find(|it| it.get(5) == Some(&function));
            let their_share = row.expect(&theirs)[4].trim_end_matches('%').parse::<f64>().unwrap();
            let our_share = 100.0 * ours.share(|stack| stack.has(&[function]));
            println!("{function}: {our_share:.1}% here, and {their_share:.1}% in runtime/pprof");
            // Four standard errors of its 400 samples.
            assert!((our_share - their_share).abs() < 9.0);
        }
    });
}
