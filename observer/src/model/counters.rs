//! The table of counters. Metrics, JSON, the request log and `top` are all made from it.

use observer_common::{Outcome, Usage};
use serde::{Deserialize, Serialize};

/// The values of the label `outcome`, by [`Outcome`].
pub const OUTCOMES: [&str; 4] = ["success", "error", "signal", "oom"];

/// The kernel counts block I/O in these.
pub const BLOCK_BYTES: u64 = 512;

/// What a counter holds. It decides how each output scales and words the figure.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Nanoseconds,
    Count,
    Bytes,
}

/// The family `observer_command_NAME_total`. Counters that share one stand together in the table.
#[derive(Clone, Copy)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    /// The label and value that tell this counter from the others of its family.
    pub label: Option<(&'static str, &'static str)>,
}

/// A column of `top`. It shows the sum of the counters that name it.
#[derive(Clone, Copy, PartialEq)]
pub struct Column {
    /// What a key sorts by.
    pub id: &'static str,
    /// For a rate, and for a total.
    pub titles: [&'static str; 2],
    /// Its place from the left, among these and the columns in `top/usage.rs`.
    pub position: u8,
    /// The lowest is dropped first on a narrow screen.
    pub priority: u8,
}

/// Which kinds of waiting the kernel counts. Its JSON keys are released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waits {
    pub cpu: bool,
    pub io: bool,
}

impl Waits {
    pub const ALL: Self = Self { cpu: true, io: true };

    /// Those of a pair, for a CPU and for block I/O, that the kernel counts.
    pub fn known_of<T>(self, pair: [T; 2]) -> impl Iterator<Item = T> {
        [self.cpu, self.io].into_iter().zip(pair).filter_map(|(known, it)| known.then_some(it))
    }
}

/// The counters that are known on a host. The others are left out of every output.
pub fn known(waits: Waits) -> impl Iterator<Item = &'static Counter> {
    COUNTERS.iter().filter(move |counter| counter.known_if.is_none_or(|is_known| is_known(waits)))
}

pub struct Counter {
    pub get: fn(&Totals) -> u64,
    pub unit: Unit,
    known_if: Option<fn(Waits) -> bool>,
    pub metric: Option<Metric>,
    /// Its key in the JSON of `run`, `top` and `events`, where a time is in seconds.
    pub json: Option<&'static str>,
    /// Its key in the request log, where a time is in milliseconds and a size is in blocks.
    pub log: Option<&'static str>,
    pub column: Option<Column>,
}

/// Makes [`Totals`] and `COUNTERS`. A row starts with its field and unit, and then says where
/// the figure comes from: `|usage| …` takes it from the probes' record, and `ledger` leaves it to
/// `ledger/processes.rs`. The outputs that show it follow.
macro_rules! counters {
    (@read $usage:ident, ledger) => { 0 };
    (@read $usage:ident, (|$name:ident| $figure:expr)) => {{ let $name = $usage; $figure }};
    (@option) => { None };
    (@option $value:expr) => { Some($value) };
    ($(
        $(#[$doc:meta])*
        $field:ident: $unit:ident from $source:tt {
            $(known_if: $known_if:expr,)?
            $(metric: $metric:expr,)?
            $(json: $json:expr,)?
            $(log: $log:expr,)?
            $(column: $column:expr,)?
        }
    )*) => {
        /// Counters, or a rise in them. The names of its fields are released, as keys in
        /// `/api/v1/snapshot`.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Totals {
            $($(#[$doc])* pub $field: u64,)*
            /// By [`Outcome`].
            pub exits: [u64; 4],
        }

        const COUNTERS: &[Counter] = &[$(Counter {
            get: |totals| totals.$field,
            unit: Unit::$unit,
            known_if: counters!(@option $($known_if)?),
            metric: counters!(@option $($metric)?),
            json: counters!(@option $($json)?),
            log: counters!(@option $($log)?),
            column: counters!(@option $($column)?),
        },)*];

        impl Totals {
            /// The counters that come straight from the probes. The others are 0.
            pub fn of_kernel(usage: &Usage) -> Self {
                Self { $($field: counters!(@read usage, $source),)* exits: [0; 4] }
            }

            fn zip(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
                Self {
                    $($field: combine(self.$field, other.$field),)*
                    exits: std::array::from_fn(|at| combine(self.exits[at], other.exits[at])),
                }
            }
        }
    };
}

const fn metric(name: &'static str, help: &'static str) -> Metric {
    Metric { name, help, label: None }
}

impl Metric {
    const fn with(self, label: &'static str, value: &'static str) -> Self {
        Self { label: Some((label, value)), ..self }
    }
}

const CPU_SECONDS: Metric = metric("cpu_seconds", "CPU time.");
const SWITCHES: Metric = metric("context_switches", "Context switches.");

const CPU: Column = Column { id: "cpu", titles: ["CPU%", "CPU"], position: 10, priority: 9 };
const FAULTS: Column =
    Column { id: "faults", titles: ["FLT/s", "FAULTS"], position: 80, priority: 1 };
const IO: Column = Column { id: "io", titles: ["IO/s", "IO"], position: 90, priority: 2 };

counters! {
    starts: Count from ledger {
        metric: metric("starts", "Processes started."),
        log: "command.count",
        column: Column { id: "spawns", titles: ["SPAWN/s", "SPAWNS"], position: 30, priority: 7 },
    }
    user_ns: Nanoseconds from ledger {
        metric: CPU_SECONDS.with("mode", "user"),
        json: "user_seconds",
        log: "command.user_time_ms",
        column: CPU,
    }
    system_ns: Nanoseconds from ledger {
        metric: CPU_SECONDS.with("mode", "system"),
        json: "system_seconds",
        log: "command.system_time_ms",
        column: CPU,
    }
    /// The part of the CPU time that was credited to processes that had already ended.
    ended_cpu_ns: Nanoseconds from ledger {
        column: Column { id: "gone", titles: ["GONE%", "GONE"], position: 20, priority: 8 },
    }
    real_ns: Nanoseconds from ledger {
        metric: metric("real_seconds", "Time that processes were alive."),
        json: "real_seconds",
        log: "command.real_time_ms",
    }
    cpu_wait_ns: Nanoseconds from (|usage| usage.cpu_wait_ns) {
        known_if: |waits| waits.cpu,
        metric: metric("cpu_wait_seconds", "Time that threads were runnable but not running."),
        json: "cpu_wait_seconds",
        log: "command.cpu_wait_ms",
        column: Column { id: "wait", titles: ["WAIT%", "WAIT"], position: 22, priority: 7 },
    }
    io_wait_ns: Nanoseconds from (|usage| usage.io_wait_ns) {
        known_if: |waits| waits.io,
        metric: metric("io_wait_seconds", "Time that threads were blocked on block I/O."),
        json: "io_wait_seconds",
        log: "command.io_wait_ms",
        column: Column { id: "io wait", titles: ["IOWAIT%", "IOWAIT"], position: 24, priority: 3 },
    }
    /// The whole lifetimes of the processes that have ended.
    lifetime_ns: Nanoseconds from ledger {}
    minor_faults: Count from (|usage| usage.minor_faults) {
        metric: metric("minor_page_faults", "Page faults served from memory."),
        json: "minor_page_faults",
        log: "command.minflt",
        column: FAULTS,
    }
    major_faults: Count from (|usage| usage.major_faults) {
        metric: metric("major_page_faults", "Page faults that needed I/O."),
        json: "major_page_faults",
        log: "command.majflt",
        column: FAULTS,
    }
    voluntary_switches: Count from (|usage| usage.voluntary_switches) {
        metric: SWITCHES.with("ctxswitchtype", "voluntary"),
        json: "voluntary_context_switches",
    }
    involuntary_switches: Count from (|usage| usage.involuntary_switches) {
        metric: SWITCHES.with("ctxswitchtype", "nonvoluntary"),
        json: "nonvoluntary_context_switches",
    }
    signals: Count from ledger {
        metric: metric("signals_received", "Signals delivered."),
        json: "signals_received",
    }
    read_bytes: Bytes from (|usage| usage.read_blocks.saturating_mul(BLOCK_BYTES)) {
        metric: metric("read_bytes", "Bytes read from block devices."),
        json: "read_bytes",
        log: "command.inblock",
        column: IO,
    }
    written_bytes: Bytes from (|usage| usage.written_blocks.saturating_mul(BLOCK_BYTES)) {
        metric: metric("written_bytes", "Bytes dirtied for block devices."),
        json: "written_bytes",
        log: "command.oublock",
        column: IO,
    }
}

impl Totals {
    pub fn add(&mut self, more: &Self) {
        *self = self.zip(more, u64::saturating_add);
    }

    /// The rise since `earlier`; never negative.
    pub fn since(&self, earlier: &Self) -> Self {
        self.zip(earlier, u64::saturating_sub)
    }

    pub fn cpu_ns(&self) -> u64 {
        self.user_ns.saturating_add(self.system_ns)
    }

    pub fn io_bytes(&self) -> u64 {
        self.read_bytes.saturating_add(self.written_bytes)
    }

    pub fn exit_count(&self) -> u64 {
        self.failures().saturating_add(self.exits[Outcome::Success as usize])
    }

    pub fn failures(&self) -> u64 {
        self.exits[Outcome::Error as usize..].iter().fold(0, |sum, n| sum.saturating_add(*n))
    }
}
