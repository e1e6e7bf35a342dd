//! What `[details]` reads from procfs.

/// Of one process or of several. Each is absent if it could not be read for one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Details {
    pub open_files: Option<u64>,
    /// The largest share of its limit on open files that one process uses.
    pub open_files_worst_ratio: Option<f64>,
    pub swapped_bytes: Option<u64>,
    /// Resident memory, with each shared page divided among the processes that map it.
    pub proportional_bytes: Option<u64>,
}

impl Details {
    /// Of no process at all.
    pub const ZERO: Self = Self {
        open_files: Some(0),
        open_files_worst_ratio: Some(0.0),
        swapped_bytes: Some(0),
        proportional_bytes: Some(0),
    };

    pub fn plus(self, other: Self) -> Self {
        let both = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        let ratios = self.open_files_worst_ratio.zip(other.open_files_worst_ratio);
        Self {
            open_files: both(self.open_files, other.open_files),
            open_files_worst_ratio: ratios.map(|(a, b)| a.max(b)),
            swapped_bytes: both(self.swapped_bytes, other.swapped_bytes),
            proportional_bytes: both(self.proportional_bytes, other.proportional_bytes),
        }
    }

    pub fn is_complete(&self) -> bool {
        let sums = [self.open_files, self.swapped_bytes, self.proportional_bytes];
        sums.iter().all(Option::is_some) && self.open_files_worst_ratio.is_some()
    }
}
