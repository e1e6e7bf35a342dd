//! Walks the copy of a user stack from its innermost frame out.

use super::spaces::Space;
use crate::{
    model::{
        Limit,
        allowance::{Allowance, Rate},
    },
    profile::{
        binaries::{
            Caller, Modules,
            registers::{FP, RETURN, RETURN_IS_PUSHED, Registers, is_newborn},
        },
        mapping::{Backing, MappedFile, Mapping, Version},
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

/// Where the code of a native frame is.
#[derive(Clone)]
pub enum Location {
    /// In a module, at an address as its ELF file counts them.
    Module(Version, u64),
    /// In a file that could not be read.
    UnreadFile(Arc<MappedFile>),
    /// At this address, in code that a JIT compiler wrote.
    Generated(u64),
    /// In the code that returns from a signal handler.
    Signal,
}

pub struct Step {
    pub location: Location,
    /// The stack pointer in this frame. Its locals lie between this and the next frame's.
    pub sp: u64,
}

pub struct Unwinder<'a> {
    pub procs: &'a Procs,
    pub modules: &'a mut Modules,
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
            let (location, caller, next_arrival) = self.step(mapping, address, &registers, arrival);
            steps.push(Step { location, sp: registers.sp() });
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
    ) -> (Location, Caller, Arrival) {
        let (sample, stack) = (self.tick.sample, self.tick.stack);
        let relatives = self.space.relatives(sample.key.pid);
        let offset = (address - mapping.range.start).wrapping_add(mapping.offset);
        let module = self.modules.get(self.procs, relatives, mapping, sample.time_ns);
        let mut has_rules = false;
        let found = module.and_then(|(version, it)| Some((version, it.address_of(offset)?, it)));
        let location = match (found, &mapping.backing) {
            (Some((version, address, module)), _) => {
                let (rule, cfi) = module.rule(address, |bytes| {
                    let mut take = || self.long_rules.take(bytes, LONG_RULES_RATE, sample.time_ns);
                    bytes <= SHORT_RULES_MAX || Limit::ProfileBinary.allows(take())
                });
                let location = Location::Module(version, address);
                if let Some(rule) = rule {
                    let caller = cfi.caller(rule, registers, stack);
                    return match rule.is_signal {
                        true => (Location::Signal, caller, Arrival::Interrupted),
                        false => (location, caller, Arrival::Rule),
                    };
                }
                has_rules = !cfi.is_empty();
                location
            }
            (None, Backing::File(file)) if !file.path.to_string_lossy().starts_with("/memfd:") => {
                Location::UnreadFile(file.clone())
            }
            (None, _) => Location::Generated(address),
        };

        let is_stub = has_rules && arrival == Arrival::Interrupted;
        if sample.image.start_stack.abs_diff(registers.sp()) <= ENTRY_FRAME_MAX
            || is_stub && is_newborn(&sample.registers)
        {
            return (location, Caller::None, Arrival::Rule);
        }
        // What a compiler leaves without rules is stubs and start-up code, with tiny frames.
        if is_stub && let Some(caller) = self.stub_caller(registers) {
            return (location, Caller::At(caller), Arrival::Rule);
        }
        let caller = match registers.fp() {
            // Without frame pointers, the register can be 0 by chance.
            0 if arrival == Arrival::FramePointer => Caller::None,
            _ => self.frame_pointer_caller(registers).map_or(Caller::Unknown, Caller::At),
        };
        (location, caller, Arrival::FramePointer)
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
