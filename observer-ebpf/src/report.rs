//! Gets readings to the daemon: through the ring, and when that is full, through maps.

use crate::{
    kernel::{add_shared, setting},
    maps::{self, EVENTS, NO_EXIST, OVERFLOW, borrow},
    scratch::Hook,
    words,
};
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use observer_common::{Entry, LOSSES_LEN, Loss, Origin, Overflow, Reading, Setting};

/// Puts a record in the ring, and says whether it fit. The daemon drains on a timer, so it is
/// woken only if the record is `urgent` or the ring is filling up.
#[inline(always)]
pub fn send<T: ?Sized>(record: &T, urgent: bool) -> bool {
    let wake = urgent || EVENTS.query(BPF_RB_AVAIL_DATA.into()) >= setting(Setting::WakeBytes);
    let flags = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let sent = EVENTS.output::<T>(record, flags.into()).is_ok();
    if !sent {
        core::hint::cold_path();
        lose(Loss::RingFull);
    }
    sent
}

#[inline(always)]
pub fn send_reading(reading: &Reading, entry: &mut Entry, urgent: bool) -> bool {
    let sent = send(reading, urgent);
    if sent {
        mark_reported(entry, reading.time_ns);
    }
    sent
}

#[inline(always)]
pub fn mark_reported(entry: &mut Entry, now_ns: u64) {
    entry.reported = 1;
    if entry.transient != 0
        && let Some(state) = maps::state()
    {
        state.transient_reported_ns = now_ns;
    }
}

/// Leaves the last reading of a process in its entry, for the daemon to collect.
#[inline(always)]
pub fn park(reading: &Reading, entry: &mut Entry) {
    words::copy(&mut entry.reading, reading);
    park_own(entry);
}

/// The same, if that is the entry's own.
#[inline(always)]
pub fn park_own(entry: &mut Entry) {
    // SAFETY: a reference is valid to write. Volatile, so that the flag comes after the reading.
    unsafe { core::ptr::write_volatile(&mut entry.parked, 1) };
}

/// Adds the final reading in the scratch space to the sum for its origin. Only for a process that
/// the daemon knows nothing of: it could not tell the sum from what it has already credited.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_to_overflow(hook: Hook) -> u32 {
    let Some(scratch) = hook.scratch() else { return 0 };
    let reading = &mut scratch.reading;
    let find = |origin: &Origin| borrow(OVERFLOW.get_ptr_mut(origin));
    let sum = find(&reading.origin).or_else(|| {
        // If another CPU got there first, the lookup finds its value.
        let _ = OVERFLOW.insert(&reading.origin, Overflow::default(), NO_EXIST);
        find(&reading.origin)
    });
    let Some(sum) = sum.or_else(|| {
        lose(Loss::OverflowMapFull);
        reading.origin = Origin::default();
        find(&reading.origin)
    }) else {
        return 0;
    };

    let usage = &mut reading.usage;
    // In 1024ths, to stay within 64 bits.
    let ticks = usage.user_ticks_ns.wrapping_add(usage.system_ticks_ns);
    let system_share = (usage.system_ticks_ns << 10).checked_div(ticks).unwrap_or(0);
    usage.system_ticks_ns = usage.runtime_ns.wrapping_mul(system_share) >> 10;
    usage.user_ticks_ns = usage.runtime_ns.wrapping_sub(usage.system_ticks_ns);
    sum.usage.merge(usage, add_shared);
    add_shared(&mut sum.signals, reading.signals);
    add_shared(&mut sum.real_ns, reading.exit_ns.saturating_sub(reading.key.start_ns));
    sum.peak_pages = sum.peak_pages.max(reading.peak_pages);
    add_shared(&mut sum.exits[reading.outcome() as usize], 1);
    0
}

#[inline(always)]
pub fn lose(loss: Loss) {
    count_loss(loss as usize);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_loss(loss: usize) -> u32 {
    let Some(state) = maps::state() else { return 0 };
    let count = &mut state.losses[crate::kernel::capped(loss, LOSSES_LEN - 1)];
    add_shared(count, 1);
    // Only at powers of two: a full ring loses thousands of records a second.
    let count = *count;
    if count & count.wrapping_sub(1) == 0 {
        aya_log_ebpf::debug!((), target: "probe", "loss of kind {} number {}", loss, count);
    }
    0
}
