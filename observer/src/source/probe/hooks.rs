//! Loads and attaches the programs that accounting needs.
//!
//! Those that run for every process come in two forms. The typed one is much cheaper, but asks more
//! of the verifier, so a kernel that refuses it gets the untyped one.

use super::{load::log_refusal, syscall::TaskIterator};
use anyhow::{Context, Result, bail};
use aya::{Btf, Ebpf, programs::Program};
use std::os::fd::AsFd;

/// Each tracepoint, with its program. A name that ends in `_` has two forms. Free comes first: a
/// process that gets an entry must also lose it.
const TRACEPOINTS: [(&str, &str); 7] = [
    ("sched_process_free", "free_"),
    ("sched_process_exit", "exit_"),
    ("cgroup_attach_task", "cgroup_attach_task"),
    ("sched_process_exec", "exec_"),
    ("sched_process_fork", "fork_"),
    ("signal_deliver", "signal_"),
    ("cgroup_mkdir", "cgroup_mkdir"),
];

/// Tracepoints whose programs are loaded, with the names of those.
pub struct Hooks(Vec<(&'static str, String)>);

impl Hooks {
    pub fn load(ebpf: &mut Ebpf, may_be_typed: bool) -> Result<(Self, TaskIterator)> {
        let btf = Btf::from_sys_fs()?;
        let mut load_best = |target, name: &str| {
            if !name.ends_with('_') {
                return load(ebpf, name.to_owned(), target, &btf);
            } else if may_be_typed {
                match load(ebpf, format!("{name}typed"), target, &btf) {
                    Err(error) => log_refusal(&error),
                    loaded => return loaded,
                }
            }
            let loaded = load(ebpf, format!("{name}untyped"), target, &btf)?;
            tracing::info!("the probe on {target} is the slower, untyped one");
            Ok(loaded)
        };
        let sweep = load_best("task", "sweep_")?;
        let hooks = TRACEPOINTS.iter().map(|&(at, name)| Ok((at, load_best(at, name)?)));
        let hooks = Self(hooks.collect::<Result<_>>()?);
        let sweeper = TaskIterator::attach(program(ebpf, &sweep)?.fd()?.as_fd());
        Ok((hooks, sweeper.context("attaching the sweep")?))
    }

    pub fn attach(self, ebpf: &mut Ebpf) -> Result<()> {
        self.0.into_iter().try_for_each(|(tracepoint, name)| attach(ebpf, &name, tracepoint))
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    ebpf.program_mut(name).with_context(|| format!("no program {name}"))
}

/// Returns `name`.
pub fn load(ebpf: &mut Ebpf, name: String, target: &str, btf: &Btf) -> Result<String> {
    let loaded = match program(ebpf, &name)? {
        Program::BtfTracePoint(program) => program.load(target, btf),
        Program::FEntry(program) => program.load(target, btf),
        Program::Iter(program) => program.load(target, btf),
        Program::RawTracePoint(program) => program.load(),
        _ => bail!("{name} is no hook"),
    };
    loaded.with_context(|| format!("loading {name}"))?;
    Ok(name)
}

pub fn attach(ebpf: &mut Ebpf, name: &str, target: &str) -> Result<()> {
    let attached = match program(ebpf, name)? {
        Program::BtfTracePoint(program) => program.attach().map(drop),
        Program::FEntry(program) => program.attach().map(drop),
        Program::RawTracePoint(program) => program.attach(target).map(drop),
        _ => bail!("{name} is no hook"),
    };
    attached.with_context(|| format!("attaching to {target}"))
}
