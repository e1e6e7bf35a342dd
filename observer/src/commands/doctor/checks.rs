//! The checks of `observer doctor`. Whatever is not well comes with its cure.

use crate::{
    config::Config,
    http::Gate,
    model::Invalid,
    naming,
    profile::{Clocks, Reads},
    source::{
        Paths,
        capabilities::{self, DETAILS, FILES, PROBES, PROFILES},
        cgroups::parse_pressure,
        delays::DelayAccounting,
        probe::{self, Probes, btf, preflight},
        read_text,
    },
};
use anyhow::Result;
use observer_common::FIELD_PATHS;
use rustix::thread::CapabilitySet;
use std::{fs, io::ErrorKind, path::Path, sync::PoisonError};

/// Where the DaemonSet mounts the host's trees.
const POD_FLAGS: &str = "--path.rootfs=/host --path.cgroupfs=/host/sys/fs/cgroup";
const NAME_STORES: [(&str, &str); 4] = [
    ("Kubernetes", "var/log/pods"),
    ("Docker", "var/lib/docker/containers"),
    ("Podman", "var/lib/containers/storage"),
    ("containerd", "run/containerd/io.containerd.runtime.v2.task"),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Ok,
    Skipped,
    /// The observer runs, but with less to show.
    Warning,
    Failed,
    /// It failed for a bad flag or file.
    Invalid,
}

pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    pub detail: String,
}

type Finding = Result<(Verdict, String)>;

fn ok(detail: impl Into<String>) -> Finding {
    Ok((Verdict::Ok, detail.into()))
}

fn warn(detail: impl Into<String>) -> Finding {
    Ok((Verdict::Warning, detail.into()))
}

fn check(name: &'static str, finding: Finding) -> Check {
    let (verdict, detail) = finding.unwrap_or_else(|error| {
        (
            if error.is::<Invalid>() { Verdict::Invalid } else { Verdict::Failed },
            format!("{error:#}"),
        )
    });
    Check { name, verdict, detail }
}

pub fn host(options: &probe::Options) -> Vec<Check> {
    let paths = &options.paths;
    let layout = preflight::btf().and_then(|btf| btf::offsets(&btf, FIELD_PATHS));
    let waiting_time = match &layout {
        Ok(layout) => waiting_time(&DelayAccounting::new(&paths.procfs, layout)),
        Err(_) => Ok((Verdict::Skipped, "mend BTF first".into())),
    };
    let btf_is_whole = format!("{} describes all that the probes read", preflight::BTF_PATH);
    let mut checks = vec![
        check("kernel", ok(kernel())),
        check("BTF", layout.and_then(|_| ok(btf_is_whole))),
        check("capabilities", privilege()),
        check("lockdown", lockdown()),
        check("pid namespace", preflight::pid_namespace().and_then(|()| ok("the host's"))),
    ];
    let may_load = checks.iter().all(|check| check.verdict < Verdict::Failed);
    let (loaded, probes) = match may_load.then(|| Probes::rehearse(options)) {
        None => (None, Ok((Verdict::Skipped, "mend the failures above first".into()))),
        Some(Err(error)) => (None, Err(error)),
        Some(Ok(loaded)) => (Some(loaded), ok("loaded, attached and removed again")),
    };
    checks.extend([
        check("probes", probes),
        check("procfs", procfs(paths)),
        check("cgroups", cgroups(options)),
        check("PSI", psi(paths)),
        check("waiting time", waiting_time),
        check("container names", container_names(paths)),
        check("profiles", profiles(paths, loaded)),
    ]);
    checks
}

/// Its version decides nothing, since vendors bring features back to old kernels.
fn kernel() -> String {
    let uname = rustix::system::uname();
    format!("Linux {} on {}", uname.release().to_string_lossy(), uname.machine().to_string_lossy())
}

fn could_not_check(why: impl std::fmt::Display) -> Finding {
    Ok((Verdict::Skipped, format!("could not check: {why}")))
}

fn lockdown() -> Finding {
    if preflight::lockdown()? {
        return ok("does not forbid probes");
    }
    could_not_check(format_args!("{} cannot be read", preflight::LOCKDOWN_PATH))
}

fn held() -> Result<CapabilitySet> {
    Ok(rustix::thread::capabilities(None)?.effective)
}

fn privilege() -> Finding {
    preflight::privilege()?;
    ok(capabilities::names(if held()?.contains(PROBES) {
        PROBES
    } else {
        CapabilitySet::SYS_ADMIN
    }))
}

fn procfs(paths: &Paths) -> Finding {
    if let Err(error) = preflight::procfs(paths) {
        return warn(format!(
            "{error}. Until then, processes older than observer are named roughly"
        ));
    }
    if capabilities::pids_are_hidden(&paths.procfs) && !held()?.contains(CapabilitySet::SYS_PTRACE)
    {
        return warn("hidepid hides the command lines of older processes: grant CAP_SYS_PTRACE");
    }
    ok(paths.procfs.display().to_string())
}

fn cgroups(options: &probe::Options) -> Finding {
    let paths = &options.paths;
    options.cgroups.iter().try_for_each(|cgroup| probe::scope::key(paths, cgroup).map(drop))?;
    let tree = match paths.unified() {
        Ok(tree) => tree,
        Err(error) => {
            return warn(format!("{error}. Service pressure, --cgroup and `run` need it"));
        }
    };
    // Every cgroup but the real root has this file.
    if tree.join("cgroup.type").exists() {
        return warn(format!(
            "{} is a container's part of the tree, so services will have no pressure: mount the \
             host's, and give --path.cgroupfs (in the DaemonSet's pod: {POD_FLAGS})",
            tree.display()
        ));
    }
    let layout = if tree == paths.cgroupfs { "v2" } else { "hybrid, with v2" };
    ok(format!("{layout} at {}", tree.display()))
}

fn psi(paths: &Paths) -> Finding {
    let file = paths.procfs.join("pressure/cpu");
    let is_readable = |file: &Path| {
        read_text(file, 1024).is_ok_and(|text| parse_pressure(&text).waiting_us.is_some())
    };
    if !is_readable(&file) {
        return warn(format!(
            "{} cannot be read, so there will be no pressure metrics: boot with psi=1 a kernel \
             that has CONFIG_PSI, and keep ProcSubset=pid out of the unit",
            file.display()
        ));
    }
    match paths.unified() {
        Ok(tree) if is_readable(&tree.join("cpu.pressure")) => ok("for the host and for cgroups"),
        Ok(_) => warn("for the host only: boot without cgroup_disable=pressure"),
        Err(_) => warn("for the host only: services' pressure needs cgroup v2, as above"),
    }
}

fn waiting_time(delays: &DelayAccounting) -> Finding {
    let cure = "boot a kernel that has CONFIG_TASK_DELAY_ACCT";
    if !delays.built_in.cpu {
        warn(format!("this kernel counts none: {cure}"))
    } else if !delays.built_in.io {
        warn(format!("only for a CPU, and without that of threads that end early: {cure}"))
    } else if !delays.last_seen().io {
        warn(
            "for a CPU, but not for block I/O: run `sysctl kernel.task_delayacct=1`, which holds \
             for processes that start afterwards, or boot with `delayacct`",
        )
    } else {
        ok("for a CPU and for block I/O")
    }
}

fn container_names(paths: &Paths) -> Finding {
    let mut found = Vec::new();
    for (runtime, folder) in NAME_STORES {
        let folder = paths.rootfs.join(folder);
        match fs::read_dir(&folder) {
            Ok(_) => found.push(runtime),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return warn(format!(
                    "{} cannot be read, so {runtime} containers will not be named: grant {}",
                    folder.display(),
                    capabilities::names(FILES)
                ));
            }
            Err(_) => {}
        }
    }
    let rootfs = paths.rootfs.display();
    if !found.is_empty() {
        ok(format!("from the files of {}", found.join(" and ")))
    } else if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
        warn(format!(
            "the kubelet's folders are not under {rootfs}, so pods will not be named: mount the \
             host's /var/log, and give --path.rootfs (in the DaemonSet's pod: {POD_FLAGS})"
        ))
    } else if paths.rootfs.is_dir() {
        ok(format!("no runtime keeps its files in the usual place under {rootfs}"))
    } else {
        warn(format!("{rootfs} is not a folder: check --path.rootfs"))
    }
}

fn profiles(paths: &Paths, probes: Option<Probes>) -> Finding {
    let Some(probes) = probes else { return could_not_check("the probes did not load") };
    let sampler = || Clocks::open(&mut probes.ebpf.lock().unwrap_or_else(PoisonError::into_inner));
    let held = held()?;
    let is_admin = held.contains(CapabilitySet::SYS_ADMIN);
    let mut lacking = (PROFILES | FILES) - held;
    if is_admin {
        lacking -= CapabilitySet::CHECKPOINT_RESTORE;
    }
    let restriction = read_text(&paths.procfs.join("sys/kernel/kptr_restrict"), 16);
    if capabilities::perf_is_paranoid(&paths.procfs) && !is_admin {
        warn(
            "none can be taken: set the sysctl kernel.perf_event_paranoid to 2, or grant CAP_SYS_ADMIN",
        )
    } else if let Err(error) = sampler() {
        warn(format!("none can be taken: {error:#}"))
    } else if !lacking.is_empty() {
        warn(format!("frames will lack names: grant {}", capabilities::names(lacking)))
    } else if restriction.is_ok_and(|level| level.trim() == "2") {
        warn("kernel frames will lack names: set the sysctl kernel.kptr_restrict to 1")
    } else {
        ok("the sampler loads, and capabilities and sysctls allow names")
    }
}

pub fn stack_copies(reads: Reads) -> Check {
    let finding = reads.caveat().map_or_else(|| ok("profiles copy one at every tick"), warn);
    check("user stacks", finding)
}

pub fn config(path: Option<&Path>, loaded: Result<Config, Invalid>) -> Check {
    let judge = |config: Config| {
        let Some(path) = path else { return ok("none was given, so the defaults apply") };
        let log = config.requests.as_ref().map(|requests| &requests.output);
        let folder = log.and_then(|log| log.parent()).filter(|folder| *folder != Path::new(""));
        if let Some(folder) = folder.filter(|folder| !folder.is_dir()) {
            let folder = folder.display();
            anyhow::bail!("the request log needs the folder {folder}: make it, or change `output`");
        }
        let mistakes = naming::mistakes_in(&config);
        let mistakes: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
        if !mistakes.is_empty() {
            return warn(mistakes.join("\n"));
        }
        let lacking = DETAILS - held()?;
        if config.details.is_some() && !lacking.is_empty() {
            let lacking = capabilities::names(lacking);
            return warn(format!("[details] cannot read other users' processes: grant {lacking}"));
        }
        let folder = &config.profile.directory;
        if !can_fill(folder) {
            return warn(format!(
                "SIGUSR2 cannot leave profiles in {}: change `directory` under [profile]",
                folder.display()
            ));
        }
        ok(path.display().to_string())
    };
    check("config", loaded.map_err(Into::into).and_then(judge))
}

pub fn history(folder: &Path) -> Check {
    let finding = match can_fill(folder) {
        true => ok(format!("can be recorded in {}", folder.display())),
        false => warn(format!(
            "{} cannot be written: give serve another --history.directory, or --no-history",
            folder.display()
        )),
    };
    check("history", finding)
}

/// Whether files can be made in `folder`, once that has been made itself.
fn can_fill(folder: &Path) -> bool {
    let nearest = folder.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    nearest.is_dir() && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok()
}

pub fn web_config(path: &Path) -> Check {
    let judge = || match Gate::open(Some(path))?.policy().protections()[..] {
        [] => {
            warn("it protects nothing: add tls_server_config and basic_auth_users, and fill them")
        }
        ["TLS"] => warn("TLS, but for anyone: add basic_auth_users or client_auth_type"),
        ["basic auth"] => warn("basic auth, with passwords in the clear: add tls_server_config"),
        ref protections => ok(protections.join(", ")),
    };
    check("web config", judge())
}
