//! Call frame information: how to get from a function's registers to its caller's.
//!
//! Every register is followed, not only the stack and frame pointers: vfork keeps its return
//! address in one, and lazy binding its frame in another.

use super::{
    elf::Elf,
    registers::{COUNT, RETURN, RETURN_IS_PUSHED, Registers},
};
use crate::{model::Limit, profile::sampler::StackMemory};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, Encoding, EndianSlice,
    EvaluationResult, Location, NativeEndian, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, Value,
};

const ENCODING: Encoding = Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
const EXPRESSION_STEPS_MAX: u32 = 256;
/// The rules that functions share are parsed again for each. Compilers write about 30 bytes.
const SHARED_RULES_MAX: u64 = 256;

struct Function {
    start: u64,
    len: u32,
    offset: u32,
}

/// A binary's `.eh_frame`.
#[derive(Default)]
pub struct Cfi {
    bytes: Box<[u8]>,
    bases: BaseAddresses,
    /// In order. Static binaries often lack the linker's own index.
    functions: Box<[Function]>,
}

/// What holds at one instruction.
pub struct Rule {
    frame: CfaRule<usize>,
    registers: Box<[(u16, RegisterRule<usize>)]>,
    /// The caller was interrupted here, and did not call.
    pub is_signal: bool,
}

pub enum Caller {
    At(Registers),
    /// This function is where the thread began.
    None,
    Unknown,
}

impl Cfi {
    pub fn read(elf: &Elf, max_size: usize) -> Option<Self> {
        let (address, bytes) = elf.section(".eh_frame").or_else(|| {
            let (address, header) = elf.unwind_header()?;
            let bases = BaseAddresses::default().set_eh_frame_hdr(address);
            let header = EhFrameHdr::new(header, NativeEndian).parse(&bases, 8).ok()?;
            let address = header.eh_frame_ptr().direct().ok()?;
            Some((address, elf.bytes_at(address, u64::MAX)?))
        })?;
        // The index can be as large as the section.
        Limit::ProfileBinary.allows(bytes.len() <= max_size / 2).then_some(())?;
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut cfi = Self { bytes: bytes.into(), bases, functions: Box::default() };
        let (section, mut functions) = (cfi.section(), Vec::new());
        let parse_shared = |section: &EhFrame<_>, bases: &_, offset: EhFrameOffset| match cfi
            .entry_len(offset.0)
            <= SHARED_RULES_MAX
        {
            true => section.cie_from_offset(bases, offset),
            false => Err(gimli::Error::NoEntryAtGivenOffset(offset.0 as u64)),
        };
        let mut entries = section.entries(&cfi.bases);
        while let Ok(Some(entry)) = entries.next()
            && size_of_val(&*functions) < max_size / 4
        {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(parse_shared)
                && let Ok(len @ 1..) = fde.len().try_into()
            {
                functions.push(Function {
                    start: fde.initial_address(),
                    len,
                    offset: fde.offset() as u32,
                });
            }
        }
        functions.sort_unstable_by_key(|function| function.start);
        cfi.functions = functions.into();
        Some(cfi)
    }

    fn section(&self) -> EhFrame<EndianSlice<'_, NativeEndian>> {
        let mut section = EhFrame::new(&self.bytes, NativeEndian);
        if cfg!(target_arch = "aarch64") {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        section
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.functions)
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    fn function(&self, address: u64) -> Option<&Function> {
        let after = self.functions.partition_point(|function| function.start <= address);
        self.functions[..after].last().filter(|last| address - last.start < last.len.into())
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        self.function(address).map(|function| function.start)
    }

    /// The length that the entry at `offset` claims.
    fn entry_len(&self, offset: usize) -> u64 {
        let word = self.bytes.get(offset..).and_then(|bytes| bytes.first_chunk());
        word.map_or(0, |word| u32::from_ne_bytes(*word).into())
    }

    /// The most bytes that [`Self::rule`] runs, besides those that functions share.
    pub fn rules_len(&self, address: u64) -> u64 {
        self.function(address).map_or(0, |function| self.entry_len(function.offset as usize))
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let (section, offset) = (self.section(), self.function(address)?.offset as usize);
        let fde = section
            .fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
            .ok()?;
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(&section, &self.bases, &mut context, address).ok()?;
        let followed = row.registers().filter(|(register, _)| usize::from(register.0) < COUNT);
        Some(Rule {
            frame: row.cfa().clone(),
            registers: followed.map(|(register, rule)| (register.0, rule.clone())).collect(),
            is_signal: fde.is_signal_trampoline(),
        })
    }

    pub fn caller(&self, rule: &Rule, registers: &Registers, stack: &StackMemory) -> Caller {
        match rule.registers.iter().find(|(register, _)| *register == RETURN) {
            Some((_, RegisterRule::Undefined)) => Caller::None,
            None if RETURN_IS_PUSHED => Caller::None,
            _ => self.restore(rule, registers, stack).map_or(Caller::Unknown, Caller::At),
        }
    }

    fn restore(
        &self,
        rule: &Rule,
        registers: &Registers,
        stack: &StackMemory,
    ) -> Option<Registers> {
        let frame = match &rule.frame {
            CfaRule::RegisterAndOffset { register, offset } => {
                registers.get(register.0)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(code) => self.evaluate(code, None, registers, stack)?,
        };
        let evaluate = |code| self.evaluate(code, Some(frame), registers, stack);
        let mut caller = *registers;
        for (register, rule) in &rule.registers {
            let value = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => stack.word(frame.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(frame.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => registers.get(other.0),
                RegisterRule::Expression(code) => evaluate(code).and_then(|at| stack.word(at)),
                RegisterRule::ValExpression(code) => evaluate(code),
                _ => None,
            };
            // Most registers will never be needed.
            caller.set(*register, if *register == RETURN { value? } else { value.unwrap_or(0) });
        }
        Some(caller.returned(caller.get(RETURN)?, frame))
    }

    fn evaluate(
        &self,
        code: &UnwindExpression<usize>,
        initial: Option<u64>,
        registers: &Registers,
        stack: &StackMemory,
    ) -> Option<u64> {
        let mut evaluation = code.get(&self.section()).ok()?.evaluation(ENCODING);
        evaluation.set_max_iterations(EXPRESSION_STEPS_MAX);
        if let Some(initial) = initial {
            evaluation.set_initial_value(initial);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(stack.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}

impl Rule {
    pub fn size(&self) -> usize {
        size_of_val(&*self.registers)
    }
}
