//! A running Prometheus.

use observer_tests::*;
use serde_json::{Value, json};
use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command},
};

/// Copies the rules into the sandbox.
pub fn rule_files(sandbox: &Sandbox) -> [PathBuf; 2] {
    [
        ("recording.rules.yml", include_str!("../../../deploy/prometheus/recording.rules.yml")),
        ("alerts.rules.yml", include_str!("../../../deploy/prometheus/alerts.rules.yml")),
    ]
    .map(|(name, rules)| sandbox.write(name, rules))
}

pub struct Prometheus {
    child: Child,
    address: String,
}

impl Prometheus {
    /// Returns once each of `jobs` has scraped `daemons`. A job holds its own keys of the config.
    pub fn scraping(sandbox: &Sandbox, daemons: &[&Daemon], jobs: &[Value]) -> Self {
        let mut jobs = jobs.to_vec();
        let targets: Vec<_> = daemons.iter().map(|daemon| &daemon.address).collect();
        jobs.iter_mut().for_each(|job| job["static_configs"] = json!([{"targets": targets}]));
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": rule_files(sandbox),
            "scrape_configs": jobs,
        });
        sandbox.write("prometheus.yml", config.to_string());
        let log = sandbox.path("prometheus.log");
        let child = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .args(["--web.listen-address=127.0.0.1:0", "--log.format=json"])
            .current_dir(sandbox.path(""))
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let mut server = Self { child, address: String::new() };
        server.address = eventually(|| {
            let log = fs::read_to_string(&log).unwrap();
            assert!(server.child.try_wait().unwrap().is_none(), "Prometheus ended:\n{log}");
            let line = json_lines(&log).into_iter().find(|line| line["msg"] == "Listening on");
            let line = line.filter(|_| log.contains("Server is ready")).ok_or(log)?;
            Ok(line["address"].as_str().unwrap().to_owned())
        });
        server.await_data(&format!("count(up == 1) == {}", jobs.len() * targets.len()));
        server
    }

    /// The `data` of an answer that must be a success.
    #[track_caller]
    pub fn api(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let encode =
            |text: &str| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
        let pairs =
            parameters.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        let path = format!("/api/v1/{path}?{}", pairs.collect::<Vec<_>>().join("&"));
        let mut answer: Value =
            serde_json::from_slice(&daemon::get(&self.address, &path, &[]).body).unwrap();
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer}");
        answer["data"].take()
    }

    /// The values of `query`, once it has one that is finite.
    #[track_caller]
    pub fn await_data(&self, query: &str) -> Vec<f64> {
        eventually(|| {
            let data = self.api("query", &[("query", query)]);
            let values = data["result"].as_array().unwrap().iter();
            let values = values.map(|sample| sample["value"][1].as_str().unwrap().parse().unwrap());
            let finite: Vec<f64> = values.filter(|value: &f64| value.is_finite()).collect();
            if finite.is_empty() { Err(format!("no data for {query}")) } else { Ok(finite) }
        })
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
