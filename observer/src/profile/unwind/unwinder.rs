//! Walks the copy of a user stack from its innermost frame out.

use super::spaces::Space;
use crate::{
    model::{
        Limit,
        allowance::{Allowance, Rate},
    },
    profile::{
        binaries::{
            Caller, Modules, Way,
            registers::{FP, RETURN_IS_PUSHED, Registers, is_newborn},
        },
        mapping::{Backing, MappedFile, Mapping, Version},
        procs::Procs,
        sampler::Tick,
    },
};
use std::{ops::Range, sync::Arc};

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
    /// In the vDSO of a 32-bit process.
    Vdso,
    /// In the code that returns from a signal handler.
    Signal,
}

pub struct Step {
    pub location: Location,
    /// As the process counts addresses.
    pub address: u64,
    /// The function that its rule is for, as the file counts them; or empty.
    pub function: Range<u64>,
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
            let mut function = 0..0;
            let (location, caller, next_arrival) =
                self.step((mapping, address), &registers, arrival, &mut function);
            steps.push(Step { location, address, function, sp: registers.sp() });
            let caller = match caller {
                Caller::At(caller) if caller.pc() != 0 => caller,
                // Coroutines start from a return address of 0.
                Caller::At(_) => return next_arrival == Arrival::Rule,
                Caller::None => return true,
                Caller::Unknown => return false,
            };
            // A signal handler or a goroutine may have a stack of its own, and a leaf function no frame.
            let goroutine = self.tick.sample.goroutine;
            let may_switch = next_arrival == Arrival::Interrupted
                || goroutine.holds(caller.sp()) && !goroutine.holds(registers.sp());
            let least_sp =
                registers.sp().saturating_add(u64::from(arrival != Arrival::Interrupted));
            if caller.sp() < least_sp && !may_switch {
                return false;
            }
            (registers, arrival) = (caller, next_arrival);
        }
        false
    }

    /// It sets `function`, if there is a rule.
    fn step(
        &mut self,
        (mapping, address): (&Mapping, u64),
        registers: &Registers,
        arrival: Arrival,
        function: &mut Range<u64>,
    ) -> (Location, Caller, Arrival) {
        let (sample, stack) = (self.tick.sample, self.tick.stack);
        if registers.word_len == 4 && matches!(mapping.backing, Backing::Vdso) {
            return self.step_in_32_bit_vdso(registers, arrival);
        }
        let relatives = self.space.relatives(sample.key.pid);
        let offset = (address - mapping.range.start).wrapping_add(mapping.offset);
        let module = self.modules.get(self.procs, relatives, mapping, sample.time_ns);
        let place = module.and_then(|(version, it)| Some((version, it.address_of(offset)?)));
        let found =
            place.and_then(|(version, at)| Some((version, at, self.modules.at(version, at)?)));
        let mut has_rules = false;
        let location = match (found, &mapping.backing) {
            (Some((version, address, module)), _) => {
                has_rules = module.has_rules() && module.go.is_none();
                let location = Location::Module(version, address);
                let way = module.way(address, |bytes| {
                    let mut take = || self.long_rules.take(bytes, LONG_RULES_RATE, sample.time_ns);
                    bytes <= SHORT_RULES_MAX || Limit::ProfileBinary.allows(take())
                });
                match way {
                    Way::Rule(rule) if rule.is_signal => {
                        return (
                            Location::Signal,
                            rule.caller(registers, stack),
                            Arrival::Interrupted,
                        );
                    }
                    Way::Rule(rule) => {
                        function.clone_from(&rule.function);
                        // On arm64 a frame pointer does not tell where its frame ends.
                        let caller = if !RETURN_IS_PUSHED
                            && arrival == Arrival::FramePointer
                            && let Some(sp) = rule.sp_by_frame_pointer(registers.fp())
                        {
                            rule.caller(&registers.returned(registers.pc(), sp), stack)
                        } else {
                            rule.caller(registers, stack)
                        };
                        return (location, caller, Arrival::Rule);
                    }
                    Way::Go(go) => {
                        let arrival =
                            if go.is_injected { Arrival::Interrupted } else { Arrival::Rule };
                        return (location, go.caller(registers, self.tick), arrival);
                    }
                    Way::Unknown => location,
                }
            }
            (None, Backing::File(file)) if !mapping.may_be_generated() => {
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
        if arrival == Arrival::Interrupted
            && let Some(caller) = self.frameless_caller(registers, mapping)
        {
            return (location, Caller::At(caller), Arrival::FramePointer);
        }
        let caller = match registers.fp() {
            // Without frame pointers, the register can be 0 by chance.
            0 if arrival == Arrival::FramePointer => Caller::None,
            _ => self.frame_pointer_caller(registers).map_or(Caller::Unknown, Caller::At),
        };
        (location, caller, Arrival::FramePointer)
    }

    fn stub_caller(&self, registers: &Registers) -> Option<Registers> {
        match registers.link() {
            Some(address) => Some(registers.returned(address, registers.sp())),
            None => (0..3).find_map(|word| self.return_from(registers, word)),
        }
    }

    /// On arm64 a function that calls none needs no frame, so the frame pointer skips its caller.
    /// After a call of its own, the link register points into the function itself.
    fn frameless_caller(&self, registers: &Registers, own: &Mapping) -> Option<Registers> {
        let address = registers.link().filter(|it| !own.range.contains(it))?;
        let has_frame = self.frame_pointer_caller(registers).is_some_and(|it| it.pc() == address);
        self.space.find(address).filter(|_| !has_frame)?;
        Some(registers.returned(address, registers.sp()))
    }

    /// If that word of the stack can be a return address.
    fn return_from(&self, registers: &Registers, word: u64) -> Option<Registers> {
        let len = u64::from(registers.word_len);
        let at = registers.sp().wrapping_add(word * len);
        let address = self.tick.stack.word(at, registers.word_len)?;
        self.space.find(address).map(|_| registers.returned(address, at + len))
    }

    /// We have no copy of this one. A signal handler returns to it; system calls go through a function
    /// that has pushed three registers; and its other functions keep frame pointers.
    fn step_in_32_bit_vdso(
        &self,
        registers: &Registers,
        arrival: Arrival,
    ) -> (Location, Caller, Arrival) {
        let word = |index: u64| self.tick.stack.word(registers.sp().wrapping_add(4 * index), 4);
        let with_fp = |mut caller: Registers, index| {
            caller.set(FP, word(index)?);
            Some(caller)
        };
        let is_running = self.tick.kernel.is_empty()
            && registers.sp() == Registers::from_saved(&self.tick.sample.registers).sp();
        // The kernel's `sigframe_ia32` and `rt_sigframe_ia32`. Each has the signal's number first.
        let context = if word(1) == Some(registers.sp().wrapping_add(12)) { 40 } else { 1 };
        let is_signal = arrival != Arrival::Interrupted
            && word(context + 15).is_some_and(|cs| cs as u16 == 0x23);
        let caller = match word(context + 14).zip(word(context + 7)) {
            Some((pc, sp)) if is_signal => with_fp(registers.returned(pc, sp), context + 6),
            _ => {
                let in_call = self
                    .return_from(registers, 3)
                    .filter(|_| arrival == Arrival::Interrupted && !is_running);
                in_call
                    .and_then(|it| with_fp(it, 0))
                    .or_else(|| self.frame_pointer_caller(registers))
            }
        };
        let caller = caller.map_or(Caller::Unknown, Caller::At);
        if is_signal {
            (Location::Signal, caller, Arrival::Interrupted)
        } else {
            (Location::Vdso, caller, Arrival::Rule)
        }
    }

    fn frame_pointer_caller(&self, registers: &Registers) -> Option<Registers> {
        let (fp, len) = (registers.fp(), u64::from(registers.word_len));
        let word = |address| self.tick.stack.word(address, registers.word_len);
        let (caller_fp, address) = (word(fp)?, word(fp.checked_add(len)?)?);
        let mut sp = fp.checked_add(2 * len)?;
        // A 32-bit `main` aligns its stack, and then pushes a copy of its return address.
        if len == 4 && caller_fp.wrapping_sub(fp) > 64 {
            let original =
                (sp..sp.saturating_add(32)).step_by(4).find(|at| word(*at) == Some(address));
            sp = original.map_or(sp, |at| at + 4);
        }
        let mut caller = registers.returned(address, sp);
        caller.set(FP, caller_fp);
        Some(caller)
    }
}
