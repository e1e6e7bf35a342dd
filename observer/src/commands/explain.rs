//! `observer explain`: the labels that something gets, and the rule that gives them.

use super::flags::Host;
use crate::{
    model::CommandLine,
    naming::{Cgroup, Facts, Lineage, Rules},
    source::{
        containers::{self, RuntimeFiles},
        procfs, read_text, read_up_to,
    },
    text,
};
use anyhow::{Context, Result};
use clap::ArgGroup;
use std::{ffi::OsString, io::Write, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

const MAX_ANCESTORS: usize = 128;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("subject").args(["pid", "cgroup_path", "argv"]).required(true).multiple(true)))]
pub struct Args {
    /// A running process, with its ancestors
    #[arg(long, value_name = "N", conflicts_with_all = ["cgroup_path", "argv"])]
    pid: Option<u32>,
    /// A cgroup, as in /proc/PID/cgroup; it need not exist
    #[arg(long, value_name = "PATH")]
    cgroup_path: Option<String>,
    /// A command line; nothing is run
    #[arg(last = true, value_name = "ARGV")]
    argv: Vec<OsString>,
    #[command(flatten)]
    host: Host,
}

struct Subject {
    facts: Facts,
    cgroup: Cgroup,
    uid: u32,
}

pub fn run(args: &Args) -> Result<()> {
    let (rules, paths) = (Rules::new(Arc::new(args.host.load_config()?)), args.host.paths());
    let chain = match args.pid {
        Some(pid) => ancestry(&paths.procfs, pid, &rules.config.env_names())?,
        None => {
            let bytes = args.argv.iter().flat_map(|arg| arg.as_bytes().iter().copied().chain([0]));
            let path = args.cgroup_path.as_deref().unwrap_or("/");
            vec![Subject {
                facts: CommandLine { args: bytes.collect(), may_be_title: true, ..<_>::default() }
                    .into(),
                cgroup: Cgroup::parse(path.strip_prefix("0::").unwrap_or(path)),
                uid: rustix::process::geteuid().as_raw(),
            }]
        }
    };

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
    let (lineage, Subject { facts, cgroup, uid }) = last.context("there is nothing to explain")?;
    let (identity, reason) = rules.identify(&lineage, &facts, &cgroup, uid);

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
    });
    Ok(writeln!(std::io::stdout(), "{}", text::json(&answer))?)
}

/// The process `pid`, then as many of its ancestors as can be read.
fn ancestry(procfs: &Path, pid: u32, env_names: &[&str]) -> Result<Vec<Subject>> {
    let read = |pid: u32| {
        let folder = procfs.join(pid.to_string());
        let stat = procfs::stat(&folder)?;
        let cgroups = read_text(&folder.join("cgroup"), 1 << 16)?;
        let parsed = procfs::parse_cgroups(&cgroups).map(Cgroup::parse);
        let cgroup = parsed[Cgroup::choose(parsed.each_ref().map(Some)).unwrap_or(0)].clone();
        let line = procfs::command_line(&folder, pid, &stat)?;
        let facts = CommandLine { env: allowed_env(&folder, env_names), ..line }.into();
        let uid = procfs::effective_uid(&folder).unwrap_or(u32::MAX);
        std::io::Result::Ok((Subject { facts, cgroup, uid }, stat.ppid))
    };
    let (subject, mut parent) = read(pid).with_context(|| {
        format!("cannot read process {pid} in {}; check --pid", procfs.display())
    })?;
    let mut chain = vec![subject];
    // Nothing is inherited from pid 1.
    while parent > 1
        && chain.len() < MAX_ANCESTORS
        && let Ok((subject, next)) = read(parent)
    {
        chain.push(subject);
        parent = next;
    }
    Ok(chain)
}

fn allowed_env(folder: &Path, names: &[&str]) -> Box<[u8]> {
    if names.is_empty() {
        return Box::default();
    }
    let all = read_up_to(&folder.join("environ"), 8 << 20).unwrap_or_default();
    let allowed = |variable: &&[u8]| {
        names.iter().any(|name| {
            variable.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
        })
    };
    all.split_inclusive(|byte| *byte == 0).filter(allowed).flatten().copied().collect()
}
