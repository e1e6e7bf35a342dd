//! Feeds bytes to the parsers that are ours. `cargo xtask fuzz` searches for inputs that make one
//! panic or hang, and the unit tests replay those in `data/fuzz`.

use crate::{
    config::Config,
    export::mask,
    model::CommandLine,
    naming::{Cgroup, Facts, Rules, container_name, workload_name},
    profile,
    source::{
        cgroups,
        probe::{self, Record},
        procfs,
    },
    text,
};
use std::sync::{Arc, LazyLock};

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let config = "[requests]\n[[service]]\nname = 'a'\ncgroup = 'b'\n[[field]]\nname = 'c'\ncmdline = 'd(.)'";
    Rules::new(Arc::new(Config::parse(config).expect("the config is valid")))
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| parse(input));

/// The first byte chooses the parser.
fn parse(input: &[u8]) {
    let Some((parser, bytes)) = input.split_first() else { return };
    let text = &*String::from_utf8_lossy(bytes);
    match parser {
        b'a' => name(bytes, "/"),
        b'b' => drop(probe::btf::offsets(bytes, &["s.a", "?s.c[ONE].b|s.c[1]"])),
        b'c' => drop(Config::parse(text)),
        b'e' => profile::parse_binary(bytes, profile::detect_interpreter),
        b'd' => profile::parse_dwarf(bytes),
        b'G' => profile::parse_go_tables(bytes),
        b'x' => profile::parse_machine_code(bytes),
        b'P' => profile::parse_python_code(bytes),
        b'j' => drop((profile::parse_perf_map_line(bytes), profile::Mapping::parse(bytes, 0))),
        b'g' => name(b"runsv\0x\0", text),
        b'h' => profile::parse_journal(bytes),
        b's' => profile::parse_samples(bytes),
        b'y' => profile::parse_ruby_heap(bytes),
        b'k' => drop((workload_name(text), container_name(text, text))),
        b'm' => drop(mask::masked(bytes)),
        b'p' => drop((
            procfs::parse_stat(text),
            procfs::parse_host_cpu(text),
            procfs::parse_cgroups(text),
            cgroups::parse_pressure(text),
        )),
        b'r' => drop((Record::decode(bytes), probe::Sweep::new(bytes, 0).read_some(|_| true))),
        b't' => assert!(!text::fit(text, 7).contains(char::is_control)),
        _ => {}
    }
}

fn name(args: &[u8], path: &str) {
    let comm = args.last_chunk().copied().unwrap_or_default();
    let facts = Facts::from(CommandLine {
        args: args.into(),
        env: args.into(),
        program: args[args.len() / 2..].into(),
        comm,
        may_be_title: comm[0] % 2 == 0,
        ..CommandLine::default()
    });
    let cgroup = Cgroup::parse(path);
    let parent = RULES.derive(None, &facts, &cgroup, 0);
    let lineage = RULES.derive(Some(&parent), &facts, &cgroup, 0);
    let labels = RULES.identify(&lineage, &facts, &cgroup, 0).0.labels;
    assert!(!labels.cmd.is_empty() && labels.cmd.len() <= text::NAME_MAX);
    assert!(!labels.service.service_name.is_empty());
    assert!(RULES.owner(&lineage, &cgroup).is_none_or(|(_, len)| path.is_char_boundary(len)));
}

#[cfg(test)]
#[test]
fn the_seeds_and_what_fuzzing_has_found_are_parsed() {
    let inputs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/data/fuzz")).unwrap();
    let replayed =
        inputs.map(|input| parse(&std::fs::read(input.unwrap().path()).unwrap())).count();
    assert!(replayed >= 9);
}
