//! `observer explain`: the labels that something gets, and the rule that gives them.

mod doubts;
mod running;

use super::flags::Host;
use crate::{
    model::{
        CommandLine, Name,
        command_line::{shortened, shortened_cwd},
    },
    naming::{Cgroup, Facts, Lineage, Rules},
    source::containers::{self, RuntimeFiles},
    text,
};
use anyhow::{Context, Result};
use clap::{
    ArgGroup,
    builder::{OsStringValueParser, TypedValueParser},
};
use observer_common::ENV_VARIABLE_MAX;
use std::{ffi::OsString, io::Write, os::unix::ffi::OsStrExt, sync::Arc};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("subject").args(["pid", "cgroup_path", "argv"]).required(true).multiple(true)))]
pub struct Args {
    /// A running process, with its ancestors
    #[arg(long, value_name = "N", conflicts_with_all = ["cgroup_path", "argv", "cwd", "env", "title"])]
    pid: Option<u32>,
    /// A cgroup, as in /proc/PID/cgroup; it need not exist
    #[arg(long, value_name = "PATH")]
    cgroup_path: Option<String>,
    /// The working directory that ARGV starts in
    #[arg(long, value_name = "PATH", requires = "argv")]
    cwd: Option<OsString>,
    /// A variable that ARGV starts with; may be repeated
    #[arg(long, value_name = "NAME=VALUE", requires = "argv", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<OsString>,
    /// The title that ARGV gives itself, as `ps` shows it
    #[arg(long, value_name = "TEXT", requires = "argv")]
    title: Option<OsString>,
    /// A command line; nothing is run
    #[arg(last = true, value_name = "ARGV")]
    argv: Vec<OsString>,
    #[command(flatten)]
    host: Host,
}

fn variable(text: OsString) -> Result<OsString, &'static str> {
    text.as_bytes().contains(&b'=').then_some(text).ok_or("write NAME=VALUE")
}

/// Each is cut where the probes cut it.
fn kept_of<'a>(variables: impl Iterator<Item = &'a [u8]>) -> Box<[u8]> {
    variables.flat_map(|it| it.iter().take(ENV_VARIABLE_MAX - 1).chain(&[0])).copied().collect()
}

struct Subject {
    facts: Facts,
    title: Name,
    cgroup: Cgroup,
    uid: u32,
}

impl Args {
    fn subject(&self) -> Subject {
        let args = self.argv.iter().flat_map(|arg| arg.as_bytes().iter().copied().chain([0]));
        let line = CommandLine {
            args: shortened(&Vec::from_iter(args)),
            env: kept_of(self.env.iter().map(|it| it.as_bytes())),
            cwd: shortened_cwd(self.cwd.as_deref().unwrap_or_default().as_bytes()),
            may_be_title: true,
            ..CommandLine::default()
        };
        let path = self.cgroup_path.as_deref().unwrap_or("/");
        Subject {
            title: text::title(self.title.as_ref().map_or(&line.args, |title| title.as_bytes())),
            facts: line.into(),
            cgroup: Cgroup::parse(path.strip_prefix("0::").unwrap_or(path)),
            uid: rustix::process::geteuid().as_raw(),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (rules, paths) = (Rules::new(Arc::new(args.host.load_config()?)), args.host.paths());
    let chain = match args.pid {
        Some(pid) => running::ancestry(&paths.procfs, pid, &rules.config)?,
        None => vec![args.subject()],
    };
    let doubts = doubts::of(&chain, args.pid.is_some(), &rules);

    let files = RuntimeFiles::new(&paths.rootfs);
    let mut last: Option<(Lineage, Subject)> = None;
    for mut subject in chain.into_iter().rev() {
        if let Some(query) = subject.cgroup.query() {
            let lookup = containers::look_up(&files, &query, subject.cgroup.rootless_user());
            subject.cgroup.names = lookup.into_names();
        }
        let previous = last.as_ref().map(|(lineage, _)| lineage);
        last =
            Some((rules.derive(previous, &subject.facts, &subject.cgroup, subject.uid), subject));
    }
    let (lineage, Subject { facts, title, cgroup, uid }) =
        last.context("there is nothing to explain")?;
    let (identity, reason) = rules.identify(&lineage, &facts, &cgroup, uid);
    let identity = rules.with_title(&identity, &title);

    let (labels, has_command) = (&identity.labels, args.pid.is_some() || !args.argv.is_empty());
    let is_nameless =
        !has_command && labels.service.service_name == labels.cmd && cgroup.path.len() <= 1;
    let answer = serde_json::json!({
        "service_name": if is_nameless { "" } else { &labels.service.service_name },
        "cmd": if has_command { &labels.cmd } else { "" },
        "subcmd": labels.subcmd,
        "k8s_namespace": labels.service.k8s_namespace,
        "k8s_container": labels.service.k8s_container,
        "container_id": cgroup.container.as_ref().map_or("", |container| &container.id),
        "pod_uid": cgroup.pod.as_ref().map_or("", |pod| &pod.uid),
        "labels": labels.extra,
        "fields": identity.fields,
        "reason": reason,
        "doubts": doubts,
    });
    Ok(writeln!(std::io::stdout(), "{}", text::json(&answer))?)
}
