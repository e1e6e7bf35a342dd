//! Walks the copy of a user stack from its innermost frame out.

use super::{
    allowance::{Allowance, Rate},
    cfi::Caller,
    modules::Modules,
    perf_maps::PerfMaps,
    registers::{FP, RETURN, RETURN_IS_PUSHED, Registers, is_newborn},
    spaces::{Backing, Mapping, Space},
};
use crate::{
    limits::Limit,
    profile::{
        model::{Binary, Frame, printable},
        procs::Procs,
        sampler::Tick,
    },
};
use std::sync::Arc;

const FRAMES_MAX: usize = 1024;
/// The loader's entry code has no unwind rules. It is known by being this near the stack's end.
const ENTRY_FRAME_MAX: u64 = 32;

/// Finding an instruction's rule means running those of its function from the start. For a function
/// with more bytes of them than this, that is rationed.
const SHORT_RULES_MAX: u64 = 512;
const LONG_RULES_RATE: Rate = (128 << 20, 8 << 20);

pub struct Step {
    pub frame: Arc<Frame>,
    /// The stack pointer in this frame. Its locals lie between this and the next frame's.
    pub sp: u64,
}

pub struct Unwinder<'a> {
    pub procs: &'a Procs,
    pub modules: &'a mut Modules,
    pub perf_maps: &'a mut PerfMaps,
    pub long_rules: &'a mut Allowance,
    pub space: &'a Space,
    pub tick: &'a Tick<'a>,
}

/// How a frame was reached.
#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    /// By a tick or a signal, so at any instruction.
    Interrupted,
    Rule,
    FramePointer,
}

impl Unwinder<'_> {
    /// Appends the frames, innermost first, and says whether it reached the thread's start.
    pub fn unwind(&mut self, steps: &mut Vec<Step>) -> bool {
        let mut registers = Registers::from_saved(&self.tick.sample.registers);
        let mut arrival = Arrival::Interrupted;
        while steps.len() < FRAMES_MAX {
            // A return address can be the first of the next function.
            let address = registers.pc().wrapping_sub(u64::from(arrival != Arrival::Interrupted));
            let Some(mapping) = self.space.find(address) else { return false };
            let (frame, caller, next_arrival) = self.step(mapping, address, &registers, arrival);
            steps.push(Step { frame, sp: registers.sp() });
            let caller = match caller {
                Caller::At(caller) if caller.pc() != 0 => caller,
                // Coroutines start from a return address of 0.
                Caller::At(_) => return next_arrival == Arrival::Rule,
                Caller::None => return true,
                Caller::Unknown => return false,
            };
            // A signal handler may have a stack of its own, and a leaf function no frame.
            let least_sp =
                registers.sp().saturating_add(u64::from(arrival != Arrival::Interrupted));
            if caller.sp() < least_sp && next_arrival != Arrival::Interrupted {
                return false;
            }
            (registers, arrival) = (caller, next_arrival);
        }
        false
    }

    fn step(
        &mut self,
        mapping: &Mapping,
        address: u64,
        registers: &Registers,
        arrival: Arrival,
    ) -> (Arc<Frame>, Caller, Arrival) {
        let (sample, stack) = (self.tick.sample, self.tick.stack);
        let witnesses = [sample.key.pid, self.space.ancestors[0], self.space.ancestors[1]];
        let offset = (address - mapping.range.start).wrapping_add(mapping.offset);
        let module = self.modules.get(self.procs, witnesses, mapping, sample.time_ns);
        let mut has_rules = false;
        let frame = match module.and_then(|module| Some((module.address_of(offset)?, module))) {
            Some((address, module)) => {
                let (site, cfi) = module.site(address, |bytes| {
                    bytes <= SHORT_RULES_MAX
                        || Limit::ProfileBinary.allows(self.long_rules.take(
                            bytes,
                            LONG_RULES_RATE,
                            sample.time_ns,
                        ))
                });
                if let Some(rule) = &site.rule {
                    let arrival = if rule.is_signal { Arrival::Interrupted } else { Arrival::Rule };
                    return (site.frame.clone(), cfi.caller(rule, registers, stack), arrival);
                }
                has_rules = !cfi.is_empty();
                site.frame.clone()
            }
            None => match &mapping.backing {
                Backing::File(file) if !file.path.to_string_lossy().starts_with("/memfd:") => {
                    let name = file.path.file_name().unwrap_or_default().to_string_lossy();
                    let binary = Binary { path: printable(&name), build_id: String::new() };
                    Frame::native(&Arc::new(binary), 0, &format!("[{name}]"))
                }
                _ => {
                    let process = (sample.key, sample.image);
                    self.perf_maps.frame(self.procs, process, sample.time_ns, address)
                }
            },
        };

        let is_stub = has_rules && arrival == Arrival::Interrupted;
        if sample.image.start_stack.abs_diff(registers.sp()) <= ENTRY_FRAME_MAX
            || is_stub && is_newborn(&sample.registers)
        {
            return (frame, Caller::None, Arrival::Rule);
        }
        // What a compiler leaves without rules is stubs and start-up code, with tiny frames.
        if is_stub && let Some(caller) = self.stub_caller(registers) {
            return (frame, Caller::At(caller), Arrival::Rule);
        }
        let caller = match registers.fp() {
            // Without frame pointers, the register can be 0 by chance.
            0 if arrival == Arrival::FramePointer => Caller::None,
            _ => self.frame_pointer_caller(registers).map_or(Caller::Unknown, Caller::At),
        };
        (frame, caller, Arrival::FramePointer)
    }

    fn stub_caller(&self, registers: &Registers) -> Option<Registers> {
        if !RETURN_IS_PUSHED {
            return Some(registers.returned(registers.get(RETURN)?, registers.sp()));
        }
        (0..3).map(|word| registers.sp().wrapping_add(word * 8)).find_map(|at| {
            let address = self.tick.stack.word(at)?;
            self.space.find(address).map(|_| registers.returned(address, at + 8))
        })
    }

    fn frame_pointer_caller(&self, registers: &Registers) -> Option<Registers> {
        let (fp, stack) = (registers.fp(), self.tick.stack);
        let mut caller = registers.returned(stack.word(fp.checked_add(8)?)?, fp.checked_add(16)?);
        caller.set(FP, stack.word(fp)?);
        Some(caller)
    }
}
