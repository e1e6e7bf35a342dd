//! A running `observer serve`.

use crate::{Metrics, PATIENCE, Sandbox, eventually, is_guest, metrics::Filter, observer, scaled};
use rustix::process::{Pid, Signal};
use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, PipeReader, Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Child, Command, ExitStatus},
};

pub struct Response {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
}

/// A plain request, on a connection of its own. Each of `headers` is a whole line.
pub fn get(address: &str, path: &str, headers: &[&str]) -> Response {
    let mut stream = TcpStream::connect(address).unwrap();
    // Under emulation, drawing eight large flamegraphs takes minutes.
    stream.set_read_timeout(Some(PATIENCE * scaled(1, 8) as u32)).unwrap();
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\n").as_bytes())
        .unwrap();
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").expect("a response");
    let head = String::from_utf8_lossy(&bytes[..end]).to_lowercase();
    Response { status: head[9..12].parse().unwrap(), head, body: bytes.split_off(end + 4) }
}

fn address_in(log: &str) -> Option<String> {
    let (_, url) = log.split_once("ready: ")?.1.split_once("://")?;
    Some(url.split_once("/metrics")?.0.to_owned())
}

pub struct Daemon {
    child: Child,
    /// `127.0.0.1:PORT`.
    pub address: String,
    log: PathBuf,
}

impl Daemon {
    /// `serve` with `config` and `args`, on a free port. It is scoped to the sandbox, except in a
    /// guest. The config is the sandbox's `observer.toml`, and history goes to its `history`.
    /// It looks for incidents only if `config` has their table: most tests overload their host.
    pub fn command(sandbox: &Sandbox, config: &str, args: &[&str]) -> Command {
        let mut command = observer();
        command.arg("serve").arg("--config").arg(sandbox.write("observer.toml", config)).args(args);
        if !args.iter().any(|arg| arg.starts_with("--web.listen-address")) {
            command.arg("--web.listen-address=127.0.0.1:0");
        }
        if !args.iter().any(|arg| arg.starts_with("--history.directory")) {
            command.arg("--history.directory").arg(sandbox.path("history"));
        }
        if !config.contains("[incidents]") {
            command.arg("--no-incidents");
        }
        if !is_guest() && !args.contains(&"--cgroup") {
            command.args(["--cgroup", &sandbox.scope.path]);
        }
        command
    }

    pub fn start(sandbox: &Sandbox) -> Self {
        Self::with(sandbox, "", &[])
    }

    pub fn with(sandbox: &Sandbox, config: &str, args: &[&str]) -> Self {
        Self::spawn(sandbox, &mut Self::command(sandbox, config, args))
    }

    /// Returns once it is ready.
    pub fn spawn(sandbox: &Sandbox, command: &mut Command) -> Self {
        let log = (0..)
            .map(|n| sandbox.path(format!("observer-{n}.log")))
            .find(|log| !log.exists())
            .unwrap();
        let child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut daemon = Self { child, address: String::new(), log };
        daemon.address = eventually(|| {
            let log = daemon.log();
            assert!(daemon.child.try_wait().unwrap().is_none(), "the observer ended:\n{log}");
            address_in(&log).ok_or(log)
        });
        daemon
    }

    /// Its stderr is a pipe, which is full from the moment that it is ready. The pipe's reader is
    /// returned, and [`Self::log`] stays empty.
    pub fn with_stalled_log(sandbox: &Sandbox, command: &mut Command) -> (Self, PipeReader) {
        let (reader, mut writer) = io::pipe().unwrap();
        let child = command.stderr(writer.try_clone().unwrap()).spawn().unwrap();
        let mut daemon = Self { child, address: String::new(), log: sandbox.write("no.log", "") };
        let mut lines = BufReader::new(&reader).lines();
        daemon.address = lines.find_map(|line| address_in(&line.unwrap())).unwrap();
        writer.write_all(&vec![b'\n'; rustix::pipe::fcntl_getpipe_size(&writer).unwrap()]).unwrap();
        (daemon, reader)
    }

    /// The pid of the profiler's helper, while there is one.
    pub fn helper(&self) -> Option<u32> {
        crate::children_of(self.pid()).pop()
    }

    /// Its own, and any helper's.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.helper().into_iter().chain([self.pid()])
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn resident_mib(&self) -> f64 {
        crate::status_mib(self.pid(), "VmRSS")
    }

    pub fn bpf_objects(&self) -> Vec<crate::bpf::Object> {
        crate::bpf::objects_of(self.pid())
    }

    pub fn map_entries(&self, name: &str) -> usize {
        let mut maps =
            self.bpf_objects().into_iter().filter(|object| object.kind == crate::bpf::Kind::Map);
        maps.find(|map| map.name() == name).expect("no such map").entries()
    }

    /// Takes its probe off `tracepoint`, like a kernel that always skips it.
    pub fn lose_probe(&self, tracepoint: &str) {
        let link = self.bpf_objects().into_iter().find(|link| link.is_attached_to(tracepoint));
        let link = link.expect("no such probe");
        crate::sever::sever(self.pid(), link.fd);
        eventually(|| if link.exists() { Err("it is still attached".to_owned()) } else { Ok(()) });
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// The log, once it has `text`. A thread of its own writes it, so it can lag behind an answer.
    #[track_caller]
    pub fn log_with(&self, text: &str) -> String {
        eventually(|| Some(self.log()).filter(|log| log.contains(text)).ok_or_else(|| self.log()))
    }

    pub fn get(&self, path: &str, headers: &[&str]) -> Response {
        get(&self.address, path, headers)
    }

    pub fn scrape(&self) -> Metrics {
        self.scrape_with(&[])
    }

    pub fn scrape_with(&self, headers: &[&str]) -> Metrics {
        let response = self.get("/metrics", headers);
        assert_eq!(response.status, 200, "{}", self.log());
        Metrics::parse(String::from_utf8(response.body).unwrap())
    }

    pub fn snapshot(&self) -> serde_json::Value {
        serde_json::from_slice(&self.get("/api/v1/snapshot", &[]).body).unwrap()
    }

    /// The first scrape that satisfies `wanted`.
    #[track_caller]
    pub fn scrape_until(&self, wanted: impl Fn(&Metrics) -> bool) -> Metrics {
        eventually(|| {
            let metrics = self.scrape();
            if wanted(&metrics) { Ok(metrics) } else { Err(metrics.summary()) }
        })
    }

    /// A scrape once `exits` matching processes have ended and their CPU time has stopped rising,
    /// which it does at their final readings. There must be no more than that.
    #[track_caller]
    pub fn settled(&self, filter: Filter, exits: usize) -> Metrics {
        let mut last = self.scrape_until(|metrics| metrics.try_exits(filter) >= Some(exits));
        // CPU time is not split by outcome.
        let labels: Vec<_> = filter.iter().copied().filter(|it| it.0 != "outcome").collect();
        let metrics = eventually(|| {
            crate::sleep(0.5);
            let before = std::mem::replace(&mut last, self.scrape());
            if before.cpu(&labels) == last.cpu(&labels) { Ok(before) } else { Err(last.summary()) }
        });
        assert_eq!(metrics.exits(filter), exits, "{}", metrics.summary());
        metrics
    }

    /// For `count` ended processes that get no second look: their CPU time must be within 0.5% of
    /// `truth`. It may also fall short by the share whose free hook the daemon reports as skipped.
    #[track_caller]
    pub fn assert_final_cpu(&self, filter: Filter, truth: f64, count: usize) {
        eventually(|| {
            let metrics = self.scrape();
            let seen = metrics.cpu(filter);
            let skipped = if seen < truth { metrics.lost("final_missed") } else { 0.0 };
            crate::close("CPU", seen, truth, 0.005 + skipped / count as f64, 0.0)
        });
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Runs `work` while the daemon is stopped by SIGSTOP.
    pub fn while_stopped<T>(&self, work: impl FnOnce() -> T) -> T {
        self.signal(Signal::STOP);
        let result = work();
        self.signal(Signal::CONT);
        result
    }

    /// Sends SIGHUP, and waits until one more line of the log has `expected`.
    pub fn reload(&self, expected: &str) {
        let count = || self.log().matches(expected).count();
        let before = count();
        self.signal(Signal::HUP);
        eventually(|| if count() > before { Ok(()) } else { Err(self.log()) });
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        eventually(|| {
            self.child.try_wait().unwrap().ok_or_else(|| "it is still running".to_owned())
        })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the observer's log:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}
