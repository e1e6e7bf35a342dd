//! Node and the JVM, by the recipes of `docs/languages.md`.

use crate::bench;
use observer_tests::profile::{Bench, Taken};

const NODE_FLAGS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
const JAVA_FLAGS: &str =
    "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";

/// In a /tmp of its own, which is gone by the time that the profile is written.
fn profile(bench: &Bench, script: &str) -> Taken {
    bench
        .write("inside", format!("mount -t tmpfs none /tmp; cp ./?plit.* /tmp; cd /tmp; {script}"));
    let mut profiler = bench.profiler(499, "out.folded");
    bench.take(profiler.args(["--", "unshare", "--mount", "sh", "-e", "inside"]))
}

#[track_caller]
fn assert_named(taken: &Taken, function: &str, least: f64) {
    let share =
        taken.profile.share(|it| it.is_whole() && it.frames.iter().any(|it| it.contains(function)));
    assert!(share > least, "{share}\n{}", taken.profile);
}

#[test]
fn the_summary_gives_node_s_flags_and_they_work() {
    let bench = bench();
    let summary = profile(&bench, "node split.js 1").summary;
    assert!(summary.contains(NODE_FLAGS) && !summary.contains("debug packages"), "{summary}");
    let taken = profile(&bench, &format!("node {NODE_FLAGS} split.js 2"));
    assert_named(&taken, "count ", 0.8);
    assert!(!taken.summary.contains(NODE_FLAGS), "{}", taken.summary);
}

#[test]
fn the_summary_gives_java_s_flags_and_they_work() {
    let bench = bench();
    bench.shell("javac Split.java");
    let summary = profile(&bench, "java Split 1").summary;
    assert!(summary.contains(JAVA_FLAGS), "{summary}");
    let taken = profile(&bench, &format!("java {JAVA_FLAGS} Split 2"));
    assert_named(&taken, "Split.", 0.8);
    assert!(!taken.summary.contains(JAVA_FLAGS), "{}", taken.summary);

    // The second map is written over the first, which lacks the hot code.
    let dump = "jcmd $! Compiler.perfmap";
    let script = format!(
        "java -XX:+PreserveFramePointer Split 99 > out & until [ -s out ]; do sleep 0.01; done; {dump}; sleep 3; {dump}; kill -9 $!"
    );
    assert_named(&profile(&bench, &script), "Split.", 0.5);
}
