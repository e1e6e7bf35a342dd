//! Counts how often each bound on memory or time was reached, for `observer_limit_hits_total`.
//! `docs/security.md` gives the size of each bound, and what happens past it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! limits {
    ($($limit:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Limit {
            $($limit,)*
        }

        /// The `limit` label of each.
        pub const NAMES: [&str; [$($name,)*].len()] = [$($name,)*];
    };
}

limits! {
    Processes = "processes",
    EndedProcesses = "ended_processes",
    CommandText = "command_text",
    CommandAncestors = "command_ancestors",
    CommandLookups = "command_lookups",
    Titles = "titles",
    ContainerLookups = "container_lookups",
    StateFile = "state_file",
    UnnamedUsage = "unnamed_usage",
    LabelSets = "label_sets",
    FieldValues = "field_values",
    PressureCgroups = "pressure_cgroups",
    PressureQueue = "pressure_queue",
    PrepareTable = "prepare_table",
    Scrapers = "scrapers",
    Connections = "connections",
    UnreadPages = "unread_pages",
    LogQueue = "log_queue",
    BlockedFile = "blocked_file",
    ProfileBinary = "profile_binary",
    ProfileBinaries = "profile_binaries",
    ProfileMappings = "profile_mappings",
    ProfilePerfMaps = "profile_perf_maps",
    ProfilePythonNames = "profile_python_names",
    ProfileRubyNames = "profile_ruby_names",
    ProfileHeldSamples = "profile_held_samples",
    ProfileStacks = "profile_stacks",
    ProfileOutput = "profile_output",
    OpenIncidents = "open_incidents",
}

/// A count for each [`Limit`].
pub type Hits = [u64; NAMES.len()];

static HITS: [AtomicU64; NAMES.len()] = [const { AtomicU64::new(0) }; _];

impl Limit {
    pub fn hit(self) {
        HITS[self as usize].fetch_add(1, Relaxed);
    }

    pub fn hits(self) -> u64 {
        HITS[self as usize].load(Relaxed)
    }

    /// Returns `fits`, and counts a hit if that is false.
    pub fn allows(self, fits: bool) -> bool {
        if !fits {
            self.hit();
        }
        fits
    }
}

pub fn hits() -> Hits {
    HITS.each_ref().map(|hits| hits.load(Relaxed))
}

/// Returns the counts and clears them. The profiler's helper passes its own on to the daemon.
pub fn take_hits() -> Hits {
    HITS.each_ref().map(|hits| hits.swap(0, Relaxed))
}

pub fn add_hits(more: Hits) {
    HITS.iter().zip(more).for_each(|(hits, more)| _ = hits.fetch_add(more, Relaxed));
}
