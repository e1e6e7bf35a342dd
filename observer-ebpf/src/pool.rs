//! Large working spaces that all CPUs share. A per-CPU map would take memory for each CPU that the
//! host could ever have, though few of them are in a probe at once.

use crate::{
    kernel::{add_shared, cpu, setting},
    maps::borrow,
};
use aya_ebpf::maps::Array;
use observer_common::Setting;

/// Slots that are tried, from the one that this CPU is likely to have in its cache.
const TRIES: u64 = 16;

#[repr(C)]
pub struct Slot<T> {
    /// Its holder, and for a moment anyone who is finding out that it has one.
    users: u64,
    space: T,
}

/// The daemon sets its size, to [`Setting::PoolSlots`].
pub type Pool<T> = Array<Slot<T>>;

#[inline(always)]
pub fn space<T>(pool: &Pool<T>, slot: u32) -> Option<&'static mut T> {
    Some(&mut borrow(pool.get_ptr_mut(slot))?.space)
}

/// Runs `work` with a slot of its own, unless none is free.
#[inline(always)]
pub fn with_slot<T: 'static, R>(pool: &Pool<T>, work: impl FnOnce(u32) -> Option<R>) -> Option<R> {
    let slot = claim(pool)?;
    let result = work(slot);
    add_shared(&mut borrow(pool.get_ptr_mut(slot))?.users, u64::MAX);
    result
}

/// Compare-and-swap needs Linux 5.12. Two that add at once may both fail, but never both succeed.
#[inline(always)]
fn claim<T: 'static>(pool: &Pool<T>) -> Option<u32> {
    let first = u64::from(cpu());
    for step in 0..TRIES {
        let slot = (first + step).checked_rem(setting(Setting::PoolSlots))? as u32;
        let users = &mut borrow(pool.get_ptr_mut(slot))?.users;
        add_shared(users, 1);
        // SAFETY: a reference is valid to read. Volatile, because other CPUs write it.
        if unsafe { core::ptr::read_volatile(users) } == 1 {
            return Some(slot);
        }
        add_shared(users, u64::MAX);
    }
    None
}
