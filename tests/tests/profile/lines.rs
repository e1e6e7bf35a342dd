//! Lines and inlined frames, from DWARF.

use crate::bench_with;
use observer_tests::{
    Daemon, Running, Sandbox, daemon,
    profile::{Bench, Folded, HZ, config, succeed},
    program,
};

const CPP: &[&str] = &["main", "shop::Cart::add"];

/// Most samples must have `path`, at the lines that `source` marks.
#[track_caller]
fn assert_inlined(bench: &Bench, profile: &Folded, source: &str, path: &[&str]) {
    let [call, hot] = ["call", "hot"].map(|mark| {
        let number = bench.shell(&format!("grep -n '// {mark}$' {source} | cut -d: -f1"));
        format!("/{source}:{})", number.trim())
    });
    let share = profile.share(|stack| {
        stack.has(path)
            && stack.frames.windows(2).any(|it| it[0].ends_with(&call) && it[1].ends_with(&hot))
    });
    assert!(share > 0.7, "{profile}");
}

#[test]
fn in_every_form_that_dwarf_takes() {
    let bench = bench_with(&[]);
    let separate = "objcopy --only-keep-debug --compress-debug-sections a a.debug; strip a; objcopy --add-gnu-debuglink=a.debug a";
    let shared = "cp a b; dwz -m $PWD/common a b";
    for (flags, then) in [
        ("-gdwarf-4", ""),
        ("-gdwarf-5 -no-pie", ""),
        ("-g -gz -fuse-ld=lld", ""),
        ("-g -flto", ""),
        ("-g", separate),
        ("-g", shared),
    ] {
        println!("{flags}; {then}");
        bench.shell(&format!("g++ -O2 {flags} inlined.cpp -o a; {then}"));
        assert_inlined(&bench, &bench.profile("./a").profile, "inlined.cpp", CPP);
    }
}

#[test]
fn a_function_with_no_name_for_the_linker_has_its_scope() {
    let bench = bench_with(&[]);
    bench.shell("sed -i 's/^namespace shop {/& namespace {/; s/^};$/&}/' inlined.cpp");
    bench.shell("g++ -O2 -g inlined.cpp -o a");
    let path = ["main", "shop::(anonymous namespace)::Cart::add"];
    assert_inlined(&bench, &bench.profile("./a").profile, "inlined.cpp", &path);
}

#[test]
fn damaged_dwarf_is_pointed_out() {
    let bench = bench_with(&[]);
    bench.shell(
        "g++ -O2 -g inlined.cpp -o a; seq 99 > junk; objcopy --update-section .debug_line=junk a",
    );
    let summary = bench.profile("./a").summary;
    assert!(summary.contains("its DWARF is damaged"), "{summary}");
}

#[test]
fn in_rust() {
    let bench = bench_with(&[]);
    bench.shell(&format!("{} -O -g inlined.rs -o a", program("OBSERVER_TEST_RUSTC").display()));
    let taken = bench.profile("./a; rm a");
    assert_inlined(&bench, &taken.profile, "inlined.rs", &["inlined::main", "inlined::add"]);
    let hottest = taken.summary.split("own time:\n").nth(1).and_then(|rest| rest.lines().next());
    assert!(hottest.is_some_and(|it| it.ends_with(" inlined::add")), "{}", taken.summary);
}

#[test]
fn in_the_daemon() {
    let (bench, sandbox) = (bench_with(&[]), Sandbox::new());
    bench.shell("g++ -O2 -g inlined.cpp -o a");
    let _load = Running::start(sandbox.unit("a.service").command(bench.path("a")).args(["a"; 999]));
    let observer = Daemon::with(&sandbox, &config(&sandbox, 199, ""), &["--profile"]);
    let body = daemon::get(&observer.address, "/debug/folded?seconds=1", &[]).body;
    assert_inlined(&bench, &Folded::parse(&String::from_utf8(body).unwrap()), "inlined.cpp", CPP);
}

#[test]
fn pprof_finds_the_same_line_from_the_address() {
    let (bench, root) = (bench_with(&[]), program("OBSERVER_TEST_GOROOT"));
    bench.shell("g++ -O2 -gdwarf-4 inlined.cpp -o a");
    succeed(bench.profiler(HZ, "out.pb.gz").args(["--", "./a"]));
    for mode in ["none", "force"] {
        let top = bench.shell(&format!(
            "GOROOT={0} {0}/bin/go tool pprof -top -lines -symbolize={mode} out.pb.gz",
            root.display()
        ));
        let first =
            top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap_or_default();
        assert!(first.contains("inlined.cpp:5"), "{top}");
    }
}

#[test]
fn dwarf_that_is_damaged_or_overwritten_costs_only_the_lines() {
    let bench = bench_with(&[]);
    bench.shell(
        "g++ -O2 -g inlined.cpp -o a; g++ -O0 -g inlined.cpp -o other; yes | head -c 9999 > junk",
    );
    bench.shell("objcopy --update-section .debug_info=junk a damaged");
    for script in ["./damaged", "./a; cp other a"] {
        let taken = bench.profile(script);
        assert!(
            taken.profile.share(|stack| stack.frames.last().unwrap() == "main") > 0.8,
            "{}",
            taken.profile
        );
        assert!(taken.summary.contains("has no lines or inlined frames"), "{}", taken.summary);
    }
}
