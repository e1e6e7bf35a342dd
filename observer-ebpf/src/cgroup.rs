//! Finds a task's cgroups, and reads each cgroup's path once, while it still exists.

use crate::{
    kernel::{capped, read, read_optional, read_string, setting},
    maps::{CGROUPS, NO_EXIST, OUTSIDER_SLOTS, OUTSIDERS, SCOPE, borrow},
    report::lose,
    scratch::Hook,
    words,
};
use observer_common::{CGROUP_DEPTH_MAX, CGROUP_PATH_MAX, Field, HIERARCHY_SHIFT, Loss, Setting};

pub const OUTSIDE: u32 = 0;
pub const INSIDE: u32 = 1;
/// Inside the scope, but the map had no room for the path: ask again next time.
pub const UNRECORDED: u32 = 2;

/// Says whether `css_set` is in the scope, and if so leaves its cgroups' ids in the scratch space.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn locate(hook: Hook, css_set: u64) -> u32 {
    let Some(scratch) = hook.scratch() else { return OUTSIDE };
    let unified = read(css_set, Field::SetUnified);
    let id = id_of(unified);
    let found = learn(hook, unified, id);
    if found != OUTSIDE {
        scratch.cgroups[0] = id;
        scratch.cgroups[1] = legacy(hook, read_optional(css_set, Field::SetPids));
        scratch.cgroups[2] = legacy(hook, read_optional(css_set, Field::SetMemory));
    }
    found
}

#[inline(always)]
pub fn id_of(cgroup: u64) -> u64 {
    let hierarchy: u32 = read(read(cgroup, Field::CgroupRoot), Field::RootHierarchy);
    let id: u64 = read(read(cgroup, Field::CgroupNode), Field::NodeId);
    id | u64::from(hierarchy) << HIERARCHY_SHIFT
}

#[inline(always)]
pub fn is_legacy(id: u64) -> bool {
    id >> HIERARCHY_SHIFT != 0
}

/// The id of a controller's cgroup, if that is below the root of a v1 hierarchy.
#[inline(always)]
fn legacy(hook: Hook, css: u64) -> u64 {
    if css == 0 {
        return 0;
    }
    let cgroup = read(css, Field::CssCgroup);
    let id = id_of(cgroup);
    if !is_legacy(id) || read::<u32>(cgroup, Field::CgroupLevel) == 0 {
        return 0;
    }
    learn(hook, cgroup, id);
    id
}

/// Says whether `cgroup` is in the scope, and if so records its path unless that is known.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn learn(hook: Hook, cgroup: u64, id: u64) -> u32 {
    if CGROUPS.get_ptr(id).is_some() {
        return INSIDE;
    }
    let slot = borrow(OUTSIDERS.get_ptr_mut(id as u32 % OUTSIDER_SLOTS));
    let Some(outsider) = slot.filter(|outsider| **outsider != id) else { return OUTSIDE };
    let Some(scratch) = hook.scratch() else { return OUTSIDE };
    let node: u64 = read(cgroup, Field::CgroupNode);
    let level: u32 = read(cgroup, Field::CgroupLevel);
    // The scope is defined on v2; a v1 cgroup is asked about only for a task that is inside it.
    let unconditional = setting(Setting::Scoped) == 0 || is_legacy(id);
    scratch.path.len = 0;
    scratch.in_scope = u32::from(unconditional);
    scratch.path.truncated = u64::from(level > CGROUP_DEPTH_MAX as u32);
    // From the root down, because the top of a path that is too long is the part that names it.
    for depth in 0..=CGROUP_DEPTH_MAX as u32 {
        if depth > level {
            break;
        }
        append(hook, ancestor(node, level - depth));
    }
    if scratch.in_scope == OUTSIDE {
        *outsider = id;
        return OUTSIDE;
    }
    const EEXIST: i32 = -17;
    if !matches!(CGROUPS.insert(id, &scratch.path, NO_EXIST), Ok(()) | Err(EEXIST)) {
        lose(Loss::CgroupMapFull);
        return UNRECORDED;
    }
    if scratch.path.truncated != 0 {
        lose(Loss::CgroupPathTruncated);
    }
    INSIDE
}

/// Adds the name of `node` to the path, and notes if it is a root of the scope.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn append(hook: Hook, node: u64) -> u32 {
    let Some(scratch) = hook.scratch() else { return 0 };
    let key = &mut scratch.scope_key;
    words::clear(key);
    key.parent = read(node, Field::NodeId);
    if SCOPE.get_ptr(&*key).is_some() {
        scratch.in_scope = INSIDE;
    }
    let parent: u64 = read(node, Field::NodeParent);
    if parent == 0 {
        return 0;
    }
    let name: u64 = read(node, Field::NodeName);
    let name_len = read_string(&mut key.name, name);
    key.parent = read(parent, Field::NodeId);
    if SCOPE.get_ptr(&*key).is_some() {
        scratch.in_scope = INSIDE;
    }

    let path = &mut scratch.path;
    if path.len as usize + name_len >= CGROUP_PATH_MAX {
        path.truncated = 1;
        // Keep later, shorter names out too. The NUL after the last name ends the path.
        path.len = CGROUP_PATH_MAX as u64;
        return 0;
    }
    let at = capped(path.len as usize, CGROUP_PATH_MAX - 2);
    path.path[at] = b'/';
    path.len += name_len as u64;
    // SAFETY: the name fits, as checked above. The verifier needs a constant length, and the
    // fields that follow `path` in the scratch space give it room for that.
    let target =
        unsafe { core::slice::from_raw_parts_mut(path.path.as_mut_ptr().add(at + 1), 256) };
    read_string(target, name);
    0
}

/// The node `steps` levels up, for up to 4096 levels.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn ancestor(mut node: u64, steps: u32) -> u64 {
    for round in 0..64 {
        if steps <= round * 64 {
            break;
        }
        node = climb(node, steps - round * 64);
    }
    node
}

/// The node `steps` levels up, or 64 if that is fewer.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn climb(mut node: u64, steps: u32) -> u64 {
    for step in 0..64 {
        if step >= steps {
            break;
        }
        node = read(node, Field::NodeParent);
    }
    node
}
