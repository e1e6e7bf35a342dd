//! Finds the offsets of kernel fields in BTF.
//!
//! aya keeps member offsets private, and the libraries that show them build the whole type graph,
//! which takes a fifth of a second and 70 MB. This indexes the raw bytes and decodes on demand.

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use observer_common::ABSENT;

const MAGIC: u16 = 0xeb9f;
const TYPE_BYTES: usize = 12;
const MEMBER_BYTES: usize = 12;
/// Bounds chains of typedefs and of anonymous members, which are never long.
const MAX_DEPTH: usize = 8;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    has_bitfields: bool,
    size_or_type: u32,
    /// Members, enumerators and the like.
    body: &'a [u8],
}

impl<'a> Type<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let info = word(bytes, 1)?;
        let (kind, count) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
        let body_len = match kind {
            kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
            kind::ARRAY => 12,
            kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 12 * count,
            kind::ENUM | kind::PROTOTYPE => 8 * count,
            ..kind::ENUM64 => 0,
            _ => return None,
        };
        let body = bytes.get(TYPE_BYTES..TYPE_BYTES + body_len)?;
        let (name, size_or_type) = (word(bytes, 0)?, word(bytes, 2)?);
        Some(Self { name, kind, has_bitfields: info >> 31 == 1, size_or_type, body })
    }
}

struct Btf<'a> {
    strings: &'a [u8],
    /// By id, less one.
    types: Vec<Type<'a>>,
    structs: HashMap<&'a [u8], u32>,
    enumerators: HashMap<&'a [u8], u32>,
}

impl<'a> Btf<'a> {
    /// Indexes the structs and enumerators that are `wanted`.
    fn parse(bytes: &'a [u8], wanted: &HashSet<&[u8]>) -> Option<Self> {
        bytes.first_chunk().filter(|magic| u16::from_ne_bytes(**magic) == MAGIC)?;
        let section = |at: usize| {
            let start = word(bytes, 1)? as usize + word(bytes, at)? as usize;
            bytes.get(start..)?.get(..word(bytes, at + 1)? as usize)
        };
        let (mut rest, strings) = (section(2)?, section(4)?);
        let (types, structs, enumerators) = Default::default();
        let mut btf = Self { strings, types, structs, enumerators };
        while !rest.is_empty() {
            let parsed = Type::parse(rest)?;
            rest = &rest[TYPE_BYTES + parsed.body.len()..];
            btf.types.push(parsed);
            if parsed.kind == kind::STRUCT && wanted.contains(btf.string(parsed.name)) {
                btf.structs.entry(btf.string(parsed.name)).or_insert(btf.types.len() as u32);
            } else if parsed.kind == kind::ENUM {
                for enumerator in parsed.body.chunks_exact(8) {
                    let name = btf.string(word(enumerator, 0)?);
                    if wanted.contains(name) {
                        btf.enumerators.insert(name, word(enumerator, 1)?);
                    }
                }
            }
        }
        Some(btf)
    }

    fn string(&self, at: u32) -> &'a [u8] {
        let rest = self.strings.get(at as usize..).unwrap_or_default();
        rest.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    /// The type behind any typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_DEPTH {
            let found = *self.types.get(id.checked_sub(1)? as usize)?;
            match found.kind {
                kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG => id = found.size_or_type,
                _ => return Some(found),
            }
        }
        None
    }

    /// The offset and type of a member, which may be inside anonymous ones.
    fn member(&self, of: u32, name: &str, searched: &mut Vec<u32>) -> Option<(u32, u32)> {
        let of_type =
            self.resolve(of).filter(|of| matches!(of.kind, kind::STRUCT | kind::UNION))?;
        if searched.contains(&of) || searched.len() > 1024 {
            return None;
        }
        searched.push(of);
        of_type.body.chunks_exact(MEMBER_BYTES).find_map(|member| {
            let (id, position) = (word(member, 1)?, word(member, 2)?);
            if of_type.has_bitfields && position >> 24 != 0 {
                return None;
            }
            match self.string(word(member, 0)?) {
                [] => {
                    let (offset, id) = self.member(id, name, searched)?;
                    Some((offset.checked_add(position / 8)?, id))
                }
                own => (own == name.as_bytes()).then_some((position / 8, id)),
            }
        })
    }

    fn element(&self, array: u32, index: &str) -> Option<(u32, u32)> {
        let array = self.resolve(array).filter(|array| array.kind == kind::ARRAY)?;
        let index =
            index.parse().ok().or_else(|| self.enumerators.get(index.as_bytes()).copied())?;
        let id = word(array.body, 0)?;
        let element = self.resolve(id)?;
        let size = if element.kind == kind::POINTER { 8 } else { element.size_or_type };
        Some((size.checked_mul(index)?, id))
    }

    fn offset(&self, path: &str) -> Option<u32> {
        let Some((root, steps)) = path.split_once('.') else {
            let size = |id: &u32| Some(self.resolve(*id)?.size_or_type);
            let value = || self.enumerators.get(path.as_bytes()).copied();
            return self.structs.get(path.as_bytes()).and_then(size).or_else(value);
        };
        let (mut total, mut id) = (0u32, *self.structs.get(root.as_bytes())?);
        for step in steps.split(['.', '[']) {
            let (offset, inner) = match step.strip_suffix(']') {
                Some(index) => self.element(id, index)?,
                None => self.member(id, step, &mut Vec::new())?,
            };
            (total, id) = (total.checked_add(offset)?, inner);
        }
        Some(total)
    }
}

/// The offset of each of `paths`, written as `observer_common::FIELD_PATHS` are.
pub fn offsets(bytes: &[u8], paths: &[&str]) -> Result<Vec<u32>> {
    let words = paths.iter().flat_map(|path| path.split(['?', '|', '.', '[', ']']));
    let wanted = words.filter(|word| !word.is_empty()).map(str::as_bytes).collect();
    let btf = Btf::parse(bytes, &wanted)
        .context("the kernel's BTF is damaged, or newer than this release: upgrade observer")?;
    let offset = |path: &&str| {
        let optional = path.strip_prefix('?');
        let found = optional.unwrap_or(path).split('|').find_map(|path| btf.offset(path));
        found.or(optional.map(|_| ABSENT)).with_context(|| {
            format!(
                "this kernel has no field {path}: observer needs Linux 5.10 or later with cgroups"
            )
        })
    };
    paths.iter().map(offset).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct s { int a; union { int b; }; pair c[2]; }`, where `pair` is a typedef of an 8-byte
    /// struct whose second half is `b`; and `enum { ONE = 1 }`.
    fn sample() -> Vec<u8> {
        let strings = b"\0s\0a\0b\0c\0ONE\0";
        let info = |kind: u32, count: u32| kind << 24 | count;
        let types: [&[u32]; 7] = [
            &[0, info(kind::INT, 0), 4, 32],
            &[0, info(kind::UNION, 1), 4, 5, 1, 0],
            &[0, info(kind::STRUCT, 1), 8, 5, 1, 32],
            &[0, info(kind::TYPEDEF, 0), 3],
            &[0, info(kind::ARRAY, 0), 0, 4, 1, 2],
            &[1, info(kind::STRUCT, 3), 24, 3, 1, 0, 0, 2, 32, 7, 5, 64],
            &[0, info(kind::ENUM, 1), 4, 9, 1],
        ];
        let types = types.concat();
        let types_len = types.len() as u32 * 4;
        let header = [24, 0, types_len, types_len, strings.len() as u32];
        let (header, types) = (bytemuck::cast_slice(&header), bytemuck::cast_slice(&types));
        [&MAGIC.to_ne_bytes()[..], &[1, 0], header, types, strings].concat()
    }

    #[test]
    fn finds_members_through_unions_typedefs_and_arrays() {
        let paths = ["s.a", "s.b", "s.c[ONE].b", "s.gone|s.c[0]", "?s.gone", "s", "ONE", "?TWO"];
        assert_eq!(offsets(&sample(), &paths).unwrap(), [0, 4, 20, 8, ABSENT, 24, 1, ABSENT]);
        assert!(offsets(&sample(), &["s.gone"]).unwrap_err().to_string().contains("s.gone"));
        assert!(offsets(&sample()[..40], &paths).unwrap_err().to_string().contains("damaged"));
    }
}
