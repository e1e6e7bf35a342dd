//! `cgroup_mkdir`: the start of prepare time, and the moment to look for a container's name.

use crate::{
    cgroup::{self, INSIDE},
    kernel::{now_ns, setting},
    report::send,
    scratch::Hook,
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use observer_common::{CgroupBirth, Setting, kind};

#[raw_tracepoint]
pub fn cgroup_mkdir(ctx: RawTracePointContext) -> i32 {
    let cgroup = ctx.arg(0);
    let id = cgroup::id_of(cgroup);
    if cgroup::is_legacy(id) && setting(Setting::Scoped) != 0 {
        return 0;
    }
    if cgroup::learn(Hook::Mkdir, cgroup, id) == INSIDE {
        // Urgent: the files that name a container may last no longer than it does.
        send(&CgroupBirth { kind: kind::CGROUP_BIRTH, pad: [0; 7], id, time_ns: now_ns() }, true);
    }
    0
}
