//! Tells the probes what they may read of a process besides its command line.

use super::load::{Probes, tracepoint};
use anyhow::{Context, Result};
use aya::{Btf, Ebpf, maps::lpm_trie, programs::FEntry};
use observer_common::{ABSENT, ENV_NAME_MAX, Field};
use std::sync::PoisonError;

#[derive(Default)]
pub struct Allowed<'a> {
    pub env_names: Vec<&'a str>,
    pub cwd: bool,
    /// Only of the contexts that are then given to [`Probes::watch_titles`].
    pub titles: bool,
}

impl Probes {
    /// Replaces what was allowed before.
    pub fn allow(&mut self, allowed: &Allowed) -> Result<()> {
        self.allow_env(&allowed.env_names)?;
        self.reads_cwd.set(0, u32::from(allowed.cwd), 0)?;
        for context in Vec::from_iter(self.titled.keys().flatten()) {
            let _ = self.titled.remove(&context);
        }
        if allowed.titles && !std::mem::replace(&mut self.has_title_probe, true) {
            // Linux 6.16 moved the tracepoint to where a process has its memory, and gave it this.
            let exits_early = self.layout[Field::ExitGroupDead as usize] != ABSENT;
            let ebpf = &mut self.ebpf.lock().unwrap_or_else(PoisonError::into_inner);
            let attach = if exits_early { attach_to_tracepoint } else { attach_to_function };
            if let Err(error) = attach(ebpf) {
                tracing::warn!(
                    "titles cannot be read at exit, so processes that live under a second have no \
                     value from them. That needs Linux 6.16, or a kernel with ftrace: {}",
                    error.root_cause()
                );
            }
        }
        Ok(())
    }

    fn allow_env(&mut self, names: &[&str]) -> Result<()> {
        let key = |name: &&str| {
            let (prefix, mut bytes) = (format!("{name}="), [0; ENV_NAME_MAX]);
            bytes[..prefix.len()].copy_from_slice(prefix.as_bytes());
            lpm_trie::Key::new(prefix.len() as u32 * 8, bytes)
        };
        let keys: Vec<_> = names.iter().map(key).collect();
        for old in self.env_names.keys().collect::<Result<Vec<_>, _>>()? {
            if !keys.iter().any(|key| key.data() == old.data()) {
                self.env_names.remove(&old)?;
            }
        }
        keys.iter().try_for_each(|key| self.env_names.insert(key, 1, 0))?;
        Ok(self.env_count.set(0, keys.len() as u32, 0)?)
    }

    pub fn watch_titles(&mut self, context: u64) {
        let _ = self.titled.insert(context, 1, 0);
    }
}

fn attach_to_tracepoint(ebpf: &mut Ebpf) -> Result<()> {
    let program = tracepoint(ebpf, "title_at_exit")?;
    program.load()?;
    Ok(program.attach("sched_process_exit").map(drop)?)
}

fn attach_to_function(ebpf: &mut Ebpf) -> Result<()> {
    let program = ebpf.program_mut("title_before_exit").context("no probe for titles")?;
    let program: &mut FEntry = program.try_into()?;
    program.load("exit_mm_release", &Btf::from_sys_fs()?)?;
    Ok(program.attach().map(drop)?)
}
