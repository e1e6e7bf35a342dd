//! Gives names to the locations that unwinding has found. One location may become several frames.

mod kernel;
mod perf_map_file;
mod perf_maps;

#[cfg(any(test, fuzzing))]
pub use perf_map_file::parse as parse_perf_map_line;

use crate::profile::{
    binaries::Modules,
    budget::Budget,
    model::{Binary, Code, Frame, FrameKind, Profile, printable},
    procs::Procs,
    unwind::{Location, Space},
};
use kernel::Kernel;
use observer_common::Sample;
use perf_maps::PerfMaps;
use std::sync::{Arc, LazyLock};

static SIGNAL: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("[signal]"));
/// In a module that had to make room for the others of the same stack.
static EVICTED: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("[unknown]"));

static VDSO: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("[vdso]"));
/// In a stack with more frames, inlined ones are left out.
const INLINED_UP_TO: usize = 2048;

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
        (sample, space): (&Sample, &Space),
        location: &Location,
        frames: &mut Vec<Arc<Frame>>,
    ) {
        let frame = match location {
            &Location::Module(version, address) => match modules.at(version, address) {
                Some(module) => {
                    let most = INLINED_UP_TO.saturating_sub(frames.len()).max(1);
                    return frames.extend(module.frames(address).iter().take(most).cloned());
                }
                None => EVICTED.clone(),
            },
            Location::UnreadFile(file) => {
                let name = file.path.file_name().unwrap_or_default().to_string_lossy();
                let binary = Binary { path: printable(&name), build_id: String::new() };
                Frame::new(
                    &format!("[{name}]"),
                    FrameKind::Native(Code::at(&binary.into(), 0, None)),
                )
            }
            Location::Generated(address) => {
                self.perf_maps.frame(&self.procs, sample, space.mappings(), *address)
            }
            Location::Vdso => VDSO.clone(),
            Location::Signal => SIGNAL.clone(),
        };
        frames.push(frame);
    }

    /// Once a profile has its last sample: a perf map may have been written since the first.
    pub fn name_generated(&mut self, profile: &mut Profile) {
        self.perf_maps.name_the_rest(&self.procs, profile);
    }

    pub fn release_idle_files(&mut self, time_ns: u64) {
        self.perf_maps.expire(time_ns);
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
