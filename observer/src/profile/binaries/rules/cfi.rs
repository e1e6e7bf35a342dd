//! Call frame information: the rules that a compiler has written, in `.eh_frame` or `.debug_frame`.

use super::{Rule, Table, rule::number};
use crate::{
    model::Limit,
    profile::binaries::{elf::Elf, registers::COUNT},
};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, NativeEndian,
    Register, RegisterRule, UnwindContext, UnwindExpression, UnwindOffset, UnwindSection, Vendor,
};
use std::ops::Range;

/// The rules that functions share are parsed again for each. Compilers write about 30 bytes.
const SHARED_RULES_MAX: u64 = 256;
/// Of the expressions at one instruction. A signal frame has 60 bytes.
const EXPRESSIONS_MAX: usize = 1024;
const VENDOR: Vendor =
    if cfg!(target_arch = "aarch64") { Vendor::AArch64 } else { Vendor::Default };

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

struct Function {
    start: u64,
    len: u32,
    offset: u32,
}

pub struct Cfi {
    bytes: Box<[u8]>,
    bases: BaseAddresses,
    is_debug_frame: bool,
    is_32_bit: bool,
    /// In order. Static binaries often lack the linker's own index.
    functions: Box<[Function]>,
}

/// Calls a method with the section, whose two kinds are different types.
macro_rules! with_section {
    ($cfi:ident.$method:ident($argument:expr)) => {{
        macro_rules! call {
            ($kind:ident) => {{
                let mut section = $kind::new(&$cfi.bytes, NativeEndian);
                section.set_vendor(VENDOR);
                section.set_address_size(if $cfi.is_32_bit { 4 } else { 8 });
                $cfi.$method(&section, $argument)
            }};
        }
        if $cfi.is_debug_frame { call!(DebugFrame) } else { call!(EhFrame) }
    }};
}

impl Cfi {
    pub fn of_eh_frame(elf: &Elf, max_size: usize) -> Option<Self> {
        let (address, bytes) = elf.section(".eh_frame").or_else(|| {
            let (address, header) = elf.unwind_header()?;
            let bases = BaseAddresses::default().set_eh_frame_hdr(address);
            let header = EhFrameHdr::new(header, NativeEndian).parse(&bases, 8).ok()?;
            let address = header.eh_frame_ptr().direct().ok()?;
            Some((address, elf.bytes_at(address, u64::MAX)?))
        })?;
        Self::new(elf, bytes, Some(address), max_size)
    }

    pub fn of_debug_frame(elf: &Elf, max_size: usize) -> Option<Self> {
        Self::new(elf, &elf.debug_section(".debug_frame")?, None, max_size)
    }

    /// Only `.eh_frame` has an `address`.
    fn new(elf: &Elf, bytes: &[u8], address: Option<u64>, max_size: usize) -> Option<Self> {
        // The index can be as large as the section.
        Limit::ProfileBinary.allows(bytes.len() <= max_size / 2).then_some(())?;
        let mut cfi = Self {
            bytes: bytes.into(),
            bases: BaseAddresses::default().set_eh_frame(address.unwrap_or(0)),
            is_debug_frame: address.is_none(),
            is_32_bit: elf.is_32_bit,
            functions: Box::default(),
        };
        cfi.functions = with_section!(cfi.index(max_size / 4));
        Some(cfi).filter(|cfi| !cfi.functions.is_empty())
    }

    fn index<'a, S>(&self, section: &S, max_size: usize) -> Box<[Function]>
    where
        S: UnwindSection<Bytes<'a>>,
    {
        let parse_shared = |section: &S, bases: &_, offset: S::Offset| {
            let at = UnwindOffset::into(offset);
            match self.entry_len(at) <= SHARED_RULES_MAX {
                true => section.cie_from_offset(bases, offset),
                false => Err(gimli::Error::NoEntryAtGivenOffset(at as u64)),
            }
        };
        let (mut entries, mut functions) = (section.entries(&self.bases), Vec::new());
        while let Ok(Some(entry)) = entries.next()
            && size_of_val(&*functions) < max_size
        {
            // In `.debug_frame`, a function that the linker has dropped starts at 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(parse_shared)
                && let (start @ 1.., Ok(len @ 1..)) = (fde.initial_address(), fde.len().try_into())
            {
                functions.push(Function { start, len, offset: fde.offset() as u32 });
            }
        }
        functions.sort_unstable_by_key(|function| function.start);
        functions.into()
    }

    /// The bytes of code that it has rules for.
    pub fn code_len(&self) -> u64 {
        self.functions.iter().map(|function| u64::from(function.len)).sum()
    }

    fn find(&self, address: u64) -> Option<&Function> {
        let after = self.functions.partition_point(|function| function.start <= address);
        self.functions[..after].last().filter(|last| address - last.start < last.len.into())
    }

    /// The length that the entry at `offset` claims.
    fn entry_len(&self, offset: usize) -> u64 {
        let word = self.bytes.get(offset..).and_then(|bytes| bytes.first_chunk());
        word.map_or(0, |word| u32::from_ne_bytes(*word).into())
    }

    fn run<'a, S: UnwindSection<Bytes<'a>>>(&self, section: &S, address: u64) -> Option<Rule> {
        let offset = (self.find(address)?.offset as usize).into();
        let fde = section.fde_from_offset(&self.bases, offset, S::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;

        let ours = |it: Register| number(it, self.is_32_bit).filter(|it| usize::from(*it) < COUNT);
        let mut expressions = Vec::new();
        let mut keep = |code: &UnwindExpression<usize>| {
            let (offset, length) = (expressions.len(), code.length);
            (offset + length <= EXPRESSIONS_MAX).then_some(())?;
            expressions.extend_from_slice(self.bytes.get(code.offset..)?.get(..length)?);
            Some(UnwindExpression { offset, length })
        };
        let frame = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                CfaRule::RegisterAndOffset { register: Register(ours(register)?), offset }
            }
            CfaRule::Expression(code) => CfaRule::Expression(keep(code)?),
        };
        let mut registers = Vec::new();
        for (register, rule) in row.registers().filter_map(|(it, rule)| Some((ours(*it)?, rule))) {
            let rule = match rule {
                RegisterRule::Register(other) => {
                    RegisterRule::Register(Register(ours(*other).unwrap_or(u16::MAX)))
                }
                RegisterRule::Expression(code) => RegisterRule::Expression(keep(code)?),
                RegisterRule::ValExpression(code) => RegisterRule::ValExpression(keep(code)?),
                rule => rule.clone(),
            };
            registers.push((register, rule));
        }
        let (registers, expressions) = (registers.into(), expressions.into());
        Some(Rule {
            frame,
            registers,
            expressions,
            is_signal: fde.is_signal_trampoline(),
            function: 0..0,
        })
    }
}

impl Table for Cfi {
    fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.functions)
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        self.find(address).map(|it| it.start..it.start.saturating_add(it.len.into()))
    }

    fn cost(&self, address: u64) -> u64 {
        self.find(address).map_or(0, |function| self.entry_len(function.offset as usize))
    }

    fn rule(&self, address: u64) -> Option<Rule> {
        with_section!(self.run(address))
    }
}
