//! process-exporter with a config, and the observer with that config imported, on the same
//! long-lived processes. The configs have the shapes that are common in public repositories.

use crate::free_address;
use observer_tests::*;
use std::{
    collections::BTreeMap,
    net::TcpStream,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

const UNIT: &str = "apps.service";
const NOBODY: u32 = 65534;
/// The file's name, argv[0], the user and the first steps of each. Each has a `helper` as a child.
const PROCESSES: [(&str, &str, u32, &str); 6] = [
    ("nginx", "/usr/sbin/nginx", 0, ""),
    ("postgres", "postgres", NOBODY, "ignore -D/srv/main"),
    ("a-very-long-program", "/opt/a-very-long-program", 0, ""),
    ("java", "/usr/bin/java", NOBODY, "ignore -Dapp=shop-1.x ignore -Denv=prod"),
    ("java", "/opt/jdk/java", 0, "ignore -Dapp=search ignore -Denv=test"),
    ("ruby", "sidekiq", 0, "ignore --queue=mail"),
];

/// Rules, and the number of processes in each group that they make of ours.
const CASES: [(&str, &[(&str, u8)]); 5] = [
    (
        "- comm: [nginx, a-very-long-pro, a-very-long-program]
- exe: [postgres, /usr/bin/java, /bin/sidekiq]",
        &[("nginx", 2), ("a-very-long-program", 2), ("postgres", 2), ("java", 2)],
    ),
    (
        r"- name: '{{.Matches}}'
  cmdline: ['sbin/nginx']
- name: '{{.Matches}}'
  cmdline: ['-Dapp=(\w+)', '-Denv=(?P<env>t\w+)']
- name: '{{.Matches}}'
  cmdline: ['--(queue)=(\w+)']",
        &[("map[:sbin/nginx]", 2), ("map[:-Denv=test env:test]", 2), ("map[:mail]", 2)],
    ),
    (
        r"- name: '{{.ExeFull}}:{{.Matches.app}}:{{.Matches.env}}'
  comm: [java]
  cmdline: ['-Dapp=(?P<app>[\w-.]+)', '\Q-Denv=\E(?P<env>\S+)']
- name: 'sidekiq:{{ .Matches.queue }}'
  cmdline: ['^sidekiq .*--queue[= ](?P<queue>\S+)']
- name: helpers
  exe: [helper]
  comm: [workload]",
        &[
            ("/usr/bin/java:shop-1.x:prod", 1),
            ("/opt/jdk/java:search:test", 1),
            ("sidekiq:mail", 1),
            ("helpers", 6),
        ],
    ),
    (
        "- {name: '{{.Username}}:{{.ExeBase}}', comm: [java, ruby]}
- {name: second, comm: [java, nginx]}",
        &[("nobody:java", 2), ("root:java", 2), ("root:sidekiq", 2), ("second", 2)],
    ),
    (
        "- {name: '{{.Comm}}', cmdline: ['.+']}",
        &[
            ("nginx", 1),
            ("postgres", 1),
            ("a-very-long-pro", 1),
            ("java", 2),
            ("ruby", 1),
            ("workload", 6),
        ],
    ),
];

/// The number of processes and the CPU time of each group.
type Groups = BTreeMap<String, (f64, f64)>;

fn groups(metrics: &Metrics, label: &str, [running, cpu]: [&str; 2]) -> Groups {
    let mut groups = Groups::new();
    for sample in metrics.samples.iter().filter(|it| it.name == running || it.name == cpu) {
        let group = groups.entry(sample.labels[label].clone()).or_default();
        *if sample.name == running { &mut group.0 } else { &mut group.1 } += sample.value;
    }
    groups.retain(|name, (running, _)| *running > 0.0 && name != UNIT);
    groups
}

struct Pair {
    observer: Daemon,
    address: String,
    _exporter: Running,
}

impl Pair {
    fn start(sandbox: &Sandbox, number: usize, rules: &str) -> Self {
        let file = sandbox.write(format!("{number}.yml"), format!("process_names:\n{rules}\n"));
        let config = output_of(observer().args(["import", "process-exporter"]).arg(&file));
        let history = format!("--history.directory={}", sandbox.path(number.to_string()).display());
        let flags = ["--cgroup", &sandbox.scope.path, "--no-profile", &history];
        let (address, mut exporter) =
            (free_address(), sandbox.root.child("exporters").command("process-exporter"));
        exporter.args(["-web.listen-address", &address, "-config.path"]).arg(file);
        let _exporter = Running::start(exporter.stderr(Stdio::null()));
        eventually(|| TcpStream::connect(&address).map_err(|error| error.to_string()));
        Self { observer: Daemon::with(sandbox, &config, &flags), address, _exporter }
    }

    /// Theirs and ours, once ours stand still.
    fn read(&self) -> [Groups; 2] {
        let names = ["observer_command_running", "observer_command_cpu_seconds_total"];
        let ours = || groups(&self.observer.scrape(), "service_name", names);
        let ours = eventually(|| {
            let before = ours();
            sleep(2.0);
            (!before.is_empty() && before == ours()).then_some(before).ok_or("they move".into())
        });
        let page = String::from_utf8(daemon::get(&self.address, "/metrics", &[]).body).unwrap();
        let names =
            ["namedprocess_namegroup_num_procs", "namedprocess_namegroup_cpu_seconds_total"];
        [groups(&Metrics::parse(page), "groupname", names), ours]
    }
}

fn command(sandbox: &Sandbox, at: usize) -> Command {
    let (file, argv0, uid, steps) = PROCESSES[at];
    // The kernel names a process after the link.
    sandbox.write(format!("bin-{at}/folder"), "");
    let link = sandbox.link(format!("bin-{at}/{file}"), program("OBSERVER_WORKLOAD"));
    let seconds = 0.3 + 0.2 * at as f64;
    let steps = format!("{steps} fork exec helper say wait burn {seconds} say wait");
    let mut command = sandbox.unit(UNIT).command(link);
    command.arg0(argv0).uid(uid).args(steps.split_whitespace());
    command
}

#[test]
#[ignore = "needs a guest"]
fn the_groups_and_their_cpu_time_agree() {
    let sandbox = Sandbox::new();
    let pairs: Vec<Pair> =
        CASES.iter().enumerate().map(|(at, (rules, _))| Pair::start(&sandbox, at, rules)).collect();
    let mut processes: Vec<Running> =
        (0..PROCESSES.len()).map(|at| Running::start(&mut command(&sandbox, at))).collect();
    processes.iter_mut().for_each(|process| _ = process.hear());
    // process-exporter gives a command the time before its exec too, so only the rise is compared.
    let before: Vec<_> = pairs.iter().map(Pair::read).collect();
    processes.iter_mut().for_each(Running::proceed);
    processes.iter_mut().for_each(|process| _ = process.hear());

    for ((pair, before), (rules, expected)) in pairs.iter().zip(before).zip(CASES) {
        let [mut theirs, ours] = pair.read();
        if rules.contains("'.+'") {
            // It sees the rest of the guest too.
            theirs.retain(|name, _| ours.contains_key(name));
        }
        let expected: BTreeMap<_, _> = expected.iter().map(|it| (it.0, f64::from(it.1))).collect();
        for found in [&theirs, &ours] {
            let counts: BTreeMap<_, _> = found.iter().map(|(name, it)| (&**name, it.0)).collect();
            assert_eq!(counts, expected, "{rules}\ntheirs: {theirs:?}\nours: {ours:?}");
        }
        let mut total = 0.0;
        for (name, count) in expected {
            let [truth, seen] = [(&theirs, &before[0]), (&ours, &before[1])]
                .map(|(after, before)| after[name].1 - before[name].1);
            // procfs rounds user and system time down to 10 ms each.
            assert_close(name, seen, truth, 0.0, 0.021 * count);
            total += truth;
        }
        assert!(total > 2.0, "{rules}: {total}");
    }
}
