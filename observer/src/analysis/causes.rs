//! Says of each service why it waits, or that it is why others do. `docs/waiting.md` has the rules.

use crate::model::Cause;

/// What one service did in an interval. Times are in seconds a second.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub cpu: f64,
    pub cpu_wait: f64,
    pub throttled: f64,
    /// By delay accounting or by PSI, whichever is more.
    pub io_wait: f64,
    pub io_bytes_per_second: f64,
    pub memory_stall: f64,
    /// The share of its limit that its fullest cgroup uses.
    pub memory_fill: Option<f64>,
    pub had_oom_kill: bool,
}

/// Less waiting than this is not worth a word.
const NOTABLE: f64 = 0.1;

impl Load {
    fn is_throttled(&self) -> bool {
        self.throttled >= NOTABLE / 2.0
    }

    /// Whether it waits for a CPU because others, or its own threads, are using it.
    fn queues(&self) -> bool {
        !self.is_throttled() && self.cpu_wait >= NOTABLE.max(self.cpu / 4.0)
    }

    /// How many CPUs it would take if it could.
    fn demand(&self) -> f64 {
        self.cpu + if self.is_throttled() { 0.0 } else { self.cpu_wait }
    }
}

fn most(loads: &[&Load], figure: impl Fn(&Load) -> f64) -> f64 {
    loads.iter().map(|load| figure(load)).fold(0.0, f64::max)
}

/// A test for the services that take the most CPU time, where anyone might be queueing for it.
fn cpu_hogs(loads: &[Load]) -> impl Fn(&Load) -> bool {
    // One that shares a CPU with its victims must itself wait now and then. A busy service that
    // never does is on another CPU, unless there is no other suspect.
    let is_busy = |load: &Load| load.cpu >= 0.25;
    let shares_a_cpu =
        move |load: &Load| is_busy(load) && load.cpu_wait >= NOTABLE / 2.0 && !load.is_throttled();
    let some_share = loads.iter().any(shares_a_cpu);
    let is_suspect = move |load: &Load| if some_share { shares_a_cpu(load) } else { is_busy(load) };
    let mut suspects: Vec<&Load> = loads.iter().filter(|load| is_suspect(load)).collect();
    let least_cpu = 0.6 * most(&suspects, |load| load.cpu);
    // The scheduler gives cgroups equal shares, so among equals it is the one that asks for most.
    suspects.retain(|load| load.cpu >= least_cpu);
    let least_demand = 0.75 * most(&suspects, Load::demand);
    move |load| is_suspect(load) && load.cpu >= least_cpu && load.demand() >= least_demand
}

/// The causes of each of `loads`, which are all the services of a host, gravest first.
pub fn explain(loads: &[Load]) -> Vec<Vec<Cause>> {
    let is_cpu_hog = cpu_hogs(loads);
    let is_starved = |load: &Load| load.queues() && !is_cpu_hog(load);
    let has_victim = loads.iter().any(is_starved);
    let disk_is_contended = loads.iter().any(|load| load.io_wait >= NOTABLE);
    let all_io: f64 = loads.iter().map(|load| load.io_bytes_per_second).sum();
    let causes_of = |load: &Load| {
        let is_disk_hog = disk_is_contended && load.io_bytes_per_second >= (all_io / 2.0).max(1e6);
        let is_stalled = load.memory_stall >= NOTABLE;
        // A kill has freed the memory, and a service that thrashes has much cache that looks idle.
        let fill_that_hurts = if load.had_oom_kill {
            0.0
        } else if is_stalled {
            0.5
        } else {
            0.9
        };
        let is_at_limit = load.memory_fill.is_some_and(|fill| fill >= fill_that_hurts);
        let causes = [
            (Cause::CpuHog, has_victim && is_cpu_hog(load)),
            (Cause::DiskHog, is_disk_hog),
            (Cause::MemoryLimit, is_at_limit),
            (Cause::Throttled, load.is_throttled()),
            (Cause::Starved, is_starved(load)),
            (Cause::Crowded, !has_victim && load.queues()),
            (Cause::MemoryWait, is_stalled && !is_at_limit),
            (Cause::DiskWait, load.io_wait >= NOTABLE && !is_disk_hog),
        ];
        causes.into_iter().filter_map(|(cause, applies)| applies.then_some(cause)).collect()
    };
    loads.iter().map(causes_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use Cause::*;

    fn cpu(cpu: f64, cpu_wait: f64) -> Load {
        Load { cpu, cpu_wait, ..Load::default() }
    }

    #[track_caller]
    fn assert_explains(cases: &[(Load, &[Cause])]) {
        let (loads, expected): (Vec<Load>, Vec<&[Cause]>) = cases.iter().copied().unzip();
        assert_eq!(explain(&loads), expected);
    }

    #[test]
    fn a_hog_is_told_from_its_victim_a_throttled_service_and_a_busy_bystander() {
        let throttled = Load { throttled: 0.75, ..cpu(0.25, 0.75) };
        // The CPU is shared by thread, and then by cgroup.
        for (hog, victim) in [(cpu(0.8, 3.2), cpu(0.2, 0.8)), (cpu(0.5, 3.5), cpu(0.5, 0.5))] {
            assert_explains(&[
                (hog, &[CpuHog]),
                (victim, &[Starved]),
                (throttled, &[Throttled]),
                (cpu(4.0, 0.01), &[]),
                (cpu(0.01, 0.02), &[]),
            ]);
        }
    }

    #[test]
    fn a_victim_with_many_threads_is_no_hog_and_one_that_never_waits_can_be() {
        assert_explains(&[(cpu(0.05, 99.0), &[Starved]), (cpu(0.95, 0.0), &[CpuHog])]);
    }

    #[test]
    fn busy_is_not_a_cause_while_nobody_queues() {
        let throttled = Load { throttled: 0.5, ..cpu(0.5, 0.5) };
        assert_explains(&[(cpu(8.0, 0.3), &[]), (throttled, &[Throttled])]);
    }

    #[test]
    fn without_a_victim_there_is_no_hog() {
        assert_explains(&[(cpu(1.0, 1.0), &[Crowded])]);
        assert_explains(&[(cpu(0.5, 0.5), &[Crowded]), (cpu(0.5, 0.5), &[Crowded])]);
    }

    #[test]
    fn disk_and_memory_have_culprits_and_victims_too() {
        let disk =
            |io_wait, io_bytes_per_second| Load { io_wait, io_bytes_per_second, ..Load::default() };
        let memory =
            |memory_stall, memory_fill| Load { memory_stall, memory_fill, ..Load::default() };
        assert_explains(&[
            (disk(0.9, 2e8), &[DiskHog]),
            (disk(0.6, 1e5), &[DiskWait]),
            (memory(0.0, Some(0.95)), &[MemoryLimit]),
            (memory(0.4, Some(0.6)), &[MemoryLimit]),
            (memory(0.0, Some(0.6)), &[]),
            (memory(0.4, Some(0.1)), &[MemoryWait]),
            (memory(0.4, None), &[MemoryWait]),
        ]);
    }
}
