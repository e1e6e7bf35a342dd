//! How often a planted cause is the first culprit. Some causes need cgroups' limits, so this runs in
//! a guest.

use observer_tests::{planted::*, *};

const RUNS: u64 = 20;
const PATIENCE_SECONDS: usize = 45;

pub fn run() {
    let mut right = 0;
    for (seed, cause) in (0..RUNS).zip(Cause::ALL.into_iter().cycle()) {
        let mut scene = Scene::set(cause, seed, "[incidents]", &["--no-profile"]);
        let early = scene.incidents().len();
        scene.plant();
        let found = (0..PATIENCE_SECONDS / 3).find_map(|_| {
            sleep(3.0);
            scene.incidents().into_iter().find(|it| it["resource"] == cause.resource())
        });
        let incident = found.unwrap_or_default();
        let is_right = early == 0 && incident["culprits"][0]["cmd"] == PLANTED;
        right += u64::from(is_right);
        let verdict = if is_right { "right" } else { "WRONG" };
        println!(
            "{seed:>2} {verdict} {cause:?}, {} in all: {}",
            scene.incidents().len(),
            incident["summary"]
        );
    }
    println!("the planted command came first in {right} of {RUNS} runs");
}
