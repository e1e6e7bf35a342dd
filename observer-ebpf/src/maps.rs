//! The maps. The hash maps are preallocated: a hook must not depend on the allocator.

use aya_ebpf::{
    macros::map,
    maps::{Array, HashMap, LpmTrie, LruHashMap, RingBuf},
};
use observer_common::{
    CgroupPath, ENV_NAME_MAX, Entry, Key, Order, Origin, Overflow, SHORT_COMMAND_BYTES, ScopeKey,
    State, StoredCommand,
};

/// The daemon sets the size.
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The daemon sets the size.
#[map]
pub static PROCESSES: HashMap<Key, Entry> = HashMap::with_max_entries(1, 0);

/// Those in the scope.
#[map]
pub static CGROUPS: HashMap<u64, CgroupPath> = HashMap::with_max_entries(8192, 0);

/// The ids of cgroups that were lately found to be outside the scope. A newer one takes the slot of
/// an older, so however many there are, they crowd out no path.
#[map]
pub static OUTSIDERS: Array<u64> = Array::with_max_entries(OUTSIDER_SLOTS, 0);
/// A prime, since ids come in even strides.
pub const OUTSIDER_SLOTS: u32 = 4093;

/// The daemon sets the size.
#[map]
pub static SCOPE: HashMap<ScopeKey, u8> = HashMap::with_max_entries(1, 0);

/// Commands that did not fit in the ring, by context.
#[map]
pub static COMMANDS: HashMap<u64, [u8; SHORT_COMMAND_BYTES]> = HashMap::with_max_entries(512, 0);

/// Those that did not fit there either.
#[map]
pub static LONG_COMMANDS: HashMap<u64, StoredCommand> = HashMap::with_max_entries(128, 0);

/// Processes that did not fit in the ring. The daemon adds the all-zero origin as a catch-all.
#[map]
pub static OVERFLOW: HashMap<Origin, Overflow> = HashMap::with_max_entries(4096, 0);

/// The allow-list, as prefixes `NAME=`.
#[map]
pub static ENV_NAMES: LpmTrie<[u8; ENV_NAME_MAX], u8> = LpmTrie::with_max_entries(64, 0);

/// By [`Order`].
#[map]
static ORDERS: Array<u32> = Array::with_max_entries(Order::Round as u32 + 1, 0);

/// The commands that were lately sent, each as its context plus the round in which it was. A newer
/// one takes the slot of an older.
#[map]
pub static SENT: Array<u64> = Array::with_max_entries(SENT_SLOTS, 0);
pub const SENT_SLOTS: u32 = 256;

/// The contexts whose processes' titles the config has a use for.
#[map]
pub static TITLED: LruHashMap<u64, u8> = LruHashMap::with_max_entries(2048, 0);

#[map]
pub static STATE: Array<State> = Array::with_max_entries(1, 0);

/// Insert only if the key is new.
pub const NO_EXIST: u64 = aya_ebpf::bindings::BPF_NOEXIST as u64;

/// Borrows the result of a map lookup.
#[inline(always)]
pub fn borrow<T>(value: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: a preallocated value outlives the hook, and holds only integers. Where two CPUs can
    // share one, they write different words of it or use `add_shared`.
    value.map(|value| unsafe { &mut *value })
}

#[inline(always)]
pub fn state() -> Option<&'static mut State> {
    borrow(STATE.get_ptr_mut(0))
}

#[inline(always)]
pub fn entry(key: &Key) -> Option<&'static mut Entry> {
    borrow(PROCESSES.get_ptr_mut(key))
}

#[inline(always)]
pub fn order(order: Order) -> u32 {
    ORDERS.get(order as u32).copied().unwrap_or(0)
}

#[inline(always)]
pub fn is_wanted(bit: u32) -> bool {
    order(Order::Wanted) & bit != 0
}
