//! Tells the probes what they may read of a process besides its command line.

use super::{hooks, load::Probes};
use anyhow::Result;
use aya::{Btf, maps::lpm_trie};
use observer_common::{ABSENT, ENV_NAME_MAX, Field, Order, wanted};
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
        let environment = if allowed.env_names.is_empty() { 0 } else { wanted::ENVIRONMENT };
        let cwd = if allowed.cwd { wanted::CWD } else { 0 };
        self.orders.set(Order::Wanted as u32, environment | cwd, 0)?;
        for context in Vec::from_iter(self.titled.keys().flatten()) {
            let _ = self.titled.remove(&context);
        }
        if allowed.titles
            && !std::mem::replace(&mut self.has_title_probe, true)
            && let Err(error) = self.attach_title_probe()
        {
            tracing::warn!(
                "titles cannot be read at exit, so processes that live under a second have no \
                 value from them. That needs Linux 6.16, or a kernel with ftrace: {}",
                error.root_cause()
            );
        }
        Ok(())
    }

    fn attach_title_probe(&self) -> Result<()> {
        // Linux 6.16 moved the tracepoint to where a process has its memory, and gave it this.
        let (name, target, btf) = match self.layout[Field::ExitGroupDead as usize] {
            ABSENT => ("title_before_exit", "exit_mm_release", Btf::from_sys_fs()?),
            _ => ("title_at_exit", "sched_process_exit", Btf::new()),
        };
        let ebpf = &mut self.ebpf.lock().unwrap_or_else(PoisonError::into_inner);
        hooks::load(ebpf, name.to_owned(), target, &btf)?;
        hooks::attach(ebpf, name, target)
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
        Ok(keys.iter().try_for_each(|key| self.env_names.insert(key, 1, 0))?)
    }

    pub fn watch_titles(&mut self, context: u64) {
        let _ = self.titled.insert(context, 1, 0);
    }
}
