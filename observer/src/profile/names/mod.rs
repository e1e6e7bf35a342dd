//! Gives names to the locations that unwinding has found. One location may become several frames.

mod kernel;
mod perf_map_file;
mod perf_maps;

#[cfg(any(test, fuzzing))]
pub use perf_map_file::parse as parse_perf_map_line;

use crate::profile::{
    binaries::Modules,
    budget::Budget,
    model::{Binary, Frame, printable},
    procs::Procs,
    unwind::Location,
};
use kernel::Kernel;
use observer_common::Sample;
use perf_maps::PerfMaps;
use std::sync::{Arc, LazyLock};

static SIGNAL: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("[signal]"));
/// In a module that had to make room for the others of the same stack.
static EVICTED: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("[unknown]"));

pub struct Names {
    procs: Procs,
    perf_maps: PerfMaps,
    kernel: Kernel,
}

impl Names {
    pub fn new(procs: Procs, budget: Budget) -> Self {
        let (perf_maps, kernel) = (PerfMaps::new(budget.cache()), Kernel::read(&procs.procfs));
        Self { procs, perf_maps, kernel }
    }

    /// Appends the frames at `location` in the process of `sample`, outermost first.
    pub fn add_user(
        &mut self,
        modules: &mut Modules,
        sample: &Sample,
        location: &Location,
        frames: &mut Vec<Arc<Frame>>,
    ) {
        frames.push(match location {
            Location::Module(version, address) => {
                modules.kept(*version).map_or(&*EVICTED, |module| module.frame(*address)).clone()
            }
            Location::UnreadFile(file) => {
                let name = file.path.file_name().unwrap_or_default().to_string_lossy();
                let binary = Binary { path: printable(&name), build_id: String::new() };
                Frame::native(&Arc::new(binary), 0, &format!("[{name}]"))
            }
            Location::Generated(address) => {
                let process = (sample.key, sample.image);
                self.perf_maps.frame(&self.procs, process, sample.time_ns, *address)
            }
            Location::Signal => SIGNAL.clone(),
        });
    }

    /// Appends the frames of a kernel stack, outermost first. `addresses` are innermost first.
    pub fn add_kernel(&mut self, addresses: &[[u8; 8]], frames: &mut Vec<Arc<Frame>>) {
        for (depth, address) in addresses.iter().enumerate().rev() {
            // A return address can be the first of the next function.
            let is_return = u64::from(depth > 0);
            frames.push(self.kernel.frame(u64::from_ne_bytes(*address).wrapping_sub(is_return)));
        }
    }

    pub fn has_blocked_reads(&mut self) -> bool {
        self.perf_maps.has_blocked_reads()
    }

    /// What the user should know of missing names.
    pub fn note(&self) -> Option<&'static str> {
        self.kernel.is_hidden().then_some(kernel::HIDDEN)
    }
}
