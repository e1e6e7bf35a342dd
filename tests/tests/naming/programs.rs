//! One program has one name, however it was started, and whether or not the observer saw that.

use observer_tests::*;

#[test]
fn a_restart_renames_nothing() {
    let sandbox = Sandbox::new();
    let (first, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    let named = |name, steps: &str| {
        let mut command = unit.command(sandbox.link(name, program("OBSERVER_WORKLOAD")));
        command.args(steps.split(' '));
        command
    };
    let class_path = "/opt/kafka/libs/some.jar:".repeat(400);
    let mut kafka = unit.workload("java", "");
    kafka.args(["-cp", &class_path, "kafka.Kafka", "say", "wait"]);
    let commands = [
        named("php-fpm8.2", "title php-fpm:_master_process say wait"),
        named("celery", &format!("title [celeryd:_{}] say wait", "x".repeat(200))),
        named("helper", "exec-self say wait"),
        unit.workload("mailer", "fork title worker_3 say wait"),
        kafka,
    ];
    let running = commands.map(|mut command| Running::start(&mut command));
    let _running = running.map(|mut it| (it.hear(), it));

    let later = Daemon::with(&sandbox, "", &["--no-history"]);
    let expected = [
        ("celery", 1.0),
        ("kafka.Kafka", 1.0),
        ("mailer", 2.0),
        ("php-fpm8.2", 1.0),
        ("workload", 1.0),
    ];
    for daemon in [first, later] {
        daemon.scrape_until(|metrics| {
            let counts = metrics.sum_by("cmd", "command_running", &[("service_name", "a.service")]);
            let counts = counts.iter().map(|(cmd, count)| (cmd.as_str(), *count));
            counts.filter(|(_, count)| *count > 0.0).eq(expected)
        });
    }
}

#[test]
fn the_loader_is_named_by_what_it_runs() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let loader = maps.split_whitespace().find(|word| word.contains("/ld-linux")).unwrap();
    Running::run(sandbox.unit("a.service").command(loader).args([
        "--library-path",
        "/",
        "/bin/true",
    ]));
    daemon.settled(&[("service_name", "a.service"), ("cmd", "true")], 1);
}
