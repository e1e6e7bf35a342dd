//! A process that does what its arguments say, step by step: `workload burn 1 exec next burn 2`.
#![expect(unsafe_code, reason = "it forks, and uses signals and raw threads")]

mod hostile;
mod waiting;

use observer_tests::{Rusage, truth};
use rustix::time::{ClockId, clock_gettime};
use std::{
    collections::HashMap,
    env,
    fs::{self, File},
    hint::black_box,
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::{self, Command, Stdio},
    sync::{Arc, Barrier},
    thread,
    time::Duration,
};

type Steps = std::vec::IntoIter<String>;

fn next<T: std::str::FromStr>(steps: &mut Steps) -> T {
    steps.next().and_then(|word| word.parse().ok()).expect("a step lacks its operand")
}

fn cpu_seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Profiles look for it by name.
#[inline(never)]
fn burn(seconds: f64) {
    let end = cpu_seconds(ClockId::ThreadCPUTime) + seconds;
    while cpu_seconds(ClockId::ThreadCPUTime) < end {
        (0..20_000u64).for_each(|n| _ = black_box(n));
    }
}

fn fork() -> i32 {
    // SAFETY: no step forks while the process has other threads.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "fork: {}", io::Error::last_os_error());
    pid
}

fn threads(count: usize, work: impl Fn() + Clone + Send + 'static) -> Vec<thread::JoinHandle<()>> {
    let start = |_| thread::Builder::new().stack_size(64 << 10).spawn(work.clone()).unwrap();
    (0..count).map(start).collect()
}

/// One of Rust's own has four mappings, and a process may have only 65,530.
fn start_idle_thread() {
    extern "C" fn idle(_: *mut libc::c_void) -> *mut libc::c_void {
        loop {
            // SAFETY: only waits.
            unsafe { libc::pause() };
        }
    }
    // SAFETY: the attributes are set up before they are used, and the thread shares nothing.
    unsafe {
        let (mut attributes, mut thread) = (std::mem::zeroed(), 0);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, 128 << 10);
        assert_eq!(libc::pthread_create(&mut thread, &attributes, idle, std::ptr::null_mut()), 0);
    }
}

fn join(threads: Vec<thread::JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn again(name: &str) -> Command {
    let mut command = Command::new(fs::read_link("/proc/thread-self/exe").unwrap());
    command.arg0(name);
    command
}

/// As `setproctitle` does. A long one runs on into the environment.
fn set_title(title: &str) {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let addresses = stat.rsplit(')').next().unwrap().split_whitespace().skip(45);
    let [start, args_end, _, end] = [0, 1, 2, 3].map(|at| addresses.clone().nth(at).unwrap());
    let [start, args_end, end] = [start, args_end, end].map(|it| it.parse::<usize>().unwrap());
    let mut bytes = title.as_bytes().to_vec();
    bytes.resize((args_end - start).max(title.len() + 1), 0);
    assert!(start + bytes.len() <= end);
    // SAFETY: that is the process's own arguments and environment, which no step reads afterwards.
    unsafe { (start as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
}

fn wait_for_a_line() {
    let _ = rustix::io::read(io::stdin(), &mut [0]);
}

fn main() {
    take(env::args_os().skip(1).flat_map(|arg| arg.into_string()).collect::<Vec<_>>().into_iter());
}

fn take(mut steps: Steps) {
    while let Some(step) = steps.next() {
        let rest = &mut steps;
        match step.as_str() {
            "burn" => burn(next(rest)),
            "sleep" => observer_tests::sleep(next(rest)),
            "say" => println!("{}", cpu_seconds(ClockId::ProcessCPUTime)),
            "wait" => wait_for_a_line(),
            "exit" => process::exit(next(rest)),
            "title" => set_title(&next::<String>(rest).replace('_', " ")),
            "exec-self" => panic!("{}", Command::new("/proc/self/exe").args(steps).exec()),
            "ignore" => drop(rest.next()),
            // As Java takes a class path and a main class.
            "-cp" => drop(rest.nth(1)),
            "enter" => fs::write(next::<String>(rest) + "/cgroup.procs", "0").unwrap(),
            "hold-mib" => _ = black_box(vec![1u8; next::<usize>(rest) << 20].leak()),
            "write-and-read-mib" => write_and_read(next(rest), &next::<String>(rest)),
            "catch-signals" => catch_signals(next(rest)),
            // The rest of the steps run in a child, which this process leaves behind or waits for.
            "orphan" if fork() != 0 => return,
            "fork" if fork() != 0 => {
                Rusage::wait(-1);
                return;
            }
            // This one stays a zombie until its parent gets a line.
            "fork-and-reap-later" if fork() != 0 => {
                wait_for_a_line();
                Rusage::wait(-1);
                return;
            }
            "orphan" | "fork" | "fork-and-reap-later" => {}
            "clear-env" => {
                // SAFETY: the process has one thread.
                unsafe { libc::clearenv() };
            }
            "exec" => panic!("{}", again(&next::<String>(rest)).args(steps).exec()),
            "spawn" => return spawn(next(rest), next(rest), &steps.collect::<Vec<_>>()),
            // The rest of the steps, for ever.
            "forever" => loop {
                take(steps.clone());
            },
            "chain" => return chain(next(rest)),
            "tree" => return tree(next(rest)),
            "exec-chains" => return hostile::exec_chains(next(rest), next(rest)),
            "exec-chain" => hostile::exec_chain(next(rest)),
            "varied-stacks" => hostile::varied_stacks(next(rest)),
            "jit" => hostile::spin_in_generated_code(next(rest)),
            "map-files" => hostile::map_files(next(rest), &next::<String>(rest)),
            "pin" => waiting::pin(next(rest)),
            "say-cpu-wait" => println!("{}", truth::cpu_wait("thread-self")),
            "say-io-wait" => println!("{}", truth::io_wait("thread-self")),
            "read-directly" => {
                waiting::read_directly(next(rest), next(rest), &next::<String>(rest))
            }
            "block-until-a-line" => waiting::block_while(wait_for_a_line),
            "open-files" => waiting::open_files(next(rest), next(rest)),
            "page-out-mib" => waiting::page_out(next(rest)),
            // So many threads each take the steps up to `join`.
            "in-threads" => {
                let count = next(rest);
                let steps: Vec<String> = rest.take_while(|step| step != "join").collect();
                join(threads(count, move || take(steps.clone().into_iter())));
            }
            "zombies" => zombies(next(rest)),
            "idle-children" => idle_children(next(rest)),
            "idle-threads" => (0..next(rest)).for_each(|_: usize| start_idle_thread()),
            "burn-in-threads" => {
                let (count, seconds) = (next(rest), next(rest));
                join(threads(count, move || burn(seconds)));
            }
            "napping-threads" => {
                let (count, naps) = (next(rest), next(rest));
                join(threads(count, move || {
                    (0..naps).for_each(|_: u32| thread::sleep(Duration::from_millis(1)))
                }));
            }
            "threads-end-together" => {
                let count = next(rest);
                let barrier = Arc::new(Barrier::new(count));
                let end = move || {
                    barrier.wait();
                    end_this_thread();
                };
                threads(count - 1, end.clone());
                end();
            }
            // The rest of the steps run in a second thread, and the first ends.
            "leader-leaves" => {
                thread::spawn(move || take(steps));
                return end_this_thread();
            }
            other => panic!("no such step: {other}"),
        }
    }
}

fn end_this_thread() {
    // SAFETY: nothing waits for the thread or borrows from its stack.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
}

/// Runs `[NAME=value]… PROGRAM [ARG]…` `count` times, with `{}` as its number, and prints what each
/// used. PROGRAM may be `PATH@NAME`, to give it another name; with no PATH, it is this one.
fn spawn(count: usize, parallel: usize, words: &[String]) {
    let (mut running, mut used) = (HashMap::new(), vec![Rusage::default(); count]);
    let mut reap = |running: &mut HashMap<i32, usize>| {
        let (pid, status, usage) = Rusage::wait(-1);
        assert_eq!(status, 0, "a child failed");
        used[running.remove(&pid).unwrap()] = usage;
    };
    for number in 0..count {
        if running.len() == parallel {
            reap(&mut running);
        }
        let words: Vec<String> =
            words.iter().map(|word| word.replace("{}", &number.to_string())).collect();
        let (variables, argv) =
            words.split_at(words.iter().take_while(|word| word.contains('=')).count());
        let (path, name) = argv[0].split_once('@').unwrap_or((&argv[0], &argv[0]));
        let mut command = if path.is_empty() { again(name) } else { Command::new(path) };
        command.arg0(name);
        command.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
        let pid = command.args(&argv[1..]).stdout(Stdio::null()).spawn().map(|child| child.id());
        running.insert(pid.unwrap() as i32, number);
    }
    while !running.is_empty() {
        reap(&mut running);
    }
    let lines: String =
        used.iter().map(|usage| format!("spawned {:?}\n", usage.figures())).collect();
    print!("{lines}");
}

/// Starts two of `level-N` for the level below, each with this process's pid as an argument.
fn tree(level: usize) {
    let Some(below) = level.checked_sub(1) else { return };
    let args =
        ["ignore".to_owned(), process::id().to_string(), "tree".to_owned(), below.to_string()];
    let children = [(); 2].map(|()| again(&format!("level-{below}")).args(&args).spawn().unwrap());
    for mut child in children {
        assert!(child.wait().unwrap().success());
    }
}

/// Starts `link`, which does the same, to this depth. Each is a vfork and an exec, as in `spawn`.
fn chain(depth: usize) {
    if let Some(below) = depth.checked_sub(1) {
        assert!(again("link").args(["chain", &below.to_string()]).status().unwrap().success());
    }
}

fn zombies(count: usize) {
    if (0..count).any(|_| fork() == 0) {
        process::exit(0);
    }
}

/// Forks children that live until standard input closes, says so, and reaps them.
fn idle_children(count: usize) {
    for _ in 0..count {
        if fork() == 0 {
            wait_for_a_line();
            // SAFETY: ends the process.
            unsafe { libc::_exit(0) };
        }
    }
    println!("0");
    (0..count).for_each(|_| _ = Rusage::wait(-1));
}

fn write_and_read(mib: usize, path: &str) {
    let mut file = File::create(path).unwrap();
    file.write_all(&vec![7; mib << 20]).unwrap();
    file.sync_all().unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    File::open(path).unwrap().read_to_end(&mut Vec::new()).unwrap();
}

fn catch_signals(count: usize) {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: the handler does nothing.
    unsafe {
        libc::signal(libc::SIGUSR1, ignore as *const () as usize);
        (0..count).for_each(|_| _ = libc::raise(libc::SIGUSR1));
    }
}
