//! The code objects that the probe has sent, and their frames.

use super::lines;
use crate::{
    model::Limit,
    profile::model::{Frame, FrameKind, printable},
};
use foldhash::HashMap;
use observer_common::{PYTHON_PERIOD_BITS, PythonCode, PythonFrame, PythonText};
use std::sync::Arc;

/// By then the probe has sent it again, if it is still in use.
const KEPT_NS: u64 = 2 << PYTHON_PERIOD_BITS;

struct Code {
    name: String,
    file: String,
    minor: u8,
    first_line: u32,
    lines: Box<[u8]>,
    /// By position.
    frames: HashMap<u64, Arc<Frame>>,
    size: usize,
    sent_ns: u64,
}

pub struct Codes {
    codes: HashMap<u64, Code>,
    size: usize,
    max_size: usize,
}

fn decode(PythonText { len, width, words }: &PythonText) -> String {
    let bytes = bytemuck::cast_slice::<_, u8>(words).get(..*len as usize).unwrap_or_default();
    let units = bytes.chunks((*width as usize).clamp(1, 4));
    let numbers =
        units.map(|unit| unit.iter().rev().fold(0, |sum, byte| sum << 8 | u32::from(*byte)));
    numbers.map(|number| char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

impl Codes {
    pub fn new(max_size: usize) -> Self {
        Self { codes: HashMap::default(), size: 0, max_size }
    }

    pub fn define(&mut self, record: &[u8]) {
        let Some((head, lines)) = record.split_at_checked(size_of::<PythonCode>()) else { return };
        let PythonCode { id, minor, first_line, time_ns, texts, .. } =
            bytemuck::pod_read_unaligned(head);
        let [name, file, qualified] = texts.each_ref().map(decode);
        // `functools.wraps` gives a function the qualified name of another.
        let is_its_own = qualified.strip_suffix(&name).is_some_and(|owner| owner.ends_with('.'));
        let (name, file) = (if is_its_own { qualified } else { name }, printable(&file));
        if let Some(known) = self.codes.get_mut(&id)
            && known.name.len() >= name.len()
            && known.lines.len() >= lines.len()
        {
            known.sent_ns = time_ns;
            return;
        }
        let size = 2 * size_of::<Code>() + name.len() + file.len() + lines.len();
        let (lines, frames) = (lines.into(), HashMap::default());
        let code = Code { name, file, minor, first_line, lines, frames, size, sent_ns: time_ns };
        self.size += size;
        self.size -= self.codes.insert(id, code).map_or(0, |old| old.size);
        self.make_room();
    }

    pub fn frame(&mut self, PythonFrame { code, position }: PythonFrame) -> Option<Arc<Frame>> {
        self.make_room();
        let Code { name, file, minor, first_line, lines, frames, size, .. } =
            self.codes.get_mut(&code)?;
        let frame = frames.entry(position).or_insert_with(|| {
            let line = lines::line(*minor, lines, *first_line, position).unwrap_or(0);
            let frame = Frame::new(name, FrameKind::Source { file: file.clone(), line });
            (*size, self.size) = (*size + frame.size(), self.size + frame.size());
            frame
        });
        Some(frame.clone())
    }

    /// Forgets the half that was sent longest ago.
    fn make_room(&mut self) {
        while !Limit::ProfilePythonNames.allows(self.size <= self.max_size) {
            let mut times = Vec::from_iter(self.codes.values().map(|code| code.sent_ns));
            let middle_ns = *times.select_nth_unstable(self.codes.len() / 2).1;
            self.keep_from(middle_ns.saturating_add(1));
        }
    }

    pub fn expire(&mut self, time_ns: u64) {
        self.keep_from(time_ns.saturating_sub(KEPT_NS));
    }

    fn keep_from(&mut self, time_ns: u64) {
        self.codes.retain(|_, code| code.sent_ns >= time_ns && code.sent_ns < u64::MAX);
        self.size = self.codes.values().map(|code| code.size).sum();
    }
}

/// For the fuzzer: `bytes` are a version, a text and a line table.
#[cfg(any(test, fuzzing))]
pub fn parse_python_code(bytes: &[u8]) {
    let mut code: PythonCode = bytemuck::Zeroable::zeroed();
    let Some((text, lines)) = bytes.split_first_chunk::<24>() else { return };
    bytemuck::bytes_of_mut(&mut code.texts[0])[..text.len()].copy_from_slice(text);
    code.minor = text[23] % 16;
    let mut codes = Codes::new(4096);
    for position in (0..600).step_by(14) {
        codes.define(&[bytemuck::bytes_of(&code), lines].concat());
        codes.frame(PythonFrame { code: 0, position });
    }
}
