//! Processes and cgroups that are made to fill the daemon's tables.

use crate::{all_cpus, scale};
use observer_tests::{
    memory::{Capped, PROMISE_MIB},
    *,
};

#[test]
fn long_chains_of_long_command_lines_are_bounded_and_keep_their_names() {
    let (_cpus, sandbox) = (all_cpus(), Sandbox::new());
    let count = scaled(500, 10) * scale();
    let config = "[[service]]\nname = 'chains'\ncmd = 'first-link'\n\
        [[label]]\nname = 'tail'\ncmdline = 'x-the-(end) exec-chain 0$'";
    let daemon = Capped::start(&sandbox, config, &[]);
    let steps = format!("exec-chains {count} 64");
    let mut chains = Running::start(&mut sandbox.unit("a.service").workload("starter", &steps));
    chains.hear();

    // The service comes from 64 execs ago, and the label from the end of the last command line.
    let last = &[("service_name", "chains"), ("cmd", "last-link"), ("tail", "end")];
    let all_named =
        |metrics: &Metrics| metrics.try_sum("command_running", last) == Some(count as f64);
    let metrics = daemon.scrape_until(all_named);
    assert!(metrics.limit_hits("command_ancestors") > 0.0 || is_guest());
    daemon.reload("reloaded");
    assert!(all_named(&daemon.scrape()));
    chains.finish();
    daemon.settled(last, count);
    daemon.assert_peak_under(if scale() == 1 { 64.0 } else { PROMISE_MIB / 2.0 });
}

#[test]
fn more_long_command_lines_than_there_is_room_for_keep_their_names() {
    let (_cpus, sandbox) = (all_cpus(), Sandbox::new());
    // The machine's process ids set the limit.
    let count = (4000 * scale()).min(24_000);
    let config = "[[service]]\nname = 'long'\ncmdline = 'x-the-end'";
    let daemon = Capped::start(&sandbox, config, &[]);
    let steps = format!("exec-chains {count} 1");
    let mut chains = Running::start(&mut sandbox.unit("a.service").workload("starter", &steps));
    chains.hear();
    let last = &[("service_name", "long"), ("cmd", "last-link")];
    let metrics = daemon
        .scrape_until(|metrics| metrics.try_sum("command_running", last) == Some(count as f64));
    assert!(metrics.limit_hits("command_text") > 0.0);
    chains.finish();
    daemon.settled(last, count);
    daemon.assert_peak_under(PROMISE_MIB / 2.0);
}

#[test]
fn a_flood_of_nameless_containers_is_bounded_and_leaves_root_its_names() {
    let (_cpus, sandbox) = (all_cpus(), Sandbox::new());
    let id = "ab".repeat(32);
    sandbox.write(
        format!("root/var/lib/docker/containers/{id}/config.v2.json"),
        r#"{"Name": "/shop"}"#,
    );
    let rootfs = format!("--path.rootfs={}", sandbox.path("root").display());
    let daemon = Capped::start(&sandbox, "[histogram.prepare]", &[&rootfs]);
    let user = sandbox.unit(&format!("user@7.service/{0}/{0}", "p".repeat(200)));
    for number in 0..10_000 * scale() {
        let container = user.child(&format!("docker-{number:064x}.scope"));
        std::fs::remove_dir(container.folder).unwrap();
    }
    Running::run(&mut sandbox.unit(&format!("docker-{id}.scope")).workload("job", ""));
    let metrics = daemon.settled(&[("cmd", "job")], 1);
    assert_eq!(metrics.values("service_name", &[("cmd", "job")]), ["shop"]);
    assert!(metrics.limit_hits("container_lookups") > 0.0);
    assert!(metrics.limit_hits("prepare_table") > 0.0);
    daemon.assert_peak_under(PROMISE_MIB / 2.0);
}
