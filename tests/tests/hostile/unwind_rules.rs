//! Unwind tables that are made to be slow to run, or large once they have been.

use crate::{
    all_cpus, folded,
    profiles::{BURN, serving},
    scale,
};
use observer_tests::{memory::PROMISE_MIB, profile::Bench, *};

/// Maps the code of each file that it is given, and spins under 1,000 frames at ever other
/// addresses in them.
const WALKER: &str = r#"
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
void spin_under(long *frames);
asm(".text\n spin_under: .cfi_startproc\n .cfi_def_cfa rbp, 16\n .cfi_offset rbp, -16\n"
    "push %rbp\n mov %rdi, %rbp\n mov $1000000, %ecx\n 1: loop 1b\n pop %rbp\n ret\n .cfi_endproc");
int main(int count, char **paths) {
    long code[count], frames[2002] = {0};
    for (int at = 1; at < count; at++)
        code[at] = (long)mmap(0, 1 << 16, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(paths[at], 0), 4096);
    for (;; spin_under(frames))
        for (int at = 0; at < 2000; at += 2) {
            frames[at] = (long)&frames[at + 2];
            frames[at + 1] = code[1 + random() % (count - 1)] + 1 + random() % 65535;
        }
}"#;

/// Profiles a walk through `copies` of a library whose one function has `rules`, beside a sound
/// program, which must keep its names. Returns the daemon's metrics.
fn profile_with_rules(rules: &str, copies: usize) -> Metrics {
    let (_cpus, bench, sandbox) = (all_cpus(), Bench::new(), Sandbox::new());
    bench.write("walker.c", WALKER);
    let function = format!(
        ".type wide, @function\n wide: .cfi_startproc\n .cfi_def_cfa rbp, 16\n \
         .cfi_offset rbp, -16\n {rules}\n .fill 65536\n .cfi_endproc\n .size wide, 65536\n"
    );
    bench.write("wide.s", function);
    bench.shell(&format!(
        "gcc -o walker walker.c; gcc -shared -nostdlib -o wide.so wide.s
         for copy in $(seq {copies}); do cp wide.so $copy.so; done"
    ));
    let (daemon, unit) = (serving(&sandbox, 19), sandbox.unit("a.service"));
    let libraries = (1..=copies).map(|copy| bench.path(&format!("{copy}.so")));
    let _walker = Running::start(unit.command(bench.path("walker")).args(libraries));
    let _sound = Running::start(&mut unit.workload("sound", "burn 600"));
    let profile = folded(&daemon, "seconds=5");
    assert!(profile.count(|stack| stack.command == "sound" && stack.has(&[BURN])) > 10);
    assert!(profile.count(|stack| stack.has(&["wide", "wide"])) > 10);
    daemon.assert_peak_under(PROMISE_MIB * 0.625);
    daemon.scrape()
}

#[test]
fn rules_for_registers_that_do_not_exist_take_no_room() {
    let rules: String = (17..200).map(|number| format!(".cfi_same_value {number}\n")).collect();
    profile_with_rules(&rules, (100 * scale()).min(500));
}

#[test]
fn megabytes_of_rules_for_one_function_are_rationed() {
    let idle = format!(".rept {}\n .cfi_escape 0{}\n .endr", 1500 * scale(), ",0".repeat(999));
    // The linker drops idle rules that come last.
    let rules = idle + "\n .cfi_same_value rbx";
    assert!(profile_with_rules(&rules, 1).limit_hits("profile_binary") > 0.0);
}
