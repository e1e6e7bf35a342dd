//! `report`, `top --at` and `events`, from a folder and through a daemon.

use crate::{CONFIG, await_exits, await_kept, error_of, failing_request, read};
use observer_tests::{terminal::Terminal, *};
use rustix::process::{Pid, Signal};
use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

/// A copy of the binary, as a user with no rights.
fn as_nobody(sandbox: &Sandbox, words: &str) -> Command {
    let copy = sandbox.path("observer");
    if !copy.exists() {
        output_of(Command::new("cp").arg(program("OBSERVER_BIN")).arg(&copy));
    }
    let mut command = Command::new(copy);
    command.args(words.split(' ')).uid(65534).gid(65534).env("TZ", "UTC");
    command
}

#[test]
fn a_live_daemon_a_dead_one_and_a_copy_give_the_same_answers() {
    let sandbox = Sandbox::new();
    let config = CONFIG
        .replace("[requests]", "[requests]\nserve_ids = true")
        .replace("'TENANT'", "'TENANT'\nserve = true");
    let mut daemon = Daemon::with(&sandbox, &config, &[]);
    failing_request(&sandbox);
    let git = await_kept(&sandbox, "git");
    let report = await_exits(&sandbox, "gitaly", 1);
    let [at, until] = [&git["time"], &report["until"]].map(|time| time.as_str().unwrap());
    let questions = [
        format!("report --until={until}"),
        format!("report --json --service=gitaly.service --until={until}"),
        format!("top --at={at} --view=exits"),
        format!("top --at={at} --json"),
        format!("events --since=@1 --until={until} --failed"),
    ];
    let live = questions.each_ref().map(|words| output_of(&mut read(&sandbox, words)));
    println!("{}", live[0]);
    assert!(live[0].lines().any(|it| it.contains("exit 128")
        && it.contains("repo=shop.git")
        && it.contains("request=request-7")));
    assert!(
        live[4].lines().count() == 2 && live[4].contains(&at[..23].replace('T', " ")),
        "{}",
        live[4]
    );
    let ask_as_nobody = |flag: String| {
        questions.each_ref().map(|it| output_of(&mut as_nobody(&sandbox, &format!("{it} {flag}"))))
    };
    assert_eq!(ask_as_nobody(format!("--connect={}", daemon.address)), live);

    daemon.stop(Signal::KILL);
    let (folder, copy) = (sandbox.path("history"), sandbox.path("copy"));
    let refusal = error_of(as_nobody(&sandbox, "report --history.directory").arg(&folder), 1);
    assert!(refusal.contains("sudo"), "{refusal}");
    output_of(Command::new("cp").args(["-r", "--no-preserve=mode"]).args([&folder, &copy]));
    assert_eq!(ask_as_nobody(format!("--history.directory={}", copy.display())), live);
    assert_eq!(questions.each_ref().map(|words| output_of(&mut read(&sandbox, words))), live);
}

#[test]
fn a_time_with_no_record_says_what_there_is_and_a_bad_one_says_what_will_do() {
    let sandbox = Sandbox::new();
    assert!(error_of(&mut read(&sandbox, "report"), 1).contains("`observer serve` records it"));
    let _daemon = Daemon::with(&sandbox, CONFIG, &[]);
    await_exits(&sandbox, "none", 0);
    for words in ["report --since=3d --until=2d", "top --at=2d", "events --since=3d --until=2d"] {
        let error = error_of(&mut read(&sandbox, words), 1);
        assert!(error.contains("no record of") && error.contains("history covers 20"), "{error}");
    }
    for (words, cure) in
        [("report --since=soon", "such as 10m"), ("top", "add --at"), ("events", "add --since")]
    {
        assert!(error_of(&mut read(&sandbox, words), 2).contains(cure), "{words}");
    }
}

#[test]
fn live_top_steps_back_into_history_and_opens_a_process_and_a_field_value() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, CONFIG, &[]);
    failing_request(&sandbox);
    let at = await_kept(&sandbox, "git")["time"].as_str().unwrap().to_owned();
    let mut live = Terminal::open(
        as_nobody(&sandbox, &format!("top -d1 --connect={}", daemon.address)),
        100,
        30,
    );
    live.shows("gitaly.service");
    live.press("3/archive\r\r");
    assert!(!live.shows("shop.git").concat().contains("acme"));
    live.press("5");
    live.shows("SHARE%");
    live.press("\r");
    live.shows("git archive");
    live.press(&"\x1b[D".repeat(60));
    live.shows("HISTORY 20");
    live.shows("History has nothing so early");
    live.press("}");
    live.wait(|lines| lines.concat().contains("PAUSED") && !lines.concat().contains("HISTORY"));
    live.press(" q");
    assert!(live.restored().success());

    let mut past = Terminal::open(read(&sandbox, &format!("top --at={at} --view=exits")), 80, 24);
    past.shows("HISTORY 20");
    // It may have been credited an interval after it ended.
    past.press("/archive\r");
    let is_listed =
        past.wait(|lines| lines.concat().contains("Filter: archive")).concat().contains("exit 128");
    past.press(if is_listed { "" } else { "]" });
    past.shows("exit 128");
    past.press("\r");
    let facts = past.shows("request-7").concat();
    assert!(
        ["root (0)", "gitaly (", "shop.git", "acme"].iter().all(|fact| facts.contains(fact)),
        "{facts}"
    );
    past.press("@2001-01-01\r");
    past.shows("no record of 2001-01-01");
    past.press("q");
    assert!(past.restored().success());
}

#[test]
fn events_follow_a_daemon_without_privilege_and_miss_nothing() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, "", &["--no-history"]);
    let mut events = as_nobody(
        &sandbox,
        &format!("events --json --log.level=info --connect={}", daemon.address),
    );
    let mut events = events.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(events.stderr.take().unwrap()).lines();
    assert!(log.next().unwrap().unwrap().contains("ready"));
    let storm = Running::start(
        &mut sandbox.unit("a.service").shell("for i in $(seq 1500); do /bin/true; done"),
    );
    let lines = BufReader::new(events.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|line| line.contains(r#""cmd":"true""#)).take(1500).count(), 1500);
    storm.finish();
    rustix::process::kill_process(Pid::from_child(&events), Signal::INT).unwrap();
    let rest = events.wait_with_output().unwrap();
    assert!(
        rest.status.success() && !String::from_utf8_lossy(&rest.stdout).contains(r#""cmd":"true""#)
    );
    assert!(log.next().is_none());
}

#[test]
fn hostile_names_stay_text_in_a_browser_and_on_a_terminal() {
    const NAME: &str = "<img src=x onerror=document.title='owned'><script>alert(1)\x1b[2J\"'&amp;";
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::with(&sandbox, CONFIG, &[]);
    let mut job = sandbox.unit("<b>.service").workload(NAME, "burn 0.5 exit 1");
    Running::start(
        job.envs([("REPO", format!("</td></svg>{NAME}")), ("CORRELATION_ID", NAME.into())]),
    )
    .reap();
    daemon.settled(&[], 1);
    daemon.stop(Signal::TERM);
    let text = output_of(&mut read(&sandbox, "report"));
    assert!(text.contains("<img src=x") && !text.contains('\x1b'), "{text}");

    let page = sandbox.path("report.html");
    output_of(read(&sandbox, "report").arg("-o").arg(&page));
    let dom = browser::dom_of(&sandbox, &page);
    assert!(
        dom.contains("&lt;/td&gt;&lt;/svg&gt;&lt;img src=x") && dom.contains("&lt;b&gt;.service"),
        "{dom}"
    );
    assert!(
        !["<img", "<script", "<b>", "<title>owned"].iter().any(|element| dom.contains(element)),
        "{dom}"
    );
    assert!(
        dom.matches("<svg").count() == 2 && dom.contains("<rect") && dom.contains("<polyline"),
        "{dom}"
    );
    let source = fs::read_to_string(page).unwrap();
    assert!(!source.contains("href=") && !source.contains("url("));
}
