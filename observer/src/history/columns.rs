//! How counters and pressure map to the columns of `schema.sql`, in the order that they have there.

use crate::model::{Pressure, Totals, counters::BLOCK_BYTES};

/// `PRAGMA application_id`: "obsv".
pub const APPLICATION_ID: u32 = 0x6f62_7376;
/// `PRAGMA user_version`. A change that an older release would misread must raise it.
pub const FORMAT: u32 = 1;
/// A `key` is a period's id, followed by this many bits that tell its rows apart.
pub const ROW_BITS: u32 = 19;

pub const MICROSECOND_NS: u64 = 1000;
pub const KIB: u64 = 1024;

/// A counter, and how many of its units make one of its column's.
pub struct Column(pub fn(&mut Totals) -> &mut u64, pub u64);

/// The last columns of `usage`. A single process has no need of the first two.
pub const COMMON: &[Column] = &[
    Column(|it| &mut it.starts, 1),
    Column(|it| &mut it.exits[0], 1),
    Column(|it| &mut it.user_ns, MICROSECOND_NS),
    Column(|it| &mut it.system_ns, MICROSECOND_NS),
    Column(|it| &mut it.real_ns, MICROSECOND_NS),
    Column(|it| &mut it.cpu_wait_ns, MICROSECOND_NS),
    Column(|it| &mut it.minor_faults, 1),
    Column(|it| &mut it.voluntary_switches, 1),
    Column(|it| &mut it.involuntary_switches, 1),
];

/// The last columns of `rare_usage`, which most intervals of most commands need no row in. A single
/// process has no need of the first three.
pub const RARE: &[Column] = &[
    Column(|it| &mut it.exits[1], 1),
    Column(|it| &mut it.exits[2], 1),
    Column(|it| &mut it.exits[3], 1),
    Column(|it| &mut it.io_wait_ns, MICROSECOND_NS),
    Column(|it| &mut it.major_faults, 1),
    Column(|it| &mut it.signals, 1),
    Column(|it| &mut it.read_bytes, BLOCK_BYTES),
    Column(|it| &mut it.written_bytes, BLOCK_BYTES),
];

pub fn of_a_process() -> impl Iterator<Item = &'static Column> {
    COMMON[2..].iter().chain(&RARE[3..])
}

pub fn of_a_request() -> impl Iterator<Item = &'static Column> {
    COMMON.iter().chain(RARE)
}

/// `amount` in a column's unit, to the nearest.
pub fn scaled(amount: u64, unit: u64) -> u64 {
    amount.saturating_add(unit / 2) / unit
}

/// As they will be read back, so that a stored sum equals the sum of its stored parts.
pub fn round(totals: &mut Totals) {
    let all_ended = totals.ended_cpu_ns == totals.cpu_ns();
    let round = |amount: &mut u64, unit| *amount = scaled(*amount, unit) * unit;
    of_a_request().for_each(|Column(field, unit)| round(field(totals), *unit));
    round(&mut totals.lifetime_ns, MICROSECOND_NS);
    round(&mut totals.ended_cpu_ns, MICROSECOND_NS);
    if all_ended {
        totals.ended_cpu_ns = totals.cpu_ns();
    }
}

/// The last columns of `periods` and of `service_usage`.
pub fn pressure_lines(pressure: &mut Pressure) -> [&mut Option<u64>; 7] {
    let [cpu, memory, io, irq] = pressure;
    [
        &mut cpu.waiting_us,
        &mut cpu.stalled_us,
        &mut memory.waiting_us,
        &mut memory.stalled_us,
        &mut io.waiting_us,
        &mut io.stalled_us,
        &mut irq.stalled_us,
    ]
}
