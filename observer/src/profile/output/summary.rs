//! What `observer profile` prints when it is done.

use crate::profile::model::{Binary, Compiler, Frame, FrameKind, JIT, Profile, Stack};
use foldhash::{HashMap, HashSet};
use std::{
    fmt::{self, Write},
    hash::Hash,
};

const FUNCTIONS_SHOWN: usize = 10;
const LINES_SHOWN: usize = 5;
const BINARIES_SHOWN: usize = 5;
/// Of the samples. What affects fewer is not worth advice.
const NOTABLE_PERCENT: f64 = 5.0;

const HOW_TO_NAME_PACKAGED: &str = "\
To name those of the system, install their debug packages (NAME-dbgsym on Debian and Ubuntu,
`dnf debuginfo-install NAME` on Fedora), or set DEBUGINFOD_URLS to your distribution's server.";
const HOW_TO_NAME_OWN: &str = "\
To name your own, build them without stripping, or give their debug files by build id: in
/usr/lib/debug/.build-id, or on a server in DEBUGINFOD_URLS.";

fn how_to_name(compiler: Compiler) -> &'static str {
    match compiler {
        Compiler::Node => "Start node with --perf-basic-prof --interpreted-frames-native-stack.",
        Compiler::Jvm => {
            "Start java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit.\n\
             If it runs on after the profile, run `jcmd PID Compiler.perfmap` before that ends."
        }
        Compiler::Unknown => {
            "Have its compiler keep frame pointers and write /tmp/perf-PID.map: docs/languages.md has the flags."
        }
    }
}

pub fn summary(profile: &Profile) -> String {
    let mut text = String::new();
    let _ = write_summary(&mut text, profile);
    text
}

/// The ticks of each of the things that `find` gives for a stack, heaviest first.
fn weigh<'a, T: Hash + Eq, Found: IntoIterator<Item = T>, Order: Ord>(
    profile: &'a Profile,
    find: impl Fn(&'a Stack) -> Found,
    order: impl Fn(&T) -> Order,
) -> impl Iterator<Item = (T, f64)> {
    let mut sums = HashMap::<T, u64>::default();
    for (stack, ticks) in profile.stacks() {
        find(stack).into_iter().for_each(|found| *sums.entry(found).or_default() += ticks);
    }
    let mut rows = Vec::from_iter(sums);
    rows.sort_unstable_by_key(|(found, ticks)| (std::cmp::Reverse(*ticks), order(found)));
    rows.into_iter().map(|(found, ticks)| (found, 100.0 * ticks as f64 / profile.ticks() as f64))
}

fn write_summary(text: &mut String, profile: &Profile) -> fmt::Result {
    let total = profile.ticks();
    let seconds = profile.duration.as_secs_f64();
    if total == 0 {
        return writeln!(
            text,
            "No samples in {seconds:.1} s: nothing that was selected used the CPU for long enough. \
             Profile for longer, raise the rate with -F, or check that any filters and --cgroup \
             select what `observer top` shows."
        );
    }
    let whole = weigh(profile, |stack| stack.is_whole().then_some(()), |_| ()).next();
    writeln!(
        text,
        "{total} samples in {seconds:.1} s ({:.2} s of CPU), {:.1}% with whole stacks",
        profile.period.as_secs_f64() * total as f64,
        whole.map_or(0.0, |(_, percent)| percent)
    )?;
    writeln!(text, "\nHottest functions, by their own time:")?;
    let leaves = weigh(profile, |stack| stack.frames.last().map(|leaf| &leaf.name), |name| *name);
    for (name, percent) in leaves.take(FUNCTIONS_SHOWN) {
        writeln!(text, "{percent:6.1}%  {name}")?;
    }
    let lines = weigh(profile, innermost_line, |line| *line)
        .take(LINES_SHOWN)
        .filter(|(_, percent)| *percent >= 1.0);
    for (at, ((name, file, line), percent)) in lines.enumerate() {
        if at == 0 {
            writeln!(
                text,
                "\nHottest lines, with the time of the code without lines that they call:"
            )?;
        }
        writeln!(text, "{percent:6.1}%  {name} ({file}:{line})")?;
    }
    advise_on_symbols(text, profile)?;
    for (compiler, percent) in weigh(profile, lacking_compiler, |it| *it as u8) {
        if percent >= NOTABLE_PERCENT {
            writeln!(
                text,
                "\n{percent:.1}% of the stacks have generated code that has no name or cannot be unwound."
            )?;
            writeln!(text, "{}", how_to_name(compiler))?;
        }
    }
    profile.notes.iter().try_for_each(|note| writeln!(text, "\nNote: {note}"))
}

/// Under an interpreter, that is the language's own line, even if the interpreter has DWARF.
fn innermost_line(stack: &Stack) -> Option<(&str, &str, u32)> {
    let is_interpreted = |frame: &&Frame| matches!(frame.kind, FrameKind::Source { .. });
    let frames = || past_start_up(stack).rev();
    frames().filter(is_interpreted).chain(frames()).find_map(|frame| {
        frame.source().filter(|(_, line)| *line != 0).map(|(file, line)| (&*frame.name, file, line))
    })
}

/// Without the frames by which the C library starts a thread.
fn past_start_up(stack: &Stack) -> impl DoubleEndedIterator<Item = &Frame> {
    const START_UP_FRAMES: usize = 3;
    let is_c_library = |frame: &Frame| {
        matches!(&frame.kind, FrameKind::Native(code)
        if ["libc.so", "libc-2", "ld-musl"].iter().any(|it| code.binary.file_name().starts_with(it)))
    };
    let frames = stack.frames.iter().enumerate();
    frames
        .filter(move |(depth, it)| *depth >= START_UP_FRAMES || !is_c_library(it))
        .map(|(_, it)| &**it)
}

fn lacking_compiler(stack: &Stack) -> Option<Compiler> {
    stack.frames.iter().find_map(|frame| match frame.kind {
        FrameKind::Generated { compiler, .. } if frame.name == JIT => Some(compiler),
        FrameKind::Generated { compiler: Compiler::Jvm, .. } if !stack.is_whole() => {
            Some(Compiler::Jvm)
        }
        _ => None,
    })
}

/// Those whose symbols would say something: not of frames that only lead to the code of a language.
fn stripped_binaries(stack: &Stack) -> HashSet<&Binary> {
    let is_language =
        |it: &Frame| matches!(it.kind, FrameKind::Source { .. } | FrameKind::Generated { .. });
    let called = past_start_up(stack).rev().take_while(|frame| !is_language(frame));
    let stripped = called.filter_map(|frame| match &frame.kind {
        // Nobody ships symbols for the vDSO.
        FrameKind::Native(code) if code.stripped && code.binary.path.starts_with('/') => {
            Some(&*code.binary)
        }
        _ => None,
    });
    stripped.collect()
}

fn advise_on_symbols(text: &mut String, profile: &Profile) -> fmt::Result {
    let binaries = weigh(profile, stripped_binaries, |binary| &binary.path).take(BINARIES_SHOWN);
    let binaries = Vec::from_iter(binaries.filter(|(_, percent)| *percent >= NOTABLE_PERCENT));
    if !binaries.is_empty() {
        writeln!(text, "\nBinaries that lack symbols, by the share of stacks affected:")?;
    }
    binaries
        .iter()
        .try_for_each(|(binary, percent)| writeln!(text, "{percent:6.1}%  {}", binary.path))?;
    let is_packaged = |path: &str| {
        ["/usr/", "/lib", "/bin/", "/sbin/"].iter().any(|it| path.starts_with(it))
            && !path.starts_with("/usr/local/")
    };
    for (advice, wanted) in [(HOW_TO_NAME_PACKAGED, true), (HOW_TO_NAME_OWN, false)] {
        if binaries.iter().any(|(binary, _)| is_packaged(&binary.path) == wanted) {
            writeln!(text, "{advice}")?;
        }
    }
    Ok(())
}
