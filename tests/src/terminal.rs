//! A program on a real pseudo-terminal, and the screen that its output draws.

use crate::eventually;
use rustix::{
    process::{Pid, Signal},
    pty::{self, OpenptFlags},
    termios::{self, LocalModes, Winsize},
};
use std::{
    fs::File,
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    sync::{Arc, Mutex},
};

pub struct Terminal {
    child: Child,
    master: File,
    slave: File,
    pub parser: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    #[expect(unsafe_code, reason = "the child must take the terminal between fork and exec")]
    pub fn open(mut command: Command, columns: u16, rows: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        let slave = File::from(pty::ioctl_tiocgptpeer(&master, flags).unwrap());
        termios::tcsetwinsize(&master, size(columns, rows)).unwrap();
        let end = || slave.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end()).env("TERM", "xterm-256color");
        let take = || {
            Ok(rustix::process::setsid()
                .and_then(|_| rustix::process::ioctl_tiocsctty(std::io::stdin()))?)
        };
        // SAFETY: `take` makes two system calls.
        let child = unsafe { command.pre_exec(take) }.spawn().unwrap();

        let parser = Arc::new(Mutex::new(vt100::Parser::new(rows, columns, 0)));
        let (mut output, shared) = (master.try_clone().unwrap(), parser.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(len @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..len]);
            }
        });
        Self { child, master, slave, parser }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.parser.lock().unwrap().screen_mut().set_size(rows, columns);
        termios::tcsetwinsize(&self.master, size(columns, rows)).unwrap();
    }

    pub fn lines(&self) -> Vec<String> {
        self.parser.lock().unwrap().screen().rows(0, u16::MAX).collect()
    }

    /// Waits for a screen that is `wanted`.
    #[track_caller]
    pub fn wait(&self, wanted: impl Fn(&[String]) -> bool) -> Vec<String> {
        eventually(|| {
            let lines = self.lines();
            if wanted(&lines) { Ok(lines) } else { Err(format!("\n{}", lines.join("\n"))) }
        })
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> Vec<String> {
        self.wait(|lines| lines.iter().any(|line| line.contains(text)))
    }

    /// Waits until the titles start with `title` and the first row with `first`.
    #[track_caller]
    pub fn leads_with(&self, title: &str, first: &str) -> Vec<String> {
        self.wait(|lines| {
            lines.windows(2).any(|pair| pair[0].starts_with(title) && pair[1].starts_with(first))
        })
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the program to end and to have left the terminal as it found it.
    pub fn restored(&mut self) -> ExitStatus {
        let status =
            eventually(|| self.child.try_wait().unwrap().ok_or_else(|| "it is running".to_owned()));
        assert!(
            termios::tcgetattr(&self.slave)
                .unwrap()
                .local_modes
                .contains(LocalModes::ICANON | LocalModes::ECHO)
        );
        self.wait(|_| {
            let parser = self.parser.lock().unwrap();
            !parser.screen().alternate_screen() && !parser.screen().hide_cursor()
        });
        status
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn size(columns: u16, rows: u16) -> Winsize {
    Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 }
}
