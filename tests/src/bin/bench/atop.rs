//! History beside atop's, of the same storm. atop turns on process accounting for the whole host,
//! so this runs in a guest.

use observer_tests::{guest::sh, *};

const SECONDS: f64 = 120.0;
const CONFIG: &str = "
    [requests]
    output = '/dev/null'
    [[field]]
    name = 'repo'
    cmdline = '-C (\\S+)'
";

pub fn compare() {
    let sandbox = Sandbox::new();
    let [repo, log, history] =
        ["shop.git", "atop.log", "history"].map(|it| sandbox.path(it).display().to_string());
    sh(&format!(
        "git init -q {repo}; cd {repo}; seq 300000 > a; git add a
        git -c user.name=a -c user.email=a@example.com commit -qm a"
    ));
    let daemon = Daemon::with(&sandbox, CONFIG, &[]);
    let _atop = Running::start(&mut sandbox.root.shell(&format!("exec atop -w {log} 10")));
    // Pages in use: the write-ahead log has a fixed size.
    let sizes = || {
        let pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let ours = sh(&format!("for file in {history}/*.db; do sqlite3 $file '{pages}'; done"));
        let ours: f64 = ours.lines().map(|bytes| bytes.parse::<f64>().unwrap()).sum();
        let exits = daemon.scrape().try_exits(&[]).unwrap_or(0);
        [exits as f64, ours, std::fs::metadata(&log).unwrap().len() as f64]
    };
    let measure = |what| {
        sleep(20.0);
        let before = sizes();
        sleep(SECONDS);
        let after = sizes();
        let [exits, ours, atop] = [0, 1, 2].map(|at| (after[at] - before[at]) / SECONDS);
        let [ours, atop] = [ours, atop].map(|bytes| bytes * 86_400.0 / 1e6);
        println!("{what}, {exits:.0} exits a second: {ours:.1} MB a day; atop {atop:.1}");
    };
    measure("idle");
    let storms = [("gitaly", "archive HEAD"), ("gitaly", "rev-parse HEAD"), ("backup", "log")];
    let storms = storms.map(|(service, words)| {
        let script = format!(
            "while :; do CORRELATION_ID=r$((n += 1)) git -C {repo} {words} > /dev/null; done"
        );
        Running::start(&mut sandbox.unit(&format!("{service}.service")).shell(&script))
    });
    measure("storm");
    drop(storms);
    println!("{}", sh(&format!("observer report --since 2m --history.directory {history}")));
    for view in ["-p", "-c", "-X"] {
        println!("atop {view}\n{}", sh(&format!("atop -r {log} {view} | grep -B3 git | tail -6")));
    }
}
