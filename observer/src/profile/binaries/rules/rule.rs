//! What holds at one instruction, and how to apply it.

use crate::profile::{
    binaries::registers::{
        FP, IN_SIGNAL_CONTEXT, OF_32_BIT, PC, RETURN, RETURN_IS_PUSHED, Registers, SP,
    },
    sampler::StackMemory,
};
use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Expression, Location, NativeEndian, Register,
    RegisterRule, UnwindExpression, Value,
};
use std::ops::Range;

const EXPRESSION_STEPS_MAX: u32 = 256;

pub struct Rule {
    /// How to find the caller's stack pointer, from which saved registers are counted.
    pub(super) frame: CfaRule<usize>,
    pub(super) registers: Box<[(u16, RegisterRule<usize>)]>,
    /// The bytes of the expressions in those two.
    pub(super) expressions: Box<[u8]>,
    /// The caller was interrupted here, and did not call.
    pub is_signal: bool,
    /// As the file counts addresses; empty if it is not known.
    pub function: Range<u64>,
}

#[cfg_attr(target_arch = "aarch64", expect(clippy::large_enum_variant, reason = "none is kept"))]
pub enum Caller {
    At(Registers),
    /// This function is where the thread began.
    None,
    Unknown,
}

/// Our number for a register that a table names.
pub(super) fn number(register: Register, is_32_bit: bool) -> Option<u16> {
    if is_32_bit { OF_32_BIT.get(usize::from(register.0)).copied() } else { Some(register.0) }
}

impl Rule {
    /// The frame ends `size` bytes after `base`. Each saved register has its offset from that end.
    pub fn plain(base: u16, size: i64, saved: impl IntoIterator<Item = (u16, i64)>) -> Self {
        Self {
            frame: CfaRule::RegisterAndOffset { register: Register(base), offset: size },
            registers: saved.into_iter().map(|(it, at)| (it, RegisterRule::Offset(at))).collect(),
            expressions: Box::default(),
            is_signal: false,
            function: 0..0,
        }
    }

    pub fn root() -> Self {
        Self { registers: [(RETURN, RegisterRule::Undefined)].into(), ..Self::plain(SP, 0, []) }
    }

    /// For a frame that the kernel has put on the stack, `size` bytes after the stack pointer.
    pub fn signal(size: i64) -> Self {
        Self { is_signal: true, ..Self::plain(SP, size, IN_SIGNAL_CONTEXT) }
    }

    pub fn size(&self) -> usize {
        size_of_val(&*self.registers) + self.expressions.len()
    }

    fn of(&self, register: u16) -> Option<&RegisterRule<usize>> {
        self.registers.iter().find(|(it, _)| *it == register).map(|(_, rule)| rule)
    }

    /// The stack pointer of a function that keeps a frame pointer, which points at its caller's.
    pub fn sp_by_frame_pointer(&self, fp: u64) -> Option<u64> {
        match (&self.frame, self.of(FP)?) {
            (
                CfaRule::RegisterAndOffset { register: Register(SP), offset },
                RegisterRule::Offset(at),
            ) => Some(fp.wrapping_sub(*at as u64).wrapping_sub(*offset as u64)),
            _ => None,
        }
    }

    pub fn caller(&self, registers: &Registers, stack: &StackMemory) -> Caller {
        match self.of(RETURN) {
            Some(RegisterRule::Undefined) => Caller::None,
            None if RETURN_IS_PUSHED => Caller::None,
            _ => self.restore(registers, stack).map_or(Caller::Unknown, Caller::At),
        }
    }

    fn restore(&self, registers: &Registers, stack: &StackMemory) -> Option<Registers> {
        let frame = match &self.frame {
            CfaRule::RegisterAndOffset { register, offset } => {
                registers.get(register.0)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(code) => self.evaluate(code, None, registers, stack)?,
        };
        let evaluate = |code| self.evaluate(code, Some(frame), registers, stack);
        let read = |address| stack.word(address, registers.word_len);
        let mut caller = *registers;
        // The rules of glibc's lazy binder for arm64 leave out the two words that a stub has pushed.
        let is_binder = !RETURN_IS_PUSHED && self.of(RETURN) == Some(&RegisterRule::Offset(8));
        caller.set(SP, frame.wrapping_add(if is_binder { 16 } else { 0 }));
        for (register, rule) in &self.registers {
            let value = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => read(frame.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(frame.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => registers.get(other.0),
                RegisterRule::Expression(code) => evaluate(code).and_then(read),
                RegisterRule::ValExpression(code) => evaluate(code),
                _ => None,
            };
            // Most registers will never be needed.
            let unknown = match *register {
                RETURN => None,
                SP => Some(frame),
                _ => Some(0),
            };
            caller.set(*register, value.or(unknown)?);
        }
        let address = caller.get(if self.of(PC).is_some() { PC } else { RETURN })?;
        Some(caller.returned(address, caller.sp()))
    }

    fn evaluate(
        &self,
        code: &UnwindExpression<usize>,
        initial: Option<u64>,
        registers: &Registers,
        stack: &StackMemory,
    ) -> Option<u64> {
        let code = self.expressions.get(code.offset..)?.get(..code.length)?;
        let address_size = registers.word_len;
        let encoding = Encoding { address_size, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = Expression(EndianSlice::new(code, NativeEndian)).evaluation(encoding);
        evaluation.set_max_iterations(EXPRESSION_STEPS_MAX);
        if let Some(initial) = initial {
            evaluation.set_initial_value(initial);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    evaluation.resume_with_memory(Value::Generic(stack.word(address, size)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = registers.get(number(register, address_size == 4)?)?;
                    evaluation.resume_with_register(Value::Generic(value))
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
