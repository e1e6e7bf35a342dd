//! The threads that look up the names of containers.
//!
//! A rootless container's name is in files that its user controls. So each such user gets a thread
//! and a small share of a CPU, and can delay no names but their own.

use super::handle::{Mailbox, Message};
use crate::{attribute::Place, host::clock, limits::Limit, model::SECOND_NS, workload::Workloads};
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

struct Lane {
    queue: SyncSender<(String, Arc<Place>)>,
    unfinished: Arc<AtomicUsize>,
}

pub struct Lookups {
    workloads: Arc<Workloads>,
    mailbox: Mailbox,
    /// By [`Place::rootless_user`].
    lanes: HashMap<Option<u32>, Lane>,
}

impl Lookups {
    pub fn new(rootfs: &Path, mailbox: Mailbox) -> Self {
        Self { workloads: Arc::new(Workloads::new(rootfs)), mailbox, lanes: HashMap::default() }
    }

    /// Says whether the engine will get an answer under `key`. If not, ask again later.
    pub fn ask(&mut self, key: &str, place: &Arc<Place>) -> bool {
        let Some(lane) = self.lane(place.rootless_user()) else { return false };
        lane.unfinished.fetch_add(1, Relaxed);
        let is_queued = lane.queue.try_send((key.to_owned(), place.clone())).is_ok();
        lane.unfinished.fetch_sub(usize::from(!is_queued), Relaxed);
        is_queued
    }

    fn lane(&mut self, user: Option<u32>) -> Option<&Lane> {
        if !self.lanes.contains_key(&user) {
            if user.is_some() && self.lanes.len() >= MAX_USERS {
                self.lanes.retain(|_, lane| lane.unfinished.load(Relaxed) > 0);
                Limit::ContainerLookups.allows(self.lanes.len() < MAX_USERS).then_some(())?;
            }
            self.lanes.insert(user, self.start_lane(user.is_some())?);
        }
        self.lanes.get(&user)
    }

    fn start_lane(&self, is_paced: bool) -> Option<Lane> {
        let (queue, requests) = sync_channel::<(String, Arc<Place>)>(MAX_QUEUED);
        let lane = Lane { queue, unfinished: Arc::default() };
        let (workloads, mailbox, unfinished) =
            (self.workloads.clone(), self.mailbox.clone(), lane.unfinished.clone());
        let work = move || {
            // By this time, the CPU time used so far will have been within the share.
            let mut repaid_ns = 0;
            for (key, place) in requests {
                let began_ns = clock::thread_cpu_ns();
                mailbox.send(Message::Metadata { key, lookup: workloads.look_up(&place) });
                if is_paced {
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
