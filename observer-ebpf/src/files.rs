//! Adds the names of the current process's executable and working directory to its command.

use crate::{
    command::text_len,
    kernel::{capped, offset, read, read_string},
    scratch::{Draft, Place, draft},
    task::Task,
};
use observer_common::{CWD_MAX, CWD_STEPS_MAX, FILE_NAME_MAX, Field, StoredCommand, TEXT_MAX};

const DONE: u32 = 0;
const MORE: u32 = 1;

/// Appends the name of `dentry` to the text, and returns its length with the NUL.
#[inline(always)]
fn append_name(stored: &mut StoredCommand, dentry: u64) -> u16 {
    let at = capped(text_len(&stored.command), TEXT_MAX - FILE_NAME_MAX);
    read_string(&mut stored.text[at..at + FILE_NAME_MAX], read(dentry, Field::DentryName)) as u16
}

/// Whether argv[0] may be one such as `/proc/self/exe` or `/dev/fd/3`.
#[inline(always)]
pub fn may_hide_executable(stored: &StoredCommand) -> bool {
    matches!(stored.text, [b'/', b'p', b'r', b'o', b'c', ..] | [b'/', b'd', b'e', b'v', ..])
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn capture_executable(slot: u32, mm: u64) -> u32 {
    let Some(Draft { stored, .. }) = draft(slot) else { return DONE };
    let dentry = read(read(mm, Field::MmExecutable), Field::FileDentry);
    stored.command.executable_len = append_name(stored, dentry);
    DONE
}

#[inline(always)]
fn place(fs: u64, dentry: Field, mount: Field) -> Place {
    let mount = read::<u64>(fs, mount).wrapping_sub(offset(Field::MountPublic));
    Place { dentry: read(fs, dentry), mount }
}

/// The path is the one that the process itself would see.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn capture_cwd(slot: u32) -> u32 {
    let (Some(draft), fs @ 1..) = (draft(slot), Task::current().get::<u64>(Field::TaskFs)) else {
        return DONE;
    };
    draft.place = place(fs, Field::FsCwdDentry, Field::FsCwdMount);
    let root = place(fs, Field::FsRootDentry, Field::FsRootMount);
    for _ in 0..CWD_STEPS_MAX {
        if step_up(slot, root.dentry, root.mount) == DONE {
            break;
        }
    }
    DONE
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn step_up(slot: u32, root_dentry: u64, root_mount: u64) -> u32 {
    let Some(Draft { place, stored, .. }) = draft(slot) else { return DONE };
    let Place { dentry, mount } = *place;
    let is_mount_root = dentry == read::<u64>(mount, Field::MountRoot);
    let outer_mount = read(mount, Field::MountParent);
    if dentry == root_dentry && mount == root_mount || is_mount_root && outer_mount == mount {
        stored.text[capped(text_len(&stored.command), TEXT_MAX - 1)] = 0;
        stored.command.cwd_len += 1;
        return DONE;
    } else if is_mount_root {
        *place = Place { dentry: read(mount, Field::MountPoint), mount: outer_mount };
        return MORE;
    }
    place.dentry = read(dentry, Field::DentryParent);
    if place.dentry == dentry || usize::from(stored.command.cwd_len) >= CWD_MAX {
        return DONE;
    }
    stored.command.cwd_len += append_name(stored, dentry);
    MORE
}
