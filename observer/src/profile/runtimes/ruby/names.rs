//! Names a frame as Ruby 3.4's backtraces do: `block in Shop::Cart#total`.

use super::{
    lines,
    objects::{CLASS, MODULE, Objects},
};
use crate::profile::model::{Frame, FrameKind, printable};
use observer_common::{RubyFrame, is_ruby_code, is_ruby_method_entry, ruby_fingerprint};
use std::sync::Arc;

/// Instance variables of a class that are searched for its name, before Ruby 3.3.
const VARIABLES_MAX: u64 = 256;

pub struct Names<'a> {
    pub objects: Objects<'a>,
    pub id_table: u64,
    /// The address of `ruby_current_vm_ptr`.
    pub vm_pointer: Option<u64>,
}

impl Names<'_> {
    /// `None` if what the frame pointed at has gone. A class that cannot be told is left out.
    pub fn frame(&self, frame: &RubyFrame) -> Option<Arc<Frame>> {
        if frame.body == 0 {
            let name = self.id_name(frame.label)?;
            let name = self.owner(frame, &name).unwrap_or_default() + &name;
            return Some(Frame::new(&name, FrameKind::Source { file: String::new(), line: 0 }));
        }
        let objects = &self.objects;
        let location = frame.body.checked_add(objects.layout.body_location)?;
        let [_, base_label, _] = objects.words(location)?;
        let (label, base) = (objects.string(frame.label)?, objects.string(base_label)?);
        let file = objects.string(frame.path)?;
        let line = lines::line(objects, frame.body, frame.pc)?;
        // If all is still as it was at the tick, so is what was read in between. Addresses alone
        // do not show that: those of freed code are soon used again.
        let ([flags, _, body], [_, base_now, label_now]) =
            (objects.words(frame.code)?, objects.words(location)?);
        let has_print =
            |string, print| objects.words(string).map(|w| ruby_fingerprint(&w)) == Some(print);
        let is_unchanged = is_ruby_code(flags)
            && (body, base_now, label_now) == (frame.body, base_label, frame.label)
            && (frame.label_print == 0 || has_print(frame.label, frame.label_print))
            && has_print(frame.path, frame.path_print);
        if !is_unchanged {
            return None;
        }
        let name = match (label.strip_suffix(&base), self.owner(frame, &base)) {
            (Some(block_in), Some(owner)) => format!("{block_in}{owner}{base}"),
            _ => label,
        };
        Some(Frame::new(&name, FrameKind::Source { file: printable(&file), line }))
    }

    fn id_name(&self, id: u64) -> Option<String> {
        self.objects.id_name(self.id_table, Some(id).filter(|id| *id != 0)?)
    }

    /// `Class#` or `Class.`, if the frame's method entry is still there and is that of `method`.
    /// The block of a `define_method` runs under an entry that is not its own.
    fn owner(&self, frame: &RubyFrame, method: &str) -> Option<String> {
        let objects = &self.objects;
        let is_unchanged = || {
            objects.words(frame.method).is_some_and(|[flags, _, definition, _, owner]| {
                is_ruby_method_entry(flags)
                    && (definition, owner) == (frame.definition, frame.owner)
            })
        };
        let id = frame.definition.wrapping_add(objects.layout.definition_name);
        if frame.method == 0 || self.id_name(objects.word(id)?)? != method {
            return None;
        }
        let flags = objects.flags(frame.owner, &[CLASS, MODULE])?;
        let is_singleton = flags & objects.layout.singleton_flag != 0 && flags & 0x1f == CLASS;
        let owner = if is_singleton {
            let slot = self.slot(frame.owner, objects.layout.class_attached, "__attached__")?;
            objects.follow(slot, |attached| self.class_name(attached))? + "."
        } else {
            self.class_name(frame.owner)? + "#"
        };
        // A dead entry looks unchanged until it is swept, which may be after its class was.
        let marks = objects.layout.class_marks().map(|offset| objects.word(frame.owner + offset));
        (marks == frame.owner_marks.map(Some) && is_unchanged()).then_some(owner)
    }

    fn class_name(&self, class: u64) -> Option<String> {
        self.objects.flags(class, &[CLASS, MODULE])?;
        let slot = self.slot(class, self.objects.layout.class_path, "__classpath__")?;
        // An anonymous class is named by its address, which would split its stacks.
        self.objects.follow(slot, |name| self.objects.string(name)).filter(|n| !n.starts_with('#'))
    }

    /// The address of a field of `class` that older versions keep in a hidden instance variable.
    fn slot(&self, class: u64, offset: u64, variable: &str) -> Option<u64> {
        match (offset, self.objects.layout.vm_shapes) {
            (0, 0) => self.slot_in_table(class, variable),
            (0, shapes) => self.slot_by_shape(class, shapes, variable),
            _ => Some(class + offset),
        }
    }

    /// Ruby 3.1: the class's extension points at an `st_table`, with entries of three words.
    fn slot_in_table(&self, class: u64, variable: &str) -> Option<u64> {
        const DELETED: u64 = u64::MAX;
        let objects = &self.objects;
        let table = objects.word(objects.word(class + 24)?.wrapping_add(8))?;
        let [first, end, entries] = objects.words(table.wrapping_add(32))?;
        (first..end).take(VARIABLES_MAX as usize).find_map(|index| {
            let entry = entries.wrapping_add(index.wrapping_mul(24));
            let [hash, id] = objects.words(entry)?;
            (hash != DELETED && self.id_name(id)? == variable).then_some(entry + 16)
        })
    }

    /// Ruby 3.2: each shape of four words names one variable, and the shape without it.
    fn slot_by_shape(&self, class: u64, vm_shapes: u64, variable: &str) -> Option<u64> {
        let objects = &self.objects;
        let shapes = objects.word(objects.word(self.vm_pointer?)?.wrapping_add(vm_shapes))?;
        let [flags, _, _, _, values] = objects.words(class)?;
        let mut shape = flags >> 32;
        for _ in 0..VARIABLES_MAX {
            let [_, id, count, parent] = objects.words(shapes.wrapping_add(shape * 32))?;
            if self.id_name(id).is_some_and(|name| name == variable) {
                return Some(values.wrapping_add(u64::from((count as u32).checked_sub(1)?) * 8));
            }
            shape = Some(parent >> 32).filter(|parent| *parent != u64::from(u32::MAX))?;
        }
        None
    }
}
