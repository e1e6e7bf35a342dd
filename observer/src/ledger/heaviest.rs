//! Finds the command that used the most CPU time in a request, in bounded memory.
//!
//! It is exact for up to `CAPACITY` different commands. Past that it is the Space-Saving summary:
//! a newcomer takes the lightest one's place, so one with over 1 / `CAPACITY` of the total stays.

use crate::{
    model::{Labels, Name},
    text,
};

const CAPACITY: usize = 16;

struct Candidate {
    command: Name,
    /// What it has used since it got its place.
    cpu_ns: u64,
    /// The most that it can have used before.
    earlier_ns: u64,
}

#[derive(Default)]
pub struct Heaviest(Vec<Candidate>);

impl Heaviest {
    pub fn add(&mut self, labels: &Labels, cpu_ns: u64) {
        let command = text::name(&labels.command());
        let at_most = |candidate: &Candidate| candidate.cpu_ns + candidate.earlier_ns;
        if let Some(known) = self.0.iter_mut().find(|known| known.command == command) {
            known.cpu_ns += cpu_ns;
        } else if self.0.len() < CAPACITY {
            self.0.push(Candidate { command, cpu_ns, earlier_ns: 0 });
        } else if let Some(lightest) = self.0.iter_mut().min_by_key(|it| at_most(it)) {
            *lightest = Candidate { command, cpu_ns, earlier_ns: at_most(lightest) };
        }
    }

    pub fn command(&self) -> Name {
        let heaviest = self.0.iter().max_by_key(|candidate| candidate.cpu_ns);
        heaviest.map(|candidate| candidate.command.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_light_runs_of_one_command_outweigh_a_crowd_of_others() {
        let mut heaviest = Heaviest::default();
        let mut add = |cmd: &str, cpu_ns| {
            heaviest.add(&Labels { cmd: cmd.into(), ..Labels::default() }, cpu_ns)
        };
        for other in 0..1000 {
            add(&other.to_string(), 50);
            add("often", 10);
        }
        assert_eq!((&*heaviest.command(), heaviest.0.len()), ("often", CAPACITY));
    }
}
