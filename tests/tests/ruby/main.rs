//! Ruby frames in the on-CPU profile.

mod conda;
mod containers;
mod debian;
mod scenarios;
mod versions;

use observer_tests::{
    profile::{Bench, Stack, Taken},
    program,
};
use std::path::PathBuf;

/// A bench with the scripts in it.
fn bench() -> Bench {
    observer_tests::bench_of!("scripts":
        "alternate.rb", "compact.rb", "config.ru", "decoy.c", "decoy.rb", "deep.rb",
        "known_point.rb", "puma.rb", "shop.rb", "spin.rb", "split.rb", "threads.rb",
        "workers.rb"
    )
}

#[derive(Clone, Copy)]
struct Ruby(&'static str);

impl Ruby {
    fn path(self) -> PathBuf {
        program(&format!("OBSERVER_TEST_RUBY_{}", self.0.replace('.', "_")))
    }

    /// The shell words that start it, with nothing loaded that the scripts do not need.
    fn command(self) -> String {
        format!("{} --disable-gems", self.path().display())
    }

    fn profile(self, arguments: &str) -> Taken {
        bench().profile(&format!("exec {} {arguments}", self.command()))
    }

    /// The flags for each way that this build can run.
    fn modes(self) -> &'static [&'static str] {
        let supported =
            bench().shell(&format!("{} --yjit -v 2>&1", self.command())).contains("+YJIT");
        let is_known_to_lack = self.0 == if cfg!(target_arch = "x86_64") { "3.2" } else { "3.1" };
        assert!(supported || is_known_to_lack, "this build should have YJIT");
        if supported { &["", "--yjit --yjit-exec-mem-size=4"] } else { &[""] }
    }

    /// Copies its library into the bench as `libruby.so`. `LD_PRELOAD` then stands in for the real one.
    fn copy_library(self, bench: &Bench) {
        let path = self.path();
        bench.shell(&format!(
            "cp -L \"$(ldd {} | awk '/libruby/ {{ print $3 }}')\" libruby.so",
            path.display()
        ));
    }
}

fn has_ruby_frames(stack: &Stack) -> bool {
    stack.frames[0].contains(".rb")
}
