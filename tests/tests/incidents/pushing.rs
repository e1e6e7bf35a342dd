//! `[profile.push]`.

use crate::{
    alone,
    pyroscope::{Mood, Pushed, Pyroscope},
};
use observer_tests::{peers::with_certificates, *};
use rustix::process::Signal;

/// `more` goes in `[profile.push]`.
fn start(sandbox: &Sandbox, store: &Pyroscope, more: &str, args: &[&str]) -> Daemon {
    let config = format!(
        "[profile]\ncontinuous = true\nfrequency = 199\n[profile.push]\nurl = '{}/'\n{more}",
        store.url
    );
    let daemon =
        Daemon::spawn(sandbox, Daemon::command(sandbox, &config, args).env("NO_PROXY", "*"));
    daemon.scrape_until(|it| {
        it.try_sum("collector_up", &[("collector", "continuous_profile")]) == Some(1.0)
    });
    daemon
}

fn burn(sandbox: &Sandbox, service: &str) -> f64 {
    Running::run(&mut sandbox.unit(service).workload("git-gc", "burn 1")).cpu()
}

fn cpu_of(pushed: &[Pushed], service: &str) -> f64 {
    let own = pushed.iter().filter(|it| it.labels["service_name"] == service);
    own.flat_map(|it| &it.stacks).map(|(_, seconds)| seconds).sum()
}

#[test]
fn each_service_is_a_series_over_tls_with_a_password_and_a_tenant_up_to_the_last_moment() {
    let (_alone, sandbox) = (alone(), with_certificates());
    let store = Pyroscope::start(Some(&sandbox));
    let (password, authority) =
        (sandbox.write("password", "open sesame\r\n"), sandbox.path("ca.crt"));
    let more = format!(
        "user = 'Aladdin'\npassword_file = {password:?}\ntenant = 'team-a'\nca_file = {authority:?}"
    );
    let mut daemon = start(&sandbox, &store, &more, &["--no-history"]);
    let first = burn(&sandbox, "a.service");
    daemon
        .scrape_until(|it| it.try_sum("profile_pushes_total", &[]) >= Some(1.0))
        .assert_promtool_accepts();
    let second = burn(&sandbox, "b.service");
    assert!(daemon.stop(Signal::TERM).success() && !daemon.log().contains("sesame"));

    let state = store.state.lock().unwrap();
    assert_eq!(state.faults, [""; 0]);
    assert_close("a.service", cpu_of(&state.pushed, "a.service"), first, 0.05, 0.0);
    assert_close("b.service", cpu_of(&state.pushed, "b.service"), second, 0.05, 0.0);
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for Pushed { headers, labels, stacks } in &state.pushed {
        // RFC 7617's example.
        assert_eq!(headers["authorization"], "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
        assert_eq!(
            [&headers["x-scope-orgid"], &labels["__name__"], &labels["host"]],
            ["team-a", "process_cpu", host.trim()]
        );
        assert!(stacks.iter().any(|(names, _)| names[0] == "git gc"), "{stacks:?}");
    }
}

#[test]
fn a_store_that_hangs_or_fails_costs_nothing_and_one_that_refuses_is_counted() {
    let (_alone, sandbox) = (alone(), Sandbox::new());
    let store = Pyroscope::start(None);
    let after_a_request = |mood| {
        let before = {
            let mut state = store.state.lock().unwrap();
            state.mood = mood;
            state.requests
        };
        eventually(|| {
            if store.state.lock().unwrap().requests > before {
                Ok(())
            } else {
                Err("no request".into())
            }
        });
    };
    store.state.lock().unwrap().mood = Mood::Hung;
    let more = format!("user = 'a'\npassword_file = {:?}", sandbox.write("password", "secret"));
    let daemon = start(&sandbox, &store, &more, &[]);
    let cpu = burn(&sandbox, "a.service");
    after_a_request(Mood::Hung);
    let mut report = observer();
    report.args(["report", "--connect", &daemon.address]);
    assert_eq!(daemon.settled(&[], 1).value("collector_up", &[("collector", "history")]), 1.0);
    after_a_request(Mood::Refusing(503));
    assert!(output_of(&mut report).contains("git gc"));
    assert_eq!(daemon.scrape().value("collector_up", &[("collector", "profile_push")]), 0.0);
    after_a_request(Mood::Working);
    eventually(|| {
        close("CPU", cpu_of(&store.state.lock().unwrap().pushed, "a.service"), cpu, 0.05, 0.0)
    });
    assert_eq!(daemon.log_with("being pushed again").matches("cannot push").count(), 1);
    assert_eq!(daemon.scrape().lost("profile_push_dropped"), 0.0);

    store.state.lock().unwrap().mood = Mood::Refusing(400);
    burn(&sandbox, "b.service");
    daemon.scrape_until(|metrics| metrics.lost("profile_push_dropped") >= 1.0);
    daemon.log_with("400 Bad Request: Basic ***. They are dropped");
}

#[test]
fn nothing_goes_to_a_store_whose_certificate_is_not_trusted() {
    let (_alone, sandbox) = (alone(), with_certificates());
    let store = Pyroscope::start(Some(&sandbox));
    let mut daemon =
        start(&sandbox, &store, &format!("ca_file = {:?}", sandbox.path("clients.crt")), &[]);
    burn(&sandbox, "a.service");
    assert!(daemon.stop(Signal::TERM).success());
    assert!(daemon.log().contains("UnknownIssuer"), "{}", daemon.log());
    assert_eq!(store.state.lock().unwrap().requests, 0);
}
