//! What a Prometheus makes of the endpoint.

use crate::server::Prometheus;
use observer_tests::{peers::*, *};
use serde_json::json;

#[test]
fn increase_sees_a_command_that_ran_once() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    // A pair of servers at one address, which only their timeouts tell apart.
    let jobs = [("a", "2s"), ("b", "1900ms")]
        .map(|(name, timeout)| json!({"job_name": name, "scrape_timeout": timeout}));
    let prometheus = Prometheus::scraping(&sandbox, &[&daemon], &jobs);
    let truth = Running::run(&mut sandbox.unit("a.service").workload("once", "burn 0.3"));
    // Someone who looks first must not use up the 0 that a scraper is to see.
    daemon.settled(&[("cmd", "once")], 1);

    for job in ["a", "b"] {
        let series = |name| format!("observer_command_{name}_total{{job='{job}', cmd='once'}}");
        let (cpu, exits) = (series("cpu_seconds"), series("exits"));
        // increase() extrapolates by up to one interval, which a longer history makes small.
        prometheus.await_data(&format!("count_over_time({exits}[5m]) >= 6"));
        let value = |query: String| prometheus.await_data(&query)[0];
        let rise = value(format!("sum({cpu} - min_over_time({cpu}[5m]))"));
        assert_close("rise in CPU", rise, truth.cpu(), 0.01, 0.0);
        assert_close(
            "increase in CPU",
            value(format!("sum(increase({cpu}[5m]))")),
            rise,
            0.45,
            0.0,
        );
        assert_close(
            "increase in exits",
            value(format!("sum(increase({exits}[5m]))")),
            1.0,
            0.45,
            0.0,
        );
    }
}

#[test]
fn it_scrapes_with_tls_a_client_certificate_and_a_password() {
    let sandbox = with_certificates();
    let daemon = serve(&sandbox, &format!("{TLS}{CLIENTS}{USERS}"));
    let (username, password) = ALICE.split_once(':').unwrap();
    let job = json!({
        "job_name": "observer",
        "scheme": "https",
        "tls_config": {"ca_file": "ca.crt", "cert_file": "client.crt", "key_file": "client.key"},
        "basic_auth": {"username": username, "password": password},
    });
    let prometheus = Prometheus::scraping(&sandbox, &[&daemon], &[job]);
    assert_eq!(prometheus.await_data("observer_collector_up{collector='web_config'}"), [1.0]);
}
