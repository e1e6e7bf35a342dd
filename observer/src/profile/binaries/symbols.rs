//! The names of a binary's functions, by address.

use super::elf::{Elf, Symbol};
use crate::model::Limit;
use std::{borrow::Cow, ops::Range};

struct Entry {
    address: u64,
    size: u32,
    /// Of aliases, the lowest wins: `malloc`, and not `__libc_malloc`.
    rank: u16,
    name_len: u16,
    name_at: u32,
}

pub struct Symbols {
    /// In order, and one for each address, once `seal` has been called.
    entries: Vec<Entry>,
    names: Vec<u8>,
    max_size: usize,
    /// Code that has its names from elsewhere.
    pub skipped: Range<u64>,
}

impl Symbols {
    pub fn new(max_size: usize) -> Self {
        // An entry has 32 bits for the place of its name.
        let max_size = max_size.min(u32::MAX as usize);
        Self { entries: Vec::new(), names: Vec::new(), max_size, skipped: 0..0 }
    }

    /// Leaves it out if there is no room.
    pub fn add(&mut self, symbol: &Symbol) {
        let name = symbol.name;
        if self.size() + size_of::<Entry>() + name.len() > self.max_size {
            return;
        }
        let underscores = name.iter().take_while(|byte| **byte == b'_').count().min(3) as u16;
        let name_len = name.len().min(4095) as u16;
        self.entries.push(Entry {
            address: symbol.address,
            size: symbol.size.try_into().unwrap_or(u32::MAX),
            rank: u16::from(symbol.size == 0) << 15
                | underscores << 13
                | u16::from(symbol.is_local) << 12
                | name_len,
            name_len,
            name_at: self.names.len() as u32,
        });
        self.names.extend_from_slice(&name[..name_len.into()]);
    }

    /// Adds none if they do not all fit. Names can overlap in a file, so they may far outgrow it.
    pub fn add_all(&mut self, elf: &Elf) {
        let skipped = self.skipped.clone();
        let functions = elf.symbols().filter(|it| it.is_code && !skipped.contains(&it.address));
        let (mut count, mut names) = (0, 0);
        let fits = functions.clone().all(|symbol| {
            (count, names) = (count + 1, names + symbol.name.len());
            self.size() + count * size_of::<Entry>() + names <= self.max_size
        });
        if Limit::ProfileBinary.allows(fits) {
            self.entries.reserve_exact(count);
            self.names.reserve_exact(names);
            functions.for_each(|symbol| self.add(&symbol));
        }
    }

    pub fn seal(&mut self) {
        self.entries.sort_unstable_by_key(|entry| (entry.address, entry.rank, entry.name_at));
        self.entries.dedup_by_key(|entry| entry.address);
        self.entries.shrink_to_fit();
        self.names.shrink_to_fit();
    }

    pub fn size(&self) -> usize {
        size_of_val(&*self.entries) + self.names.len()
    }

    /// The start and name of the function that holds `address`. A symbol with no size holds only
    /// its own address, so that code with no symbol never gets its neighbour's name.
    pub fn find(&self, address: u64) -> Option<(u64, Cow<'_, str>)> {
        let after = self.entries.partition_point(|entry| entry.address <= address);
        let entry = self.entries[..after].last()?;
        let name = &self.names[entry.name_at as usize..][..entry.name_len.into()];
        (address - entry.address < u64::from(entry.size.max(1)))
            .then(|| (entry.address, demangle(name)))
    }
}

pub fn demangle(name: &[u8]) -> Cow<'_, str> {
    let Ok(name) = str::from_utf8(name) else { return String::from_utf8_lossy(name) };
    let name = name.split_once("@@").or(name.split_once("@GLIBC")).map_or(name, |parts| parts.0);
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return name.into();
    }
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}").into();
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let mut text = Bounded(String::new());
    let parsed = cpp_demangle::Symbol::new(name);
    match parsed.map(|symbol| symbol.structured_demangle(&mut text, &options)) {
        Ok(done) if done.is_ok() || text.0.len() > DEMANGLED_MAX => text.0.into(),
        _ => name.into(),
    }
}

/// Back-references let a short C++ name stand for an exponentially long one.
const DEMANGLED_MAX: usize = 4096;

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > DEMANGLED_MAX { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demangles_rust_and_cpp() {
        for (mangled, plain) in [
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvNtCs1234_4demo5inner4work", "demo::inner::work"),
            ("_ZN5space6WidgetIiE4drawEPKc", "space::Widget<int>::draw"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_Z", "_Z"),
        ] {
            assert_eq!(demangle(mangled.as_bytes()), plain);
        }
    }

    #[test]
    fn prefers_the_public_alias_and_never_a_neighbour() {
        let mut symbols = Symbols::new(4096);
        for (name, address, size) in [("__libc_f", 16, 8), ("f", 16, 8), ("label", 32, 0)] {
            let name = name.as_bytes();
            symbols.add(&Symbol { name, address, size, is_local: false, is_code: true });
        }
        symbols.seal();
        let names = [15, 23, 24, 32, 33].map(|address| symbols.find(address).map(|found| found.1));
        assert_eq!(names, [None, Some("f".into()), None, Some("label".into()), None]);
    }
}
