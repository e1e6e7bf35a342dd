//! The threads that look up the names of containers.
//!
//! A rootless container's name is in files that its user controls. So each such user gets a thread
//! and a small share of a CPU, and can delay no names but their own.

use super::files::RuntimeFiles;
use crate::{
    model::{ContainerQuery, ContainerRuntime, Deliver, Event, Limit, Lookup, SECOND_NS},
    source::clock,
};
use foldhash::HashMap;
use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{SyncSender, sync_channel},
    },
    thread,
    time::Duration,
};

const MAX_QUEUED: usize = 256;
/// Users whose lookups can be under way at once.
const MAX_USERS: usize = 16;
/// A user's lookups may take one part in this many of a CPU.
const USER_SHARE: u64 = 50;
/// They may use this much time's share in advance, as when many containers start together.
const USER_BURST_NS: u64 = 10 * SECOND_NS;

/// This reads files, so it can block.
pub fn look_up(files: &RuntimeFiles, query: &ContainerQuery, rootless_user: Option<u32>) -> Lookup {
    match query {
        ContainerQuery::Pod { uid, container_id } => files.in_pod(uid, container_id.as_deref()),
        ContainerQuery::Standalone { id, runtime } => match runtime {
            ContainerRuntime::Docker => files.docker(id, rootless_user),
            ContainerRuntime::Podman => files.podman(id, rootless_user),
            ContainerRuntime::Containerd | ContainerRuntime::CriO => {
                files.containerd(id, rootless_user)
            }
        },
    }
}

/// One user's thread.
struct Lane {
    queue: SyncSender<(String, ContainerQuery)>,
    unfinished: Arc<AtomicUsize>,
}

pub struct Lookups {
    files: Arc<RuntimeFiles>,
    deliver: Deliver,
    /// By rootless user; root's is under `None`.
    lanes: HashMap<Option<u32>, Lane>,
}

impl Lookups {
    pub fn new(rootfs: &Path, deliver: Deliver) -> Self {
        Self { files: Arc::new(RuntimeFiles::new(rootfs)), deliver, lanes: HashMap::default() }
    }

    /// Says whether an answer will be delivered under `key`. If not, ask again later.
    pub fn ask(&mut self, key: &str, query: &ContainerQuery, rootless_user: Option<u32>) -> bool {
        let Some(lane) = self.lane(rootless_user) else { return false };
        lane.unfinished.fetch_add(1, Relaxed);
        let is_queued = lane.queue.try_send((key.to_owned(), query.clone())).is_ok();
        lane.unfinished.fetch_sub(usize::from(!is_queued), Relaxed);
        is_queued
    }

    fn lane(&mut self, user: Option<u32>) -> Option<&Lane> {
        if !self.lanes.contains_key(&user) {
            if user.is_some() && self.lanes.len() >= MAX_USERS {
                self.lanes.retain(|_, lane| lane.unfinished.load(Relaxed) > 0);
                Limit::ContainerLookups.allows(self.lanes.len() < MAX_USERS).then_some(())?;
            }
            self.lanes.insert(user, self.start_lane(user)?);
        }
        self.lanes.get(&user)
    }

    fn start_lane(&self, user: Option<u32>) -> Option<Lane> {
        let (queue, requests) = sync_channel::<(String, ContainerQuery)>(MAX_QUEUED);
        let lane = Lane { queue, unfinished: Arc::default() };
        let (files, deliver, unfinished) =
            (self.files.clone(), self.deliver.clone(), lane.unfinished.clone());
        let work = move || {
            // By this time, the CPU time used so far will have been within the share.
            let mut repaid_ns = 0;
            for (key, query) in requests {
                let began_ns = clock::thread_cpu_ns();
                deliver(Event::ContainerName { key, lookup: look_up(&files, &query, user) });
                if user.is_some() {
                    let (cpu_ns, now_ns) = (clock::thread_cpu_ns() - began_ns, clock::now_ns());
                    repaid_ns = now_ns.max(repaid_ns) + cpu_ns * USER_SHARE;
                    let early_ns = (repaid_ns - now_ns).saturating_sub(USER_BURST_NS);
                    thread::sleep(Duration::from_nanos(early_ns));
                }
                unfinished.fetch_sub(1, Relaxed);
            }
        };
        thread::Builder::new().name("metadata".into()).spawn(work).ok().map(|_| lane)
    }
}
