//! Recognises CPython in a binary, from what even a stripped one exports.

use super::layout;
use crate::profile::binaries::{Interpreter, elf::Elf};
use observer_common::PythonLayout;
use std::ops::Range;

/// All that the executable of a shared build does is to call this.
const MAIN: &str = "Py_BytesMain";
const LOOP_MAX: u64 = 256 << 10;
/// A release candidate has the layout of its release.
const CANDIDATE: u64 = 0xc;

/// Such an executable, with the address of its pointer to [`MAIN`].
pub struct Launcher(pub u64);

/// Its addresses are the file's own.
#[derive(Clone, PartialEq)]
pub struct Library {
    /// Or why its frames cannot be read, for the user.
    pub layout: Result<PythonLayout, String>,
    /// `_PyRuntime`.
    pub state: u64,
    pub main: Option<u64>,
    /// One in each part of `_PyEval_EvalFrameDefault`, the interpreter's loop.
    pub in_loop: [u64; 2],
}

pub fn detect(elf: &Elf) -> Option<Interpreter> {
    match Library::detect(elf) {
        Some(library) => Some(Box::new(library)),
        None => Some(Box::new(Launcher(elf.import_slot(MAIN)?))),
    }
}

impl Library {
    fn detect(elf: &Elf) -> Option<Self> {
        // One that is linked with its C library exports nothing.
        let own_section = elf.find_section(".PyRuntime").map(|section| section.address);
        let all = own_section.map(|_| elf.symbols()).into_iter().flatten();
        let symbols = elf
            .exports()
            .chain(all)
            .filter(|it| it.name.starts_with(b"Py") || it.name.starts_with(b"_Py"));
        let symbols = Vec::from_iter(symbols.take(1 << 14));
        let find = |name: &str| symbols.iter().find(|symbol| symbol.name == name.as_bytes());
        let word =
            |address: u64| Some(u64::from_ne_bytes(*elf.bytes_at(address, 8)?.first_chunk()?));
        own_section.or(find("Py_GetVersion").and(find("PyEval_EvalCode")).map(|it| it.address))?;

        let state = find("_PyRuntime").map(|symbol| symbol.address).or(own_section).unwrap_or(0);
        // From 3.13 it begins with a cookie, the version, whether it has no GIL, and offsets.
        let is_described = word(state) == Some(u64::from_ne_bytes(*b"xdebugpy"));
        let stated = |offset: u64| word(state.checked_add(offset)?).filter(|_| is_described);
        let version = stated(8).or_else(|| word(find("Py_Version")?.address));
        let (major, minor, level) = match version {
            Some(version) => (version >> 24, version >> 16 & 0xff, version >> 4 & 0xf),
            None if find("Py_NewRef").is_some() => (3, 10, CANDIDATE),
            None if find("PyFrame_GetCode").is_some() => (3, 9, CANDIDATE),
            None => (0, 0, CANDIDATE),
        };
        let known = layout::of(minor as u32, stated)
            .filter(|_| major == 3 && level >= CANDIDATE && state != 0);
        let layout = match (known, stated(16)) {
            _ if elf.is_32_bit => Err("a 32-bit Python has only native frames: run a 64-bit one".into()),
            (_, Some(1..)) => Err(format!("the free-threaded Python {major}.{minor} has only native frames: run a build with the GIL to see its functions")),
            (Some(layout), _) => Ok(layout),
            _ if major == 0 => Err("a Python older than 3.9, or one that hides its symbols, has only native frames: run a later one".into()),
            _ => {
                let preview = if level < CANDIDATE { "a preview of " } else { "" };
                Err(format!("{preview}Python {major}.{minor} is unknown to this observer, so it has only native frames: upgrade the observer"))
            }
        };
        let hot = find("_PyEval_EvalFrameDefault")
            .map_or(0..0, |it| it.address..it.address.saturating_add(it.size));
        let cold = (minor == 9).then(|| cold_part(elf, &hot)).flatten();
        let in_loop = [hot.start, cold.unwrap_or(hot.start)];
        Some(Self { layout, state, main: find(MAIN).map(|symbol| symbol.address), in_loop })
    }
}

/// Only Python 3.9 leaves no mark on the C stack, so there the loop's frames are known by their code.
/// GCC moves the rare paths of x86_64 code far away, and conditional jumps lead nowhere else outside.
fn cold_part(elf: &Elf, hot: &Range<u64>) -> Option<u64> {
    let code = elf.bytes_at(hot.start, (hot.end - hot.start).min(LOOP_MAX))?;
    let jumps = (6..).zip(code.array_windows()).filter_map(|(end, bytes)| match *bytes {
        [0x0f, 0x80..=0x8f, a, b, c, d] => {
            Some(hot.start.wrapping_add_signed(end + i64::from(i32::from_le_bytes([a, b, c, d]))))
        }
        _ => None,
    });
    let is_code = |address: &u64| {
        elf.segments().take(16).any(|it| it.executable && it.place_of(*address).is_some())
    };
    let mut targets = Vec::from_iter(jumps.filter(|target| !hot.contains(target)).filter(is_code));
    targets.sort_unstable();
    targets.get(targets.len() / 2).copied().filter(|_| targets.len() >= 16)
}
