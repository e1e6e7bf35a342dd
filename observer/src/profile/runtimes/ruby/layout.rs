//! Where each version of Ruby keeps what we read. `cargo xtask ruby-layouts` writes the table.

const TABLE: &str = include_str!("layouts.tsv");

macro_rules! layout {
    ($($(#[$meta:meta])* $column:ident,)*) => {
        /// Byte offsets, unless said otherwise. 0 stands for a field that the version lacks.
        #[derive(Clone, Copy, PartialEq)]
        pub struct Layout {
            $($(#[$meta])* pub $column: u64,)*
        }

        impl Layout {
            pub fn of(version: &str) -> Option<Self> {
                let mut rows = TABLE.lines().filter(|row| !row.starts_with('#'));
                let header = rows.next()?;
                let row = rows.find(|row| row.split('\t').next() == Some(version))?;
                let cell = |column| {
                    let mut cells = header.split('\t').zip(row.split('\t'));
                    cells.find(|(name, _)| *name == column)?.1.parse().ok()
                };
                Some(Self { $($column: cell(stringify!($column))?,)* })
            }
        }
    };
}

layout! {
    frame_size,
    context_thread,
    thread_context,
    thread_vm,
    thread_blocking,
    body_location,
    body_lines,
    line_entry_size,
    definition_name,
    /// The bytes of a short string. If they start where `len` would be, that is in the flags.
    string_embedded,
    /// IDs up to this one are their own serial numbers.
    last_operator_id,
    /// The bit of a class's flags that marks a singleton class.
    singleton_flag,
    /// Before Ruby 3.3, a class has these two in hidden instance variables.
    class_path,
    class_attached,
    /// Only Ruby 3.2 needs shapes to find those variables.
    vm_shapes,
}

impl Layout {
    /// What names a class, or before Ruby 3.3 the address of a table that it has to itself.
    pub fn class_marks(&self) -> [u64; 2] {
        if self.class_path == 0 { [24, 24] } else { [self.class_attached, self.class_path] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_complete_and_others_are_unknown() {
        let versions = TABLE.lines().filter_map(|row| row.split('\t').next());
        let versions: Vec<_> = versions.filter(|cell| cell.starts_with(char::is_numeric)).collect();
        assert!(versions.contains(&"3.1.2"));
        assert!(versions.iter().all(|version| Layout::of(version).is_some()));
        assert!(["3.1", "2.7.8", "version", ""].iter().all(|other| Layout::of(other).is_none()));
    }
}
