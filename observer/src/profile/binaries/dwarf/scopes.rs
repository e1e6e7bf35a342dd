//! The namespaces and classes of one unit. They qualify a function that has no name for the linker,
//! as is so of every one that only its own file can call.

use super::Bytes;
use gimli::{UnitOffset, UnitRef};
use std::ops::Range;

const SCOPES_MAX: usize = 1 << 16;
const DEPTH_MAX: usize = 16;

struct Scope<'a> {
    /// The offsets of the entries in it.
    entries: Range<usize>,
    name: &'a [u8],
    outer: Option<usize>,
}

/// In the order of their starts.
#[derive(Default)]
pub struct Scopes<'a>(Vec<Scope<'a>>);

impl<'a> Scopes<'a> {
    pub fn read(unit: UnitRef<'_, Bytes<'a>>) -> Self {
        let (mut scopes, mut entries) = (Vec::<Scope>::new(), unit.entries());
        // Each with its depth in the tree.
        let mut open = Vec::<(usize, isize)>::new();
        while let Ok(Some(entry)) = entries.next_dfs() {
            let at = entry.offset().0;
            while let Some((ended, _)) = open.pop_if(|(_, depth)| *depth >= entry.depth()) {
                scopes[ended].entries.end = at;
            }
            let unnamed: &[u8] = match entry.tag() {
                gimli::DW_TAG_namespace => b"(anonymous namespace)",
                gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type => b"{unnamed type}",
                _ => continue,
            };
            if entry.has_children() && scopes.len() < SCOPES_MAX && open.len() < DEPTH_MAX {
                let name = entry.attr_value(gimli::DW_AT_name).map(|it| unit.attr_string(it));
                let name = name.and_then(Result::ok).map_or(unnamed, |it| it.slice());
                let outer = open.last().map(|(outer, _)| *outer);
                open.push((scopes.len(), entry.depth()));
                scopes.push(Scope { entries: at..usize::MAX, name, outer });
            }
        }
        Self(scopes)
    }

    /// The names of those that hold `entry`, innermost first.
    pub fn around(&self, entry: UnitOffset) -> impl Iterator<Item = &'a [u8]> {
        let last = self.0.partition_point(|scope| scope.entries.start < entry.0).checked_sub(1);
        let outwards = std::iter::successors(last, |at| self.0[*at].outer).map(|at| &self.0[at]);
        outwards.filter(move |scope| scope.entries.contains(&entry.0)).map(|scope| scope.name)
    }
}
