//! Adds the names of the current process's executable and working directory to its command.

use crate::{
    command::text_len,
    kernel::{Task, capped, offset, read, read_string},
    maps::READS_CWD,
    scratch::{Hook, Place, Scratch},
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

/// Only for an argv[0] such as `/proc/self/exe` or `/dev/fd/3`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn capture_executable(hook: Hook, mm: u64) -> u32 {
    let Some(Scratch { stored, .. }) = hook.scratch() else { return DONE };
    if matches!(stored.text, [b'/', b'p', b'r', b'o', b'c', ..] | [b'/', b'd', b'e', b'v', ..]) {
        let dentry = read(read(mm, Field::MmExecutable), Field::FileDentry);
        stored.command.executable_len = append_name(stored, dentry);
    }
    DONE
}

#[inline(always)]
fn place(fs: u64, dentry: Field, mount: Field) -> Place {
    let mount = read::<u64>(fs, mount).wrapping_sub(offset(Field::MountPublic));
    Place { dentry: read(fs, dentry), mount }
}

/// Only if the config asks. The path is the one that the process itself would see.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn capture_cwd(hook: Hook) -> u32 {
    if READS_CWD.get(0).is_none_or(|reads| *reads == 0) {
        return DONE;
    }
    let (Some(scratch), fs @ 1..) = (hook.scratch(), Task::current().get::<u64>(Field::TaskFs))
    else {
        return DONE;
    };
    scratch.place = place(fs, Field::FsCwdDentry, Field::FsCwdMount);
    let root = place(fs, Field::FsRootDentry, Field::FsRootMount);
    for _ in 0..CWD_STEPS_MAX {
        if step_up(hook, root.dentry, root.mount) == DONE {
            break;
        }
    }
    DONE
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn step_up(hook: Hook, root_dentry: u64, root_mount: u64) -> u32 {
    let Some(Scratch { place, stored, .. }) = hook.scratch() else { return DONE };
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
