//! Bounds the connections. At a limit it is never the newcomer that is refused, or idle clients
//! could keep a scrape out: room is made at the cost of whichever address holds the most.

use crate::model::Limit;
use foldhash::HashMap;
use rustix::process::{Resource, getrlimit};
use std::{
    cmp::Reverse,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

const MAX_OPEN: usize = 256;
/// Most are those of the probes and their maps.
const DESCRIPTORS_AT_REST: usize = 72;
/// Each holds a page in memory until its client has read it.
const MAX_SENDING: usize = 24;
/// What those pages may take in all, besides the newest.
const MAX_SENDING_BYTES: usize = 16 << 20;
/// A new connection gets this long to ask for something before it can be closed to make room.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Up to the end of the first request's headers, the TLS handshake included.
    New,
    Checking,
    Working,
    /// A page that takes this many bytes until it has been read.
    Sending(usize),
    Idle,
    Closing,
}

impl Phase {
    fn limit(self) -> Option<Duration> {
        match self {
            Self::New => Some(Duration::from_secs(10)),
            Self::Checking | Self::Sending(_) => Some(Duration::from_mins(1)),
            // Longer than any scrape interval, so that a scraper shakes hands once.
            Self::Idle => Some(Duration::from_mins(5)),
            // The daemon's own work has its own limits.
            Self::Working => None,
            Self::Closing => Some(Duration::ZERO),
        }
    }
}

#[derive(Default)]
pub struct Connections(Mutex<Vec<Weak<Connection>>>);

pub struct Connection {
    all: Arc<Connections>,
    peer: IpAddr,
    opened: Instant,
    /// And since when.
    phase: watch::Sender<(Phase, Instant)>,
}

impl Connections {
    fn list(&self) -> MutexGuard<'_, Vec<Weak<Connection>>> {
        let mut list = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        list.retain(|connection| connection.strong_count() > 0);
        list
    }

    /// The one to close, if over `limit` connections are in a phase that `counts`.
    fn excess(&self, limit: usize, counts: fn(Phase) -> bool) -> Option<Arc<Connection>> {
        let mut counted: Vec<_> = self.list().iter().filter_map(Weak::upgrade).collect();
        counted.retain(|connection| counts(connection.phase.borrow().0));
        if counted.len() <= limit {
            return None;
        }
        let mut held = HashMap::<IpAddr, usize>::default();
        counted.iter().for_each(|connection| *held.entry(connection.peer).or_default() += 1);
        counted.into_iter().min_by_key(|connection| {
            let (phase, since) = *connection.phase.borrow();
            (Reverse(held[&connection.peer]), phase == Phase::Working, since)
        })
    }

    /// Closes connections until there is room for one more page.
    fn make_room_for_page(&self) {
        loop {
            let all: Vec<_> = self.list().iter().filter_map(Weak::upgrade).collect();
            let held = all.iter().map(|connection| match connection.phase.borrow().0 {
                Phase::Sending(bytes) => bytes,
                _ => 0,
            });
            let fits = held.sum::<usize>() <= MAX_SENDING_BYTES;
            let is_sending = |phase| matches!(phase, Phase::Sending(_));
            let excess = self.excess(if fits { MAX_SENDING - 1 } else { 0 }, is_sending);
            let Some(excess) = excess else { return };
            Limit::UnreadPages.hit();
            excess.enter(Phase::Closing);
        }
    }

    pub async fn add(self: &Arc<Self>, peer: IpAddr) -> Arc<Connection> {
        // Sweeps and the reading of names need file descriptors too.
        let all = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |all| all as usize);
        let spare = all.saturating_sub(DESCRIPTORS_AT_REST) / 2;
        let others = spare.clamp(1, MAX_OPEN) - 1;
        while let Some(excess) = self.excess(others, |phase| phase != Phase::Closing) {
            match GRACE.checked_sub(excess.opened.elapsed()) {
                Some(left) if !left.is_zero() => sleep(left).await,
                _ => {
                    Limit::Connections.hit();
                    excess.enter(Phase::Closing);
                }
            }
        }
        let (all, opened) = (self.clone(), Instant::now());
        let phase = watch::Sender::new((Phase::New, opened));
        let connection = Arc::new(Connection { all, peer, opened, phase });
        self.list().push(Arc::downgrade(&connection));
        connection
    }
}

impl Connection {
    pub fn enter(&self, phase: Phase) {
        if let Phase::Sending(_) = phase {
            self.all.make_room_for_page();
        }
        if self.phase.borrow().0 != Phase::Closing {
            self.phase.send_replace((phase, Instant::now()));
        }
    }

    /// Returns when the connection is to be closed.
    pub async fn overdue(&self) {
        let mut phases = self.phase.subscribe();
        loop {
            let (phase, since) = *phases.borrow_and_update();
            match phase.limit() {
                Some(Duration::ZERO) => return,
                Some(limit) if timeout_at(since + limit, phases.changed()).await.is_err() => return,
                Some(_) => {}
                None => _ = phases.changed().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::future::pending;

    const SCRAPER: [u8; 4] = [192, 0, 2, 1];
    const FLOODER: [u8; 4] = [192, 0, 2, 2];

    fn is_open(connection: &Connection) -> bool {
        connection.phase.borrow().0 != Phase::Closing
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_closes_only_its_own_idle_connections() {
        let all = Arc::new(Connections::default());
        let (scraper, working) = (all.add(SCRAPER.into()).await, all.add(FLOODER.into()).await);
        working.enter(Phase::Working);
        let mut flood = Vec::new();
        for _ in 0..3 * MAX_OPEN {
            flood.push(all.add(FLOODER.into()).await);
        }
        assert!(is_open(&scraper) && is_open(&working));
        flood.drain(..2 * MAX_OPEN + 2).for_each(|oldest| assert!(!is_open(&oldest)));
        assert!(flood.iter().all(|newest| is_open(newest)));
    }

    #[tokio::test(start_paused = true)]
    async fn few_responses_wait_for_their_readers() {
        for (bytes, kept) in [(1, MAX_SENDING), (MAX_SENDING_BYTES / 4, 5)] {
            let all = Arc::new(Connections::default());
            let mut readers = Vec::new();
            for peer in [SCRAPER].into_iter().chain([FLOODER; 100]) {
                let reader = all.add(peer.into()).await;
                reader.enter(Phase::Sending(bytes));
                readers.push(reader);
            }
            assert!(is_open(&readers[0]));
            assert_eq!(readers.iter().filter(|reader| is_open(reader)).count(), kept);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_time_spent_waiting_for_the_client_is_limited() {
        for (phase, seconds) in [(Phase::New, 10), (Phase::Sending(1), 60), (Phase::Idle, 300)] {
            let connection = Arc::new(Connections::default()).add(SCRAPER.into()).await;
            let start = Instant::now();
            let serve = async {
                connection.enter(Phase::Working);
                sleep(Duration::from_secs(1000)).await;
                connection.enter(phase);
                pending().await
            };
            tokio::select! { () = connection.overdue() => {}, () = serve => {} }
            assert_eq!(start.elapsed().as_secs(), 1000 + seconds, "{phase:?}");
        }
    }
}
