use super::*;
use proptest::prelude::*;

const MS: u64 = 1_000_000;

fn reading(kind: u8, context: u64, time_ns: u64, runtime_ns: u64) -> Reading {
    Reading {
        kind,
        flags: flag::EXECED,
        origin: Origin { context, ..Origin::default() },
        usage: Usage { runtime_ns, ..Usage::default() },
        time_ns,
        exit_ns: if matches!(kind, kind::EXIT | kind::FINAL) { time_ns } else { 0 },
        ..Reading::default()
    }
}

fn credited(ledger: &Processes, to: impl Fn(u64) -> bool) -> Totals {
    let mut sum = Totals::default();
    ledger.credits.iter().filter(|p| to(p.origin.context)).for_each(|p| sum.add(&p.rise));
    sum
}

fn finishes(ledger: &Processes) -> usize {
    ledger.credits.iter().filter(|credit| credit.finished.is_some()).count()
}

#[test]
fn a_process_with_no_place_in_the_table_is_credited_in_full_when_it_ends() {
    let mut ledger = Processes::new(4096, 1);
    let of = |pid, kind, runtime_ns| Reading {
        key: Key { pid, ..Key::default() },
        ..reading(kind, pid.into(), 9 * MS, runtime_ns)
    };
    assert_eq!([1, 2].map(|pid| ledger.apply(&of(pid, kind::ALIVE, 5), 0)), [true, false]);
    let mut filter = SweepFilter::default();
    let kept = [3, 2, 1].map(|pid| ledger.admits(&mut filter, &Key { pid, ..Key::default() }));
    assert_eq!(kept, [true, false, true]);
    ledger.settle_all(0, 10 * MS);
    ledger.apply(&of(2, kind::EXIT, 6), 11 * MS);
    ledger.apply(&of(2, kind::FINAL, 7), 12 * MS);
    let credit = credited(&ledger, |context| context == 2);
    assert_eq!((credit.cpu_ns(), credit.starts, credit.exit_count()), (7, 1, 1));
    assert_eq!(ledger.tracked.len(), 1);
}

#[test]
fn processes_that_are_freed_in_order_leave_nothing_behind() {
    let mut ledger = Processes::new(4096, usize::MAX);
    for pid in 0..1000 {
        let of =
            |kind, ns| Reading { key: Key { pid, ..Key::default() }, ..reading(kind, 1, ns, ns) };
        ledger.apply(&of(kind::EXIT, 6), 6);
        ledger.apply_freed(&of(kind::FINAL, 7), 7);
    }
    assert_eq!((credited(&ledger, |_| true).cpu_ns(), finishes(&ledger)), (7000, 1000));
    assert!(ledger.tracked.is_empty() && ledger.backlog() < 100);
}

#[test]
fn an_exec_closes_the_share_of_the_command_before() {
    let mut ledger = Processes::new(4096, usize::MAX);
    ledger.apply(&reading(kind::HANDOVER, 1, 100, 10), 100);
    ledger.apply(&reading(kind::ALIVE, 1, 90, 9), 100);
    ledger.apply(&reading(kind::FINAL, 2, 300, 30), 300);
    let (first, second) = (credited(&ledger, |c| c == 1), credited(&ledger, |c| c == 2));
    assert_eq!((first.cpu_ns(), first.starts, first.exit_count()), (10, 1, 0));
    assert_eq!((second.cpu_ns(), second.starts, second.exit_count()), (20, 0, 1));
}

#[test]
fn a_peak_is_credited_once_and_then_the_present_size() {
    let mut ledger = Processes::new(1, usize::MAX);
    for (time_ns, peak_pages, resident_pages) in [(1, 90, 10), (2, 90, 20), (3, 95, 30)] {
        let alive = reading(kind::ALIVE, 1, time_ns, 0);
        ledger.apply(&Reading { peak_pages, resident_pages, ..alive }, time_ns);
        ledger.settle_all(time_ns, time_ns);
    }
    assert_eq!(Vec::from_iter(ledger.credits.iter().map(|p| p.peak_bytes)), [90, 20, 95]);
}

#[test]
fn a_young_fork_waits_for_its_exec() {
    let mut ledger = Processes::new(4096, usize::MAX);
    ledger.apply(&Reading { flags: 0, ..reading(kind::ALIVE, 1, 5 * MS, MS) }, 5 * MS);
    ledger.settle_all(0, 5 * MS);
    ledger.apply(&reading(kind::FINAL, 2, 9 * MS, 3 * MS), 9 * MS);
    assert_eq!(credited(&ledger, |c| c == 1), Totals::default());
    assert_eq!(credited(&ledger, |c| c == 2).cpu_ns(), 3 * MS);
}

#[test]
fn an_older_process_is_credited_from_its_baseline_or_not_at_all() {
    let old = |kind, time_ns, runtime_ns| Reading {
        entered_ns: 50,
        ..reading(kind, 1, time_ns, runtime_ns)
    };
    let mut ledger = Processes::new(4096, usize::MAX);
    ledger.apply(&old(kind::ALIVE, 60, 40), 60);
    ledger.apply(&old(kind::FINAL, 90, 47), 90);
    let sum = credited(&ledger, |_| true);
    assert_eq!((sum.cpu_ns(), sum.real_ns, sum.starts, sum.exit_count()), (7, 30, 0, 1));

    let mut ledger = Processes::new(4096, usize::MAX);
    ledger.apply(&old(kind::EXIT, 80, 45), 80);
    ledger.apply(&old(kind::FINAL, 90, 47), 90);
    assert!(ledger.credits.is_empty());
}

#[test]
fn a_process_whose_free_hook_never_runs_is_counted_once() {
    let mut ledger = Processes::new(4096, usize::MAX);
    let exit = reading(kind::EXIT, 1, 100, 10);
    ledger.apply(&exit, 100);
    ledger.settle_exits();
    assert_eq!((credited(&ledger, |_| true).exit_count(), finishes(&ledger)), (1, 0));
    for now_ns in [SECOND_NS, 20 * SECOND_NS, 90 * SECOND_NS] {
        ledger.settle_all(now_ns, now_ns);
    }
    // The kernel's stale entry is collected later still.
    ledger.apply(&Reading { kind: kind::FINAL, ..exit }, 91 * SECOND_NS);
    let sum = credited(&ledger, |_| true);
    assert_eq!((sum.cpu_ns(), sum.exit_count(), finishes(&ledger)), (10, 1, 1));
    assert_eq!(ledger.open(0).count(), 0);
}

#[test]
fn a_second_look_raises_only_a_process_that_has_exited_and_counts_once() {
    let mut ledger = Processes::new(4096, usize::MAX);
    let mut look = |reading: Reading, later_ns| {
        ledger.apply(&reading, reading.time_ns);
        ledger.raise_runtimes(|_| Some(later_ns));
        ledger.settle_all(0, reading.time_ns);
        credited(&ledger, |_| true).cpu_ns()
    };
    assert_eq!(look(reading(kind::ALIVE, 1, 50, 5), 25), 5);
    assert_eq!(look(reading(kind::EXIT, 1, 100, 10), 0), 10);
    assert_eq!(look(reading(kind::EXIT, 1, 100, 10), 25), 25);
    assert_eq!(look(reading(kind::FINAL, 1, 200, 30), 25), 30);
}

#[test]
fn a_zombie_finishes_unreaped_and_stops_ageing() {
    let mut ledger = Processes::new(4096, usize::MAX);
    ledger.apply(&reading(kind::EXIT, 1, 100, 10), 100);
    for time_ns in [SECOND_NS, 60 * SECOND_NS] {
        let row = reading(kind::ALIVE, 1, time_ns, 12);
        ledger.apply(&Reading { flags: flag::ZOMBIE, exit_ns: 100, ..row }, time_ns);
        ledger.settle_all(time_ns, time_ns);
        assert_eq!(finishes(&ledger), 1);
    }
    ledger.apply(&reading(kind::FINAL, 1, 61 * SECOND_NS, 12), 61 * SECOND_NS);
    let sum = credited(&ledger, |_| true);
    assert_eq!((sum.cpu_ns(), sum.real_ns, sum.exit_count(), finishes(&ledger)), (12, 100, 1, 1));
}

/// The readings that the kernel could give of one process, ending with its exit and final one.
fn life(pid: u32) -> impl Strategy<Value = Vec<Reading>> {
    let step = (0..50 * MS, 0..3u64, 0..3u64, 0..100u64, any::<bool>());
    prop::collection::vec(step, 2..8).prop_map(move |steps| {
        let mut state = reading(kind::ALIVE, 1, 0, 0);
        state.key.pid = pid;
        let mut readings = Vec::new();
        for (at, &(runtime_ns, user, system, faults, execs)) in steps.iter().enumerate() {
            state.time_ns += runtime_ns + 1;
            state.usage.runtime_ns += runtime_ns;
            state.usage.user_ticks_ns += user * 4 * MS;
            state.usage.system_ticks_ns += system * 4 * MS;
            state.usage.minor_faults += faults;
            state.kind = match steps.len() - at {
                1 => kind::FINAL,
                2 => kind::EXIT,
                _ if execs => kind::HANDOVER,
                _ => kind::ALIVE,
            };
            if state.kind == kind::EXIT {
                state.exit_ns = state.time_ns;
            }
            readings.push(state);
            state.origin.context += u64::from(state.kind == kind::HANDOVER);
        }
        readings
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_order_repetition_or_loss_never_overcounts(
        lives in (life(1), life(2), life(3)),
        schedule in prop::collection::vec((any::<prop::sample::Index>(), 0..6u8), 0..60),
    ) {
        let lives = [lives.0, lives.1, lives.2];
        let finals = lives.each_ref().map(|life| life[life.len() - 1]);
        let truth = |of: fn(&Reading) -> u64| finals.iter().map(of).sum::<u64>();
        let truth = [
            truth(|r| r.usage.runtime_ns), truth(|r| r.usage.minor_faults), truth(|r| r.exit_ns), 3, 3,
        ];
        let seen = |ledger: &Processes| {
            let sum = credited(ledger, |_| true);
            [sum.cpu_ns(), sum.minor_faults, sum.real_ns, sum.starts, sum.exit_count()]
        };

        let (all, now_ns) = (lives.concat(), 10 * SECOND_NS);
        let mut ledger = Processes::new(4096, usize::MAX);
        for (pick, then) in schedule {
            ledger.apply(pick.get(&all), now_ns);
            match then {
                0 => ledger.settle_all(now_ns, now_ns),
                1 => ledger.settle_exits(),
                _ => {}
            }
            prop_assert!(seen(&ledger).iter().zip(truth).all(|(seen, truth)| *seen <= truth));
        }
        finals.iter().for_each(|last| _ = ledger.apply(last, now_ns));
        prop_assert_eq!(seen(&ledger), truth);
        prop_assert_eq!(finishes(&ledger), 3);
    }
}
