//! Debian's Puma, which was running before the profile began.

use crate::bench;
use observer_tests::{
    Daemon, Running, Sandbox, daemon, eventually,
    profile::{Folded, config, name_of, record},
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
