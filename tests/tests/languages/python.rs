//! Faults that other Python profilers have had, on every version and kind of build.

use crate::{bench, each_of, lines_marked};
use observer_tests::{
    profile::{Bench, Folded, HZ, Stack},
    program,
};

/// Stripped, and not a PIE.
pub const DEBIAN: &str = "/usr/bin/python3";
const SPLIT: &[&str] = &["split", "repeat", "split.<locals>.both", "Base.heavy", "count"];

/// Calls `check` with the command of each Python. One is shared, as in Docker's images.
fn on_each(check: impl Fn(&Bench, &str)) {
    let bench = bench();
    bench.write(
        "launcher.c",
        "int Py_BytesMain(int, char **);\nint main(int c, char **v) { return Py_BytesMain(c, v); }",
    );
    bench.shell("gcc launcher.c -o python3-shared $(/usr/bin/python3-config --ldflags --embed)");
    let others = each_of("OBSERVER_TEST_PYTHONS").into_iter().map(|it| it.display().to_string());
    for python in others.chain([DEBIAN, "./python3-shared"].map(String::from)) {
        println!("{python}");
        check(&bench, &format!("env PATH=/usr/bin {python}"));
    }
}

fn shape(bench: &Bench, python: &str, arguments: &str) -> Folded {
    bench.profile(&format!("exec {python} shapes.py {arguments}")).profile
}

/// The frames of Python code alone.
fn own(stack: &Stack) -> Vec<&str> {
    let frames = stack.frames.iter().zip(stack.names());
    frames.filter(|(frame, _)| frame.contains(".py:")).map(|(_, name)| name).collect()
}

#[test]
fn frames_have_qualified_names_and_lines_and_their_true_shares() {
    on_each(|bench, python| {
        let taken = bench.profile(&format!("exec {python} shapes.py split 1"));
        let profile = taken.profile;
        profile.assert_three_to_one("Base.heavy", "Base.light");
        let hot = lines_marked(bench, "shapes.py", "# hot");
        let is_right = |stack: &Stack| {
            let at = |line| {
                stack.frames.iter().any(|it| {
                    it.starts_with("count (") && it.ends_with(&format!("shapes.py:{line})"))
                })
            };
            stack.names()[0] == "<module>" && hot.iter().any(at)
        };
        let (right, counting) = (profile.count(is_right), profile.under(&["count"]));
        assert!(counting > HZ * 9 / 10 && right as f64 >= 0.99 * counting as f64, "{profile}");
        // The wrapper's function has taken the name of the one that it wraps.
        let wrapped = |it: &Stack| {
            it.names().windows(2).any(|it| it[0].ends_with("wrapper") && it[1] == "Base.light")
        };
        assert_eq!(profile.count(wrapped), profile.under(&["Base.light"]), "{profile}");
        let first = taken.summary.split("Hottest lines").nth(1).and_then(|it| it.lines().nth(1));
        assert!(first.is_some_and(|it| it.contains(" count (")), "{}", taken.summary);
    });
}

#[test]
fn what_c_code_calls_has_its_qualified_name_too() {
    on_each(|bench, python| {
        let profile = shape(bench, python, "from_c 0.5");
        for name in ["Base.__init__", "Base.größe", "Cart.items"] {
            profile.assert_share(&["from_c.<locals>.<lambda>", name, "count"], 0.1);
        }
    });
}

#[test]
fn an_extension_stands_between_its_caller_and_its_callback() {
    on_each(|bench, python| {
        let headers = "-c 'import sysconfig; print(sysconfig.get_path(\"include\"))'";
        bench.shell(&format!("gcc -O2 -fno-optimize-sibling-calls -shared -fPIC -I$({python} {headers}) native.c -o native.so"));
        let profile = shape(bench, python, "extension 0.7");
        let caller = "extension.<locals>.<lambda>";
        let spinning = profile
            .count(|it| it.has(&["native_call", "native_spin"]) && own(it).last() == Some(&caller));
        let called_back = profile.under(&[caller, "native_call", "callback", "count"]);
        let all = profile.under(&["native_spin"]) + profile.under(&["count"]);
        assert!(
            spinning.min(called_back) > 50 && (spinning + called_back) as f64 >= 0.99 * all as f64,
            "{profile}"
        );
    });
}

#[test]
fn each_thread_has_its_own_stack_with_the_gil_or_without() {
    on_each(|bench, python| {
        let profile = shape(bench, &format!("env OBSERVER_TEST_STRETCH=1 {python}"), "threads 0.5");
        for function in ["compress", "split"] {
            let seconds = profile.under(&["Thread.run", function, "repeat"]) as f64 / HZ as f64;
            assert!((0.4..0.6).contains(&seconds), "{function}: {seconds} s\n{profile}");
        }
        assert_eq!(profile.count(|it| it.has(&["deflate"]) && it.has(&["split"])), 0, "{profile}");
    });
}

#[test]
fn in_a_fork_a_task_and_deep_recursion() {
    on_each(|bench, python| {
        for (name, path) in
            [("fork", &["<module>", "fork", "split"][..]), ("tasks", &["task", "split"])]
        {
            let profile = shape(bench, python, &format!("{name} 0.4"));
            let whole =
                profile.count(|it| it.names()[0] == "<module>" && it.has(path) && it.has(SPLIT));
            assert!(whole > HZ / 4, "{profile}");
        }
        let script = format!("exec {python} shapes.py deep 0.6");
        let profile =
            bench.take(bench.profiler(199, "out.folded").args(["--", "sh", "-c", &script])).profile;
        let rooted = profile.count(|it| own(it).len() == 905 && own(it)[0] == "<module>");
        assert!(
            rooted > 90 && rooted as f64 > 0.95 * profile.under(&["count"]) as f64,
            "{rooted}\n{profile}"
        );
    });
}

#[test]
fn code_that_takes_the_addresses_of_freed_code_never_has_its_names() {
    on_each(|bench, python| {
        let profile = shape(bench, python, "churn 0.5");
        let mut numbers = std::collections::BTreeSet::new();
        for stack in profile.0.iter().filter(|stack| stack.has(&["count"])) {
            let at = stack.frames.iter().position(|it| it.starts_with("outer")).expect("a caller");
            let n = &stack.names()[at]["outer".len()..];
            let expected =
                [("<module>".to_owned(), 3), (format!("outer{n}"), 1), (format!("inner{n}"), 2)];
            assert_eq!(
                stack.frames[at - 1..at + 2],
                expected.map(|(name, line)| format!("{name} (file{n}.py:{line})"))
            );
            numbers.insert(n.to_owned());
        }
        assert!(numbers.len() > 100, "{profile}");
    });
}

#[test]
fn scripts_that_live_30_ms_have_their_names() {
    on_each(|bench, python| {
        let script = format!("for _ in $(seq 40); do {python} -S brief.py; done");
        let profile =
            bench.take(bench.profiler(499, "out.folded").args(["--", "sh", "-c", &script])).profile;
        let is_unnamed = |it: &Stack| {
            it.has(&["PyEval_EvalCode", "_PyEval_EvalFrameDefault"])
                || it.names().contains(&"_PyEval_EvalFrameDefault") && own(it).is_empty()
        };
        let (named, unnamed) = (profile.under(&["<module>", "brief"]), profile.count(is_unnamed));
        println!("{named} named and {unnamed} not, of {}", profile.total());
        // The first is sampled before its program is known.
        assert!(named > 250 && unnamed <= 15, "{named} and {unnamed}\n{profile}");
    });
}

#[test]
fn a_program_that_embeds_python_is_its_caller() {
    let bench = bench();
    let source = "#include <Python.h>\n\
        __attribute__((noipa)) void run_plugin(void) { PyRun_SimpleString(\"def plugin():\\n for _ in range(20_000_000): pass\\nplugin()\"); }\n\
        int main(void) { Py_Initialize(); run_plugin(); }";
    bench.write("host.c", source);
    bench.shell("gcc host.c -o host $(/usr/bin/python3-config --includes --ldflags --embed)");
    bench
        .profile("PATH=/usr/bin ./host")
        .profile
        .assert_share(&["main", "run_plugin", "<module>", "plugin"], 0.7);
}

#[test]
fn a_build_that_cannot_be_walked_has_native_frames_and_a_message() {
    let bench = bench();
    bench.shell(&format!("cp {DEBIAN} python3"));
    let version = bench.shell(&format!("{DEBIAN} -c 'import sys; print(sys.hexversion)'"));
    let version: u64 = version.trim().parse().unwrap();
    bench.patch("python3", &version.to_le_bytes(), &0x0363_00f0u32.to_le_bytes());
    for (python, message) in [
        (
            program("OBSERVER_TEST_FREE_THREADED"),
            "the free-threaded Python 3.14 has only native frames",
        ),
        (bench.path("python3"), "Python 3.99 is unknown"),
    ] {
        let taken = bench.profile(&format!("exec {} shapes.py split 0.3", python.display()));
        assert!(taken.summary.contains(message), "{}", taken.summary);
        assert_eq!(taken.profile.count(|stack| !own(stack).is_empty()), 0);
        taken.profile.assert_share(&["_PyEval_EvalFrameDefault"], 0.8);
    }
}
