//! Reads the title of a process as it exits, if the daemon has asked for those of its context.

use crate::{
    kernel::{capped, read, read_user, read_user_string},
    maps::{self, TITLED},
    report::send,
    task::Task,
    words,
};
use aya_ebpf::{
    macros::{fentry, raw_tracepoint},
    programs::{FEntryContext, RawTracePointContext},
};
use core::mem::MaybeUninit;
use observer_common::{Field, TITLE_MAX, Title, kind};

/// For kernels whose tracepoint comes after the process has let go of its memory.
#[fentry]
pub fn title_before_exit(_: FEntryContext) -> i32 {
    send_title();
    0
}

#[raw_tracepoint]
pub fn title_at_exit(_: RawTracePointContext) -> i32 {
    send_title();
    0
}

#[inline(always)]
fn send_title() -> Option<()> {
    let task = Task::current();
    let mm: u64 = task.get(Field::TaskMm);
    if mm == 0 || task.signal().get::<u32>(Field::SignalLive) != 0 {
        return None;
    }
    let key = task.leader().key();
    let context = maps::entry(&key).filter(|entry| entry.outside == 0)?.reading.origin.context;
    TITLED.get_ptr(context)?;

    let mut title = MaybeUninit::<Title>::uninit();
    let title = words::zeroed(&mut title);
    (title.kind, title.key, title.context) = (kind::TITLE, key, context);
    let (start, end): (u64, u64) = (read(mm, Field::MmArgStart), read(mm, Field::MmArgEnd));
    let mut last = [0];
    read_user(&mut last, end.wrapping_sub(1));
    // As in procfs: a title that has overwritten the last NUL goes on, up to a NUL of its own.
    if last == [0] {
        read_user(&mut title.text[..capped(end.wrapping_sub(start) as usize, TITLE_MAX)], start);
    } else {
        read_user_string(&mut title.text, start);
    }
    send(title, false).then_some(())
}
