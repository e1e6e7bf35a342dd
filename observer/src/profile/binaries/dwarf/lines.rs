//! The source files of one unit.

use super::{Bytes, Failure, Line};
use crate::profile::model::printable;
use foldhash::HashMap;
use gimli::{LineProgramHeader, UnitRef};
use std::{path::PathBuf, sync::Arc};

pub struct Files<'u, 'a> {
    unit: UnitRef<'u, Bytes<'a>>,
    header: &'u LineProgramHeader<Bytes<'a>>,
    paths: HashMap<u64, Option<Arc<str>>>,
    growth: usize,
}

impl<'u, 'a> Files<'u, 'a> {
    pub fn new(unit: UnitRef<'u, Bytes<'a>>) -> Result<Self, Failure> {
        let header = unit.unit.line_program.as_ref().ok_or(Failure::Unreadable)?.header();
        Ok(Self { unit, header, paths: HashMap::default(), growth: 0 })
    }

    /// The bytes of paths since the last call.
    pub fn take_growth(&mut self) -> usize {
        std::mem::take(&mut self.growth)
    }

    pub fn line(&mut self, index: u64, number: u64) -> Option<Line> {
        let (Self { unit, header, paths, growth }, number) = (self, number.try_into().ok()?);
        let file = header.file(index)?;
        let path = paths.entry(index).or_insert_with(|| {
            // Folder 0 is where the compiler ran.
            let folder = file.directory(header).filter(|_| file.directory_index() != 0);
            let parts =
                folder.into_iter().chain([file.path_name()]).map(|it| unit.attr_string(it).ok());
            let parts = unit.comp_dir.map(Some).into_iter().chain(parts);
            let path: PathBuf =
                parts.map(|it| Some(printable(&it?.to_string_lossy()))).collect::<Option<_>>()?;
            *growth += 64 + path.as_os_str().len();
            Some(printable(&PathBuf::from_iter(path.components()).to_string_lossy()).into())
        });
        Some((path.clone()?, number))
    }
}
