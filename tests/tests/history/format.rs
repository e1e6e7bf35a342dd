//! Every released format opens, whole, and the manual's queries run on it.

use crate::{CONFIG, await_kept, failing_request, read};
use observer_tests::*;
use rustix::process::Signal;
use serde_json::Value;
use std::{fs, path::Path, process::Command};

const MANUAL: &str = include_str!("../../../docs/history-format.md");
/// The folder was recorded by the first release with history, and the JSON is what that made of it.
const FORMAT_1: &str = "tests/history/released/format-1";

/// Whether `now` has all that `then` has. A later release may add keys.
fn has_all_of(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| has_all_of(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| has_all_of(now, then))
        }
        _ => now == then,
    }
}

fn with_format_1() -> Sandbox {
    let sandbox = Sandbox::new();
    output_of(Command::new("cp").args(["-r", FORMAT_1]).arg(sandbox.path("history")));
    sandbox
}

#[test]
fn format_1_reads_as_it_did_even_after_a_daemon_has_taken_it_over() {
    let sandbox = with_format_1();
    let then: Value =
        serde_json::from_str(&fs::read_to_string(format!("{FORMAT_1}.json")).unwrap()).unwrap();
    let [since, until] = [&then["since"], &then["until"]].map(|time| time.as_str().unwrap());
    let words = format!("report --json --args --since={since} --until={until}");
    let assert_unchanged = || {
        let now = json_lines(&output_of(&mut read(&sandbox, &words))).remove(0);
        assert!(has_all_of(&now, &then), "{now}");
    };
    assert_unchanged();
    Daemon::with(&sandbox, "[history]\nmax_age = '3600d'", &[]).stop(Signal::TERM);
    assert_unchanged();

    // The same moment, on a clock that is five and a half hours ahead.
    let in_zone =
        |zone: &str, at: &str| output_of(read(&sandbox, "top").args(["--at", at]).env("TZ", zone));
    let local =
        output_of(Command::new("date").args(["-d", since, "+%F %T"]).env("TZ", "Asia/Kolkata"));
    let [there, here] = [in_zone("Asia/Kolkata", local.trim()), in_zone("UTC", since)];
    assert!(
        there.contains(" IST ") && there.lines().skip(3).eq(here.lines().skip(3)),
        "{there}{here}"
    );
}

fn assert_queries_find_rows(folder: &Path) {
    let queries = MANUAL.split("```sql").skip(1).map(|rest| rest.split("```").next().unwrap());
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|it| it == "db")).collect();
    let mut count = 0;
    for query in queries {
        let rows = files
            .iter()
            .map(|file| output_of(Command::new("sqlite3").arg("-readonly").arg(file).arg(query)));
        assert!(!rows.collect::<String>().is_empty(), "{query}");
        count += 1;
    }
    assert!(count >= 4);
}

#[test]
fn the_manual_s_queries_find_rows_in_a_released_file_and_in_one_that_is_being_written() {
    assert_queries_find_rows(&with_format_1().path("history"));
    let sandbox = Sandbox::new();
    let _daemon = Daemon::with(&sandbox, CONFIG, &[]);
    failing_request(&sandbox);
    await_kept(&sandbox, "git");
    eventually(|| {
        crate::try_report(&sandbox)?["requests"].get(0).map(drop).ok_or("no request".into())
    });
    assert_queries_find_rows(&sandbox.path("history"));
}

#[test]
fn what_sqlite_says_of_a_bad_file_stays_text() {
    let sandbox = with_format_1();
    let file = sandbox.path("history/000001_20261229T232958Z_20261229T233034Z.db");
    let damage = "PRAGMA writable_schema = 1;
        UPDATE sqlite_master SET name = char(27) || '[2J', sql = 'create x' WHERE name = 'usage'";
    output_of(Command::new("sqlite3").arg(file).arg(damage));
    let error = crate::error_of(&mut read(&sandbox, "top --at=2026-12-29T23:30:10Z"), 1);
    assert!(error.contains("[2J") && !error.contains('\x1b'), "{error}");
}
