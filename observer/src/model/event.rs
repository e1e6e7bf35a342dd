//! What the sources tell the core, and what the core asks of them.

use super::{
    command_line::CommandLine,
    container::{ContainerQuery, Lookup},
    details::Details,
    fetches::Fetches,
    labels::Name,
    pressure::CgroupOwner,
};
use foldhash::HashMap;
use observer_common::{Command, Key, Origin, Overflow, Reading};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum Event {
    /// A process's counters, from the ring, a sweep or the process map.
    Reading(Reading),
    /// A final reading that no other of its process can follow: it came through the ring, in order,
    /// and no sweep is under way.
    Freed(Reading),
    /// Defines a context.
    Exec {
        command: Command,
        line: CommandLine,
    },
    /// The title that a process had as it exited.
    LastTitle {
        key: Key,
        context: u64,
        title: Name,
    },
    CgroupCreated {
        id: u64,
        time_ns: u64,
        path: String,
    },
    /// The kernel's sum of the processes of one origin that found the ring full. It only rises,
    /// until it `is_removed` and the next one starts from 0.
    Overflow {
        origin: Origin,
        sum: Overflow,
        is_removed: bool,
    },
    /// Every live process has had a reading since `began_ns`.
    SweepEnded {
        began_ns: u64,
        /// The CPU time of processes that have exited, as the probes saw it after their teardown.
        later_runtimes_ns: HashMap<Key, u64>,
    },
    /// The profiler is about to ask for the labels of this origin.
    Sampled(Origin),
    /// `/metrics` has been fetched.
    Fetched(Fetches),

    /// Answers [`Question::CgroupPath`]. `None` if the probes had no room for it.
    CgroupPath {
        id: u64,
        path: Option<String>,
    },
    /// Answers [`Question::StoredCgroups`].
    StoredCgroups(Vec<u64>),
    /// Answers [`Question::CommandLine`]. `None` if the process is gone or cannot be read.
    CommandLine {
        context: u64,
        line: Option<CommandLine>,
    },
    /// Answers [`Question::Title`]. `None` if the process is gone.
    Title {
        key: Key,
        title: Option<Name>,
    },
    /// Answers [`Question::ContainerName`].
    ContainerName {
        key: String,
        lookup: Lookup,
    },
    /// Answers [`Question::Details`], without the processes that have gone.
    Details {
        by_process: HashMap<Key, Details>,
        /// To ask again any sooner would cost too much.
        next_ns: u64,
    },
    /// The queue for this question was full, so it will get no answer.
    Refused(Question),
}

/// Takes an event from a worker's thread to the core.
pub type Deliver = Arc<dyn Fn(Event) + Send + Sync>;

/// The first two are answered at once, the next four by a worker, and the last three not at all.
#[derive(Clone, Debug)]
pub enum Question {
    CgroupPath(u64),
    /// Which cgroups' paths do the probes hold? The answer starts a garbage collection.
    StoredCgroups,
    /// For a process whose exec no probe saw. It was alive at `seen_ns`.
    CommandLine {
        context: u64,
        key: Key,
        seen_ns: u64,
    },
    Title {
        key: Key,
        seen_ns: u64,
    },
    /// With the user whose files hold the name, unless that is root.
    ContainerName {
        key: String,
        query: ContainerQuery,
        rootless_user: Option<u32>,
    },
    /// For processes that were alive at `seen_ns`.
    Details {
        keys: Vec<Key>,
        seen_ns: u64,
    },
    /// Has the probes read the title of each process of this context as it exits.
    WatchTitles(u64),
    /// Frees the room that a cgroup's path takes in the probes.
    ForgetCgroup(u64),
    /// Has the pressure and quotas of a cgroup added to its owner's. The ids are an origin's.
    WatchCgroup([u64; 3], Box<CgroupOwner>),
}
