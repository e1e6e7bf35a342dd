//! Cgroup paths as the kernel has them, and the `--cgroup` scope.

/// Bytes of a path that are kept, from the root down.
pub const CGROUP_PATH_MAX: usize = 624;
/// Levels of a path that are kept, from the root down.
pub const CGROUP_DEPTH_MAX: usize = 24;
/// Ids are unique only within a hierarchy, so the bits from here up hold its number: 0 for v2.
pub const HIERARCHY_SHIFT: u32 = 56;

record! { 640,
    /// A value of the cgroup map, whose key is the cgroup's id.
    pub struct CgroupPath {
        pub len: u64,
        pub truncated: u64,
        pub path: [u8; CGROUP_PATH_MAX],
    }
}

record! { 24,
    pub struct CgroupBirth {
        pub kind: u8,
        pub pad: [u8; 7],
        pub id: u64,
        pub time_ns: u64,
    }
}

record! { 264,
    /// A root of the scope, by parent and name, so that it still matches once it is made again.
    /// With no name, it is the cgroup `parent` itself.
    pub struct ScopeKey {
        pub parent: u64,
        pub name: [u8; 256],
    }
}
