//! Slow work on a client's behalf, one piece at a time, so that many clients cost no more memory
//! or cores than one.

use anyhow::Result;
use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};
use tokio::{sync::Mutex, task::spawn_blocking};

const LANES: usize = 251;

pub struct Turns {
    /// Only the head of each lane queues for the turn: a client that floods waits for itself.
    lanes: Vec<Mutex<()>>,
    hasher: RandomState,
    turn: Arc<Mutex<()>>,
}

impl Turns {
    pub fn new() -> Self {
        let lanes = (0..LANES).map(|_| Mutex::new(())).collect();
        Self { lanes, hasher: RandomState::new(), turn: Arc::default() }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        client: impl Hash,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let _lane = self.lanes[self.hasher.hash_one(client) as usize % LANES].lock().await;
        let turn = self.turn.clone().lock_owned().await;
        // The work holds the turn, because it goes on even if its client hangs up.
        let work = move || {
            let _turn = turn;
            work()
        };
        Ok(spawn_blocking(work).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    #[tokio::test]
    async fn a_flood_delays_another_client_by_one_turn() {
        let (turns, served) = (Arc::new(Turns::new()), Arc::new(AtomicUsize::new(0)));
        let lane = |client: usize| turns.hasher.hash_one(client) as usize % LANES;
        let other = (1..).find(|client| lane(*client) != lane(0)).unwrap();
        let busy = turns.turn.lock().await;
        let mut requests = Vec::new();
        for client in [0; 20].into_iter().chain([other]) {
            let (turns, served) = (turns.clone(), served.clone());
            let request =
                async move { turns.run(client, move || served.fetch_add(1, SeqCst)).await };
            requests.push(tokio::spawn(request));
            tokio::task::yield_now().await;
        }
        drop(busy);
        assert_eq!(requests.pop().unwrap().await.unwrap().unwrap(), 1);
    }
}
