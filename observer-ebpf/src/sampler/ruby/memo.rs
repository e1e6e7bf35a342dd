//! Frames that were read lately. Each takes five reads that miss the cache, and most of a stack
//! is what it was a tick ago.

use crate::{maps::borrow, words::copy};
use aya_ebpf::{macros::map, maps::Array};
use observer_common::{RubyFrame, Sample, hash_words as hash};

const SLOT_BITS: u32 = 13;
/// A frame is read anew in each period of about a second.
const PERIOD_BITS: u32 = 30;

#[repr(C)]
struct Slot {
    frame: RubyFrame,
    /// Of the key and the frame. Another CPU may be writing the slot.
    checksum: u64,
}

#[map]
static RUBY_MEMO: Array<Slot> = Array::with_max_entries(1 << SLOT_BITS, 0);

/// When a collection was last seen, by a hash of the process.
#[map]
static RUBY_COLLECTED: Array<u64> = Array::with_max_entries(PROCESS_SLOTS, 0);
const PROCESS_SLOTS: u32 = 1024;

/// A collection may move a frame's strings, and then the daemon could not name what is remembered.
/// So each tick in one begins a new era, and so does the first tick after it.
#[inline(always)]
pub fn era(sample: &Sample) -> u64 {
    let Some(era) = borrow(RUBY_COLLECTED.get_ptr_mut(sample.key.pid % PROCESS_SLOTS)) else {
        return 0;
    };
    if sample.interpreted.collecting != 0 {
        *era = sample.time_ns;
        return !sample.time_ns;
    }
    *era
}

#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    /// Freed addresses are soon used again, so a key has five of them, and the method's name, all
    /// as they are at this tick. Of `frame`, only the method entry's fields need be known.
    #[inline(always)]
    pub fn new(sample: &Sample, frame: &RubyFrame, [era, pc, code, method_id]: [u64; 4]) -> Self {
        let process = u64::from(sample.key.pid) << 32 | u64::from(sample.interpreted.runtime);
        let seed = hash(sample.key.start_ns, &[process, era, sample.time_ns >> PERIOD_BITS]);
        Self(hash(seed, &[pc, code, method_id, frame.method, frame.definition, frame.owner]))
    }

    /// Says whether it filled `frame`, which it may overwrite in any case.
    #[inline(always)]
    pub fn recall(self, frame: &mut RubyFrame) -> bool {
        self.slot().is_some_and(|slot| {
            copy(frame, &slot.frame);
            slot.checksum == self.checksum(frame)
        })
    }

    #[inline(always)]
    pub fn remember(self, frame: &RubyFrame) {
        if let Some(slot) = self.slot() {
            copy(&mut slot.frame, frame);
            slot.checksum = self.checksum(frame);
        }
    }

    #[inline(always)]
    fn slot(self) -> Option<&'static mut Slot> {
        borrow(RUBY_MEMO.get_ptr_mut((hash(self.0, &[0]) & ((1 << SLOT_BITS) - 1)) as u32))
    }

    #[inline(always)]
    fn checksum(self, frame: &RubyFrame) -> u64 {
        // SAFETY: a record is whole, aligned words.
        let words: &[u64; size_of::<RubyFrame>() / 8] = unsafe { &*(&raw const *frame).cast() };
        hash(self.0, words)
    }
}
