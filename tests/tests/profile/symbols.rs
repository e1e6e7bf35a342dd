//! Where names come from, and where they must not.

use crate::{CC, bench_with};
use observer_tests::profile::{Bench, Folded, HZ, succeed};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Stdio,
    thread,
};

const SPLIT: &[&str] = &["main", "work", "heavy"];

/// How a stripped binary shows a function: by the address that `nm` has for it.
pub fn by_address(bench: &Bench, binary: &str, function: &str) -> String {
    let address = bench.shell(&format!("nm {binary} | grep ' {function}$' | cut -d' ' -f1"));
    format!("{binary}+0x{}", address.trim().trim_start_matches('0'))
}

fn stripped_split(flags: &str) -> Bench {
    let bench = bench_with(&[]);
    bench.shell(&format!(
        "{CC} {flags} split.c -o split; objcopy --only-keep-debug split symbols; strip split"
    ));
    bench
}

#[test]
fn a_child_has_its_parents_symbols_until_it_execs() {
    let bench = bench_with(&["shapes", "split"]);
    let profile = bench.profile("./shapes fork_and_exec 100 ./split 200000").profile;
    profile.assert_share(&["main", "fork_and_exec", "before_exec"], 0.2);
    profile.assert_share(&["main", "work"], 0.5);
    assert_eq!(profile.count(|stack| stack.has(&["work"]) && stack.command != "split"), 0);
}

#[test]
fn a_stripped_function_never_takes_its_neighbours_name() {
    let bench = bench_with(&["shapes"]);
    bench.shell(&format!("{CC} -shared -fPIC -DHOT=hot library.c -o lib.so"));
    let order = bench.shell("nm -n lib.so | grep -A1 exported_neighbour");
    assert!(order.trim().ends_with(" hot"), "{order}");
    let hot = by_address(&bench, "lib.so", "hot");
    let taken = bench.profile("strip lib.so; ./shapes in_library 500 ./lib.so < /dev/null");
    taken.profile.assert_share(&["in_library", "entry", &hot], 0.9);
    assert_eq!(taken.profile.under(&["exported_neighbour"]), 0);
    let (_, advice) = taken.summary.split_once("lack symbols").expect("the summary says so");
    assert!(advice.contains("/lib.so") && advice.contains("DEBUGINFOD_URLS"), "{advice}");
}

#[test]
fn every_way_of_linking_gives_the_same_names() {
    let bench = bench_with(&[]);
    for linker in ["bfd", "lld"] {
        for kind in ["-pie", "-no-pie", "-static"] {
            bench.shell(&format!("{CC} -fuse-ld={linker} {kind} split.c -o split"));
            let profile = bench.profile("./split 200000").profile;
            profile.assert_share(SPLIT, 0.65);
            profile.assert_share(&["main", "work", "light"], 0.18);
            profile.assert_share(&["_start"], 0.9);
        }
    }
}

#[test]
fn old_samples_keep_old_names_when_a_library_changes() {
    let bench = bench_with(&["shapes"]);
    for name in ["first", "second", "third"] {
        bench.shell(&format!("{CC} -shared -fPIC -DHOT={name} library.c -o {name}.so"));
    }
    // Each change comes while the last process still has the library mapped.
    let script = "
        mkfifo release
        run() { ./shapes in_library $1 ./lib.so 0<> release | { read -r _; $2; echo > release; }; }
        cp first.so lib.so
        run 600 'cp second.so lib.so'
        run 400 'mv third.so lib.so'
        run 500 'truncate -s 100 lib.so'";
    let profile = bench.profile(script).profile;
    for (name, milliseconds) in [("first", 600.0), ("second", 400.0), ("third", 500.0)] {
        let seen =
            profile.under(&["main", "in_library", "entry", name]) as f64 * 1000.0 / HZ as f64;
        assert!((seen / milliseconds - 1.0).abs() < 0.15, "{name}: {seen} ms\n{profile}");
    }
}

#[test]
fn a_binary_that_exists_only_in_another_mount_namespace() {
    let bench = bench_with(&["split"]);
    bench.write(
        "inside",
        "mount -t tmpfs none hidden; cp split hidden/only; rm split\n\
        for _ in $(seq 50); do hidden/only 10000; done; sleep 1",
    );
    let profile = bench.profile("mkdir hidden; unshare --mount sh -e inside").profile;
    assert!(!bench.path("hidden/only").exists());
    profile.assert_share(&["main", "work"], 0.7);
}

#[test]
fn a_binary_that_was_deleted_before_it_ran() {
    let profile =
        bench_with(&["split"]).profile("exec 3< split; rm split; /dev/fd/3 800000").profile;
    profile.assert_share(SPLIT, 0.6);
}

#[test]
fn a_hostile_name_stays_text() {
    let bench = bench_with(&["shapes"]);
    bench.patch(
        "shapes",
        b"placeholder_for_a_hostile_name_______",
        b"<script>alert(1)</script>;\n\x1b[2J\"&",
    );
    let taken = bench.profile("./shapes hostile 200");
    taken.profile.assert_share(&["hostile", r#"<script>alert(1)</script>:\n\u{1b}[2J"&"#], 0.8);
    assert!(taken.summary.contains("alert(1)") && !taken.summary.contains('\x1b'));

    succeed(bench.profiler(HZ, "out.svg").args(["--", "./shapes", "hostile", "200"]));
    let svg = fs::read_to_string(bench.path("out.svg")).unwrap();
    assert!(svg.contains("&lt;script&gt;alert(1)") && !svg.contains("<script>alert"));
    assert!(!svg.contains('\x1b') && svg.contains("function search("));
}

#[test]
fn rust_and_cpp_are_demangled() {
    let profile = bench_with(&["shapes"]).profile("./shapes mangled 200").profile;
    profile.assert_share(&["demo::inner::work", "space::Widget<int>::draw"], 0.8);
}

#[test]
fn from_a_debug_link() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let bench = stripped_split(flags);
        bench.shell("objcopy --add-gnu-debuglink=symbols split; mkdir .debug; mv symbols .debug");
        bench.profile("./split 200000").profile.assert_share(SPLIT, 0.6);
        // The debug file of another build.
        bench.shell(&format!("{CC} {flags} -DOTHER shapes.c -o .debug/symbols"));
        let profile = bench.profile("./split 100000").profile;
        let named = profile.count(|stack| stack.command == "split" && stack.has(&["main"]));
        assert!(profile.total() > 0 && named == 0, "{profile}");
    }
}

#[test]
fn from_the_build_id_folder_of_the_processs_own_root() {
    let bench = stripped_split("-static -Wl,--build-id=0xabcdef0123");
    bench.shell("d=root/usr/lib/debug/.build-id/ab; mkdir -p $d; mv symbols $d/cdef0123.debug; mv split root");
    bench.profile("chroot root /split 800000").profile.assert_share(SPLIT, 0.6);
}

#[test]
fn from_mini_debug_info() {
    let bench = stripped_split("");
    bench.shell("xz symbols; objcopy --add-section .gnu_debugdata=symbols.xz split; rm symbols.xz");
    bench.profile("./split 200000").profile.assert_share(SPLIT, 0.6);
}

#[test]
fn from_debuginfod_only_when_asked() {
    let bench = stripped_split("-Wl,--build-id=0xabcdef4567");
    let symbols = fs::read(bench.path("symbols")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let is_ours = head[0].starts_with("GET /buildid/abcdef4567/debuginfo ");
            let (status, body) = if is_ours { (200, &symbols[..]) } else { (404, &[][..]) };
            // Later than the program's end, so that every sample has to be renamed.
            thread::sleep(std::time::Duration::from_millis(if is_ours { 1000 } else { 0 }));
            let head = format!(
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            client.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    let take = |urls: &str| -> Folded {
        let mut profiler = bench.profiler(HZ, "out.folded");
        profiler.env("DEBUGINFOD_URLS", urls).env("XDG_CACHE_HOME", bench.path("cache"));
        bench.take(profiler.env("NO_PROXY", "*").args(["--", "./split", "200000"])).profile
    };
    assert_eq!(take("").under(&["heavy"]), 0);
    take(&url).assert_share(SPLIT, 0.6);
}

#[test]
fn from_a_debuginfod_server_that_the_system_trusts_and_no_other() {
    let bench = stripped_split("-Wl,--build-id=0xabcdef4567");
    let sandbox = observer_tests::peers::with_certificates();
    sandbox.write("buildid/abcdef4567/debuginfo", fs::read(bench.path("symbols")).unwrap());
    let mut server = sandbox.root.command("openssl");
    server.args(["s_server", "-WWW", "-accept", "127.0.0.1:0", "-cert", "server.crt"]);
    server.args(["-key", "server.key"]).current_dir(sandbox.path(""));
    server.stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = server.spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let url = lines.find_map(|line| Some(format!("https://{}", line.strip_prefix("ACCEPT ")?)));
    let take = |authority: &str| -> Folded {
        let mut profiler = bench.profiler(HZ, "out.folded");
        profiler.env("DEBUGINFOD_URLS", url.as_ref().unwrap()).env("NO_PROXY", "*");
        profiler.env("XDG_CACHE_HOME", bench.path("cache"));
        profiler.env("SSL_CERT_FILE", sandbox.path(authority));
        bench.take(profiler.args(["--", "./split", "200000"])).profile
    };
    assert_eq!(take("client.crt").under(&["heavy"]), 0);
    take("ca.crt").assert_share(SPLIT, 0.6);
    server.kill().and_then(|()| server.wait()).unwrap();
}

#[test]
fn from_the_perf_map_in_the_processs_own_namespaces() {
    let bench = bench_with(&["shapes"]);
    // The program is pid 1 and has its own /tmp, which may hide the bench.
    bench.write(
        "inside",
        "exec 3< shapes; mount -t tmpfs none /tmp; exec /dev/fd/3 in_generated_code 800",
    );
    let profile = bench.profile("unshare --mount --pid --fork sh -e inside").profile;
    profile.assert_share(&["main", "in_generated_code", "compiled hot loop"], 0.8);
}
