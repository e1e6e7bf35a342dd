//! Works out the rules of x86_64 code that has no tables, as Alpine's musl and BusyBox have none.
//!
//! From each function's entry, it follows every branch and keeps count of the stack. A function has
//! rules only if that adds up: all paths to an instruction agree, and each return finds the stack as
//! the entry did.

use super::{Rule, Table};
use crate::profile::binaries::registers::{FP, RETURN, SP};
use foldhash::{HashMap, HashSet};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::{collections::BTreeSet, ops::Range};

/// It takes about 30 ms for each MiB.
pub const CODE_MAX: u64 = 2 << 20;
/// Instructions in one function.
const TRACE_MAX: usize = 1 << 16;
/// `mov $SYS_rt_sigreturn,%rax; syscall`, to which a signal handler returns.
const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];

/// Each is a distance in bytes below the caller's stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Frame {
    /// Unknown after `alloca`, or once the stack has been aligned.
    sp: Option<i32>,
    /// Known while rbp points into the frame.
    fp: Option<i32>,
    /// Where the caller's rbp is, unless it is in rbp.
    saved_fp: Option<i32>,
}

const AT_ENTRY: Frame = Frame { sp: Some(8), fp: None, saved_fp: None };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Finding {
    Unknown,
    Frame(Frame),
    /// A call from above the function's own frame, so on the stack of a new thread.
    Root,
    Signal,
}

pub struct Inferred {
    code: Range<u64>,
    /// Offsets in the code, in order.
    entries: Box<[u32]>,
    /// Each holds from its offset to the next.
    findings: Box<[(u32, Finding)]>,
}

impl Frame {
    fn after(mut self, instruction: &Instruction) -> Self {
        use {Mnemonic::*, Register::*};
        let target = instruction.op0_register().full_register();
        let (immediate, base) = (instruction.try_immediate(1).ok(), instruction.memory_base());
        let source = match instruction.mnemonic() {
            Mov => (instruction.op1_register(), 0),
            Lea if instruction.memory_index() == None => {
                (base, instruction.memory_displacement64())
            }
            Add => immediate.map_or((None, 0), |added| (target, added)),
            Sub => immediate.map_or((None, 0), |taken| (target, taken.wrapping_neg())),
            _ => (None, 0),
        };
        let value = match source {
            (RSP, added) => self.sp.map(|sp| sp.wrapping_sub(added as i32)),
            (RBP, added) => self.fp.map(|fp| fp.wrapping_sub(added as i32)),
            _ => Option::None,
        };
        match (instruction.mnemonic(), target) {
            (Call | Cmp | Test | Jmp, _) => {}
            (Leave, _) => {
                let sp = self.fp.map(|fp| fp.wrapping_sub(8));
                self = Self { sp, ..Self::default() };
            }
            _ if instruction.is_stack_instruction() => {
                let before = self.sp;
                self.sp = before.map(|sp| sp.wrapping_sub(instruction.stack_pointer_increment()));
                match (instruction.mnemonic(), target) {
                    (Push, RBP) => self.saved_fp = self.saved_fp.or(self.sp),
                    (Pop, RBP) => {
                        self.fp = Option::None;
                        self.saved_fp = self.saved_fp.filter(|at| Some(*at) != before);
                    }
                    _ => {}
                }
            }
            (_, RSP) => self.sp = value,
            // Only at the place of the caller's rbp is it a frame pointer, and not any pointer.
            (_, RBP) => self.fp = value.filter(|_| value == self.saved_fp),
            _ => {}
        }
        self
    }

    /// What holds on two paths, unless they contradict each other.
    fn join(self, other: Self) -> Option<Self> {
        let common = |one, other| if one == other { one } else { None };
        let (sp, fp) = (common(self.sp, other.sp), common(self.fp, other.fp));
        let is_known = sp.is_some() || fp.is_some() || self == other;
        (is_known && self.saved_fp == other.saved_fp).then_some(Self { sp, fp, ..self })
    }
}

struct Analysis<'a> {
    decoder: Decoder<'a>,
    start: u64,
    entries: BTreeSet<u32>,
    /// What has its address taken: a function, or the label of a computed goto.
    taken: HashSet<u32>,
    /// Where calls go that never return.
    dead_ends: HashSet<u64>,
    /// For each byte of the code: 0, or one more than the index of its finding.
    found: Vec<u16>,
    findings: Vec<Finding>,
    indices: HashMap<Frame, u16>,
    /// Instructions that may still be followed.
    fuel: usize,
}

/// The instructions that one start leads to, each with its length.
#[derive(Default)]
struct Trace {
    frames: HashMap<u32, (Frame, u8)>,
    roots: HashSet<u32>,
    /// It has reached a return, or code that is known already.
    is_confirmed: bool,
    /// It jumps away as a function's last act may.
    has_tail_call: bool,
    /// At a jump through a table, whose targets are not followed.
    at_switch: Option<Frame>,
}

impl Analysis<'_> {
    fn decode(&mut self, offset: u32) -> Option<Instruction> {
        self.fuel = self.fuel.checked_sub(1)?;
        self.decoder.set_position(offset as usize).ok()?;
        self.decoder.set_ip(self.start.wrapping_add(offset.into()));
        self.decoder.can_decode().then(|| self.decoder.decode())
    }

    fn offset_of(&self, address: u64) -> Option<u32> {
        address
            .checked_sub(self.start)
            .filter(|at| *at < self.found.len() as u64)
            .map(|at| at as u32)
    }

    /// A function is what is called. A call that is directly followed by
    /// another function cannot return.
    fn find_entries(&mut self) {
        let (mut offset, mut last_call, mut after_calls) = (0, None, Vec::new());
        while let Some(instruction) = self.decode(offset) {
            if !is_padding(&instruction) {
                after_calls.extend(
                    last_call.take().filter(|target| *target != 0).map(|target| (offset, target)),
                );
            }
            if instruction.mnemonic() == Mnemonic::Call {
                self.entries.extend(self.offset_of(*last_call.insert(call_target(&instruction))));
            } else if instruction.mnemonic() == Mnemonic::Lea
                && instruction.is_ip_rel_memory_operand()
            {
                self.taken.extend(self.offset_of(instruction.ip_rel_memory_address()));
            }
            offset += instruction.len().max(1) as u32;
        }
        let last_calls = after_calls.into_iter().filter(|(next, _)| self.entries.contains(next));
        self.dead_ends = last_calls.map(|(_, target)| target).collect();
    }

    fn finding(&self, offset: u32) -> Option<Finding> {
        Some(self.findings[usize::from(self.found.get(offset as usize)?.checked_sub(1)?)])
    }

    /// `None` if the code makes no sense with `frame` at `start`.
    fn trace(&mut self, start: u32, frame: Frame) -> Option<Trace> {
        let (mut trace, mut paths) = (Trace::default(), vec![(start, frame)]);
        while let Some((offset, mut frame)) = paths.pop() {
            if offset != start && self.entries.contains(&offset) {
                trace.has_tail_call |= frame.sp == AT_ENTRY.sp;
                continue;
            } else if let Some(Finding::Frame(known)) = self.finding(offset) {
                known.join(frame)?;
                trace.is_confirmed = true;
                continue;
            } else if let Some(&(known, _)) = trace.frames.get(&offset) {
                frame = known.join(frame)?;
                if frame == known {
                    continue;
                }
            }
            let Some(instruction) = self.decode(offset) else { continue };
            (trace.frames.len() < TRACE_MAX).then_some(())?;
            trace.frames.insert(offset, (frame, instruction.len() as u8));
            let next = (offset + instruction.len() as u32, frame.after(&instruction));
            let branch = self.offset_of(instruction.near_branch_target()).map(|to| (to, frame));
            match (instruction.flow_control(), instruction.mnemonic()) {
                (_, Mnemonic::INVALID) => return None,
                (_, Mnemonic::Hlt | Mnemonic::Int3) | (FlowControl::Exception, _) => {}
                (_, Mnemonic::Call) if frame.sp.is_some_and(|sp| sp < 8) => {
                    trace.roots.insert(offset);
                }
                (_, Mnemonic::Call) if self.dead_ends.contains(&call_target(&instruction)) => {}
                (_, Mnemonic::Call | Mnemonic::Nop) if self.taken.contains(&next.0) => {}
                (FlowControl::Return, _) => {
                    (frame.sp == AT_ENTRY.sp).then_some(())?;
                    trace.is_confirmed = true;
                }
                (FlowControl::IndirectBranch, _) => {
                    trace.at_switch =
                        trace.at_switch.filter(|it| it.sp != AT_ENTRY.sp).or(Some(frame));
                    trace.has_tail_call |= frame == AT_ENTRY;
                }
                (FlowControl::UnconditionalBranch, _) => {
                    trace.has_tail_call |= branch.is_none() && frame == AT_ENTRY;
                    paths.extend(branch);
                }
                (FlowControl::ConditionalBranch, _) => {
                    paths.extend(branch.into_iter().chain([next]))
                }
                _ => paths.push(next),
            }
        }
        Some(trace).filter(|_| self.fuel > 0)
    }

    fn mark(&mut self, bytes: Range<usize>, finding: Finding) {
        let next = u16::try_from(self.findings.len() + 1).unwrap_or(0);
        let index = match finding {
            Finding::Frame(frame) if next == 0 => self.indices.get(&frame).copied().unwrap_or(0),
            Finding::Frame(frame) => *self.indices.entry(frame).or_insert(next),
            _ => next,
        };
        self.findings.extend((index == next && next != 0).then_some(finding));
        self.found.get_mut(bytes).unwrap_or_default().fill(index);
    }

    fn accept(&mut self, trace: &Trace) {
        for (&offset, &(frame, len)) in &trace.frames {
            let finding =
                if trace.roots.contains(&offset) { Finding::Root } else { Finding::Frame(frame) };
            self.mark(offset as usize..offset as usize + usize::from(len), finding);
        }
    }

    /// Code that no known path reaches is a case of the last function's switch, or else a function
    /// that is called only through a pointer.
    fn fill_gaps(&mut self, mut switches: HashMap<u32, Frame>) {
        let (mut offset, mut at_switch, mut follows_known) = (0, None, true);
        while (offset as usize) < self.found.len() {
            if self.entries.contains(&offset) {
                at_switch = switches.remove(&offset);
            }
            if self.finding(offset).is_some() {
                (offset, follows_known) = (offset + 1, true);
                continue;
            }
            let Some(instruction) = self.decode(offset) else { return };
            if !is_padding(&instruction) {
                let guesses = at_switch.map(|it| (it, false)).into_iter().chain([(AT_ENTRY, true)]);
                let (is_taken, has_one_guess) =
                    (self.taken.contains(&offset), at_switch.is_none() && follows_known);
                follows_known = false;
                let is_sound =
                    |it: &Trace| it.is_confirmed || has_one_guess && (is_taken || it.has_tail_call);
                let confirmed = |(frame, is_entry)| {
                    Some((self.trace(offset, frame).filter(is_sound)?, is_entry))
                };
                if let Some((trace, is_entry)) = { guesses }.find_map(confirmed) {
                    self.accept(&trace);
                    if is_entry {
                        self.entries.insert(offset);
                        at_switch = trace.at_switch;
                    }
                }
            }
            offset += instruction.len().max(1) as u32;
        }
    }
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// Its address, or that of the word which holds it; 0 if it is computed.
fn call_target(call: &Instruction) -> u64 {
    match call.op0_kind() {
        OpKind::NearBranch64 => call.near_branch_target(),
        OpKind::Memory if call.is_ip_rel_memory_operand() => call.ip_rel_memory_address(),
        _ => 0,
    }
}

impl Inferred {
    /// `code` is loaded at `start`. `functions` are addresses at which some are known to begin.
    pub fn of(start: u64, code: &[u8], functions: impl Iterator<Item = u64>) -> Option<Self> {
        let mut analysis = Analysis {
            decoder: Decoder::try_new(64, code, DecoderOptions::NONE).ok()?,
            start,
            entries: BTreeSet::new(),
            taken: HashSet::default(),
            dead_ends: HashSet::default(),
            found: vec![0; code.len()],
            findings: Vec::new(),
            indices: HashMap::default(),
            fuel: 3 * code.len(),
        };
        analysis.entries = functions.filter_map(|address| analysis.offset_of(address)).collect();
        analysis.find_entries();
        let mut switches = HashMap::default();
        for start in analysis.taken.iter().map(|offset| *offset as usize).collect::<Vec<_>>() {
            if code[start..].starts_with(SIGNAL_RETURN) {
                // With the byte before, where the frame of a return address is looked up.
                analysis
                    .mark(start.saturating_sub(1)..start + SIGNAL_RETURN.len(), Finding::Signal);
                analysis.entries.insert(start as u32);
            }
        }
        for entry in analysis.entries.clone() {
            if analysis.finding(entry).is_none()
                && let Some(trace) = analysis.trace(entry, AT_ENTRY)
            {
                analysis.accept(&trace);
                switches.extend(trace.at_switch.map(|frame| (entry, frame)));
            }
        }
        analysis.fill_gaps(switches);

        let changes =
            (0..code.len()).filter(|at| *at == 0 || analysis.found[*at] != analysis.found[at - 1]);
        let findings =
            changes.map(|at| (at as u32, analysis.finding(at as u32).unwrap_or(Finding::Unknown)));
        // Real code changes its frame about once in 25 bytes.
        let most = code.len() / 8 + 16;
        let findings: Box<[_]> = findings.take(most).collect();
        (findings.len() < most).then_some(())?;
        Some(Self {
            code: start..start.checked_add(code.len() as u64)?,
            findings,
            entries: analysis.entries.into_iter().collect(),
        })
    }

    fn finding(&self, address: u64) -> Option<Finding> {
        let offset = self.code.contains(&address).then(|| (address - self.code.start) as u32)?;
        let after = self.findings.partition_point(|(from, _)| *from <= offset);
        self.findings[..after].last().map(|(_, it)| *it).filter(|it| *it != Finding::Unknown)
    }
}

impl Table for Inferred {
    fn size(&self) -> usize {
        size_of_val(&*self.entries) + size_of_val(&*self.findings)
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        self.finding(address)?;
        let address_of = |entry: &u32| self.code.start + u64::from(*entry);
        let after = self.entries.partition_point(|entry| address_of(entry) <= address);
        let start = self.entries[..after].last().map_or(self.code.start, address_of);
        Some(start..self.entries.get(after).map_or(self.code.end, address_of))
    }

    fn cost(&self, _: u64) -> u64 {
        0
    }

    fn rule(&self, address: u64) -> Option<Rule> {
        match self.finding(address)? {
            Finding::Frame(Frame { sp, fp, saved_fp }) => {
                let (base, size) =
                    sp.map(|sp| (SP, sp)).or(fp.map(|fp| (FP, fp))).filter(|it| it.1 >= 8)?;
                let saved =
                    saved_fp.map(|at| (FP, -i64::from(at))).into_iter().chain([(RETURN, -8)]);
                Some(Rule::plain(base, size.into(), saved))
            }
            Finding::Root => Some(Rule::root()),
            Finding::Signal => Some(Rule::signal(0)),
            Finding::Unknown => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Cfi, *};
    use crate::profile::binaries::elf::{Elf, Source};
    use gimli::CfaRule;

    /// The compiler's own tables are the truth, though a few functions in assembly have wrong ones.
    #[test]
    fn it_agrees_with_the_tables_of_the_c_library() {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let path = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
        let source = Source::new(std::fs::File::open(path).unwrap(), 64 << 20);
        let elf = Elf::parse(&source).unwrap();
        let (start, code) = elf.section(".text").unwrap();
        let inferred = Inferred::of(start, code, elf.exports().map(|it| it.address)).unwrap();
        let truth = Cfi::of_eh_frame(&elf, 64 << 20).unwrap();
        let size = |rule: Option<Rule>| match rule?.frame {
            CfaRule::RegisterAndOffset { register, offset } if register.0 == SP => Some(offset),
            _ => None,
        };
        let (mut right, mut wrong, mut unknown) = (0, Vec::new(), 0);
        for instruction in
            Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().step_by(7)
        {
            let address = instruction.ip();
            match [size(truth.rule(address)), size(inferred.rule(address))] {
                [Some(_), _] if is_padding(&instruction) => {}
                [Some(true_size), Some(size)] if size == true_size => right += 1,
                [Some(_), Some(_)] => wrong.push(address),
                [Some(_), None] => unknown += 1,
                _ => {}
            }
        }
        println!("{right} right, {} wrong and {unknown} unknown", wrong.len());
        assert!(wrong.len() * 1000 < right && unknown * 10 < right, "{wrong:x?}");
    }
}
