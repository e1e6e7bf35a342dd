//! Working space, since a BPF stack has 512 bytes.

use crate::{
    maps::borrow,
    pool::{self, Pool},
};
use aya_ebpf::{macros::map, maps::PerCpuArray};
use observer_common::{
    CgroupPath, ENV_VARIABLE_MAX, Entry, Reading, ScopeKey, StoredCommand, ThreadRow,
};

/// One hook can interrupt another on the same CPU, but never itself, so each has its own space.
/// Not a newtype: Linux 6.12 and older let a global function take an enum, but no struct.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Hook {
    Fork,
    Exec,
    Exit,
    Free,
    Sweep,
    Move,
    Mkdir,
}

impl Hook {
    const COUNT: u32 = Self::Mkdir as u32 + 1;

    #[inline(always)]
    pub fn scratch(self) -> Option<&'static mut Scratch> {
        borrow(SCRATCH.get_ptr_mut(self as u32))
    }
}

#[repr(C)]
pub struct Scratch {
    /// A new entry on its way into the map, or the stand-in for one that did not fit.
    pub entry: Entry,
    pub reading: Reading,
    pub row: ThreadRow,
    /// The result of `cgroup::locate`.
    pub cgroups: [u64; 3],
    /// Whether `path` has passed a root of the scope.
    pub in_scope: u32,
    pub path: CgroupPath,
    pub scope_key: ScopeKey,
}

/// Where a command is put together.
#[repr(C)]
pub struct Draft {
    pub stored: StoredCommand,
    pub scan: Scan,
    /// How far the walk from the working directory to the root has come.
    pub place: Place,
}

#[inline(always)]
pub fn draft(slot: u32) -> Option<&'static mut Draft> {
    pool::space(&DRAFTS, slot)
}

/// A folder, as the addresses of a `dentry` and a `mount`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Place {
    pub dentry: u64,
    pub mount: u64,
}

/// The state of a search through an environment.
#[repr(C)]
pub struct Scan {
    pub address: u64,
    pub end: u64,
    /// `address` is in the middle of a variable that is longer than `chunk`.
    pub continued: u32,
    /// With `chunk`, this forms a key of the allow-list.
    pub prefix_bits: u32,
    pub chunk: [u8; ENV_VARIABLE_MAX],
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(Hook::COUNT, 0);

#[map]
pub static DRAFTS: Pool<Draft> = Pool::with_max_entries(1, 0);
