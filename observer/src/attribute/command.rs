//! Gives a command line its `cmd` and `subcmd`.

use super::{interpreter, tools::Tools};
use crate::{
    model::{Name, OTHER},
    text,
};

pub fn basename(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `python3.11` is `python`.
pub fn unversioned(cmd: &str) -> &str {
    cmd.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// `comm` is the kernel's name for the process, or empty. With `may_be_title`, `argv` was not
/// read at exec, so the process may have rewritten it.
pub fn name(argv: &[&str], comm: &str, may_be_title: bool, tools: &Tools) -> (Name, Name) {
    let (first, mut args) = argv.split_first().map_or(("", argv), |(first, args)| (*first, args));
    if let Some(word) = title_word(first, args, comm, may_be_title) {
        return (text::name(word), Name::default());
    }
    let mut cmd = basename(first.strip_prefix('-').unwrap_or(first));
    // A program that re-executes itself through a descriptor has no name in its argv[0].
    if cmd.is_empty() || first.starts_with("/proc/self/") && !comm.is_empty() {
        cmd = comm;
    } else if let Some(at) = script_position(cmd, args, comm) {
        (cmd, args) = (basename(args[at]), &args[at + 1..]);
    }
    while let Some((program, rest)) = interpreter::program(cmd, args).or_else(|| bundled(cmd, args))
    {
        (cmd, args) = (basename(program), rest);
    }
    if let Some(subcmd) = cmd.strip_prefix("git-").filter(|subcmd| !subcmd.is_empty()) {
        return ("git".into(), text::name(subcmd));
    }
    (text::name(if cmd.is_empty() { "unknown" } else { cmd }), subcommand(cmd, args, tools))
}

/// Whether `comm` is what the kernel keeps of `name`.
fn is_comm_of(name: &str, comm: &str) -> bool {
    // It keeps 15 bytes, which may end in the middle of a character.
    let cut = comm.len() >= 15 && name.starts_with(comm.trim_end_matches('\u{fffd}'));
    !comm.is_empty() && (name == comm || cut)
}

fn title_word<'a>(
    first: &'a str,
    args: &[&str],
    comm: &str,
    may_be_title: bool,
) -> Option<&'a str> {
    let (word, _) = first.split_once(' ')?;
    let path_with_space = first.starts_with('/') && is_comm_of(basename(first), comm);
    let rewritten = may_be_title && args.iter().all(|arg| arg.is_empty()) && !path_with_space;
    let name = basename(word.trim_end_matches(':'));
    ((word.ends_with(':') || rewritten) && !name.is_empty()).then_some(name)
}

/// For `#!`, the kernel runs `INTERPRETER [OPTION] SCRIPT …` and names the process after the script.
fn script_position(cmd: &str, args: &[&str], comm: &str) -> Option<usize> {
    if is_comm_of(cmd, comm) {
        return None;
    }
    let at = args.iter().take(2).position(|arg| is_comm_of(basename(arg), comm))?;
    // `env` is about to exec the interpreter proper, which finds the same script.
    let is_script = at == 1 || !interpreter::is_interpreter(basename(args[0]));
    (is_script && interpreter::has_lasting_name(args[at])).then_some(at)
}

fn bundled<'a>(cmd: &str, args: &'a [&'a str]) -> Option<(&'a str, &'a [&'a str])> {
    if !matches!(unversioned(cmd), "bundle" | "bundler") {
        return None;
    }
    let mut operands = args.iter().enumerate().filter(|(_, arg)| !arg.starts_with('-'));
    operands.next().filter(|(_, arg)| **arg == "exec")?;
    let (at, program) = operands.next()?;
    // `bundle exec "rake a b"` passes a shell command.
    Some((program.split(' ').next()?, &args[at + 1..]))
}

fn subcommand(cmd: &str, args: &[&str], tools: &Tools) -> Name {
    let Some(tool) = tools.get(cmd) else { return Name::default() };
    let mut args = args.iter();
    while let Some(&arg) = args.next() {
        if tool.value_options.contains(arg) {
            args.next();
        } else if !arg.starts_with(['-', '+']) {
            return tool.subcommands.get(arg).cloned().unwrap_or_else(|| OTHER.into());
        }
    }
    Name::default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn named(argv: &[&str], comm: &str, may_be_title: bool) -> String {
        let (cmd, subcmd) = name(argv, comm, may_be_title, &Tools::new(&[]));
        format!("{cmd} {subcmd}").trim().to_owned()
    }

    #[test]
    fn the_samples_get_their_labels() {
        #[derive(serde::Deserialize)]
        struct Sample {
            argv: Vec<String>,
            cmd: String,
            subcmd: String,
        }
        for line in include_str!("../../data/commands.jsonl").lines() {
            let sample: Sample = serde_json::from_str(line).unwrap();
            let argv: Vec<&str> = sample.argv.iter().map(String::as_str).collect();
            let (cmd, subcmd) = name(&argv, "", true, &Tools::new(&[]));
            assert_eq!((&*cmd, &*subcmd), (&*sample.cmd, &*sample.subcmd), "{argv:?}");
        }
    }

    #[test]
    fn interpreters_are_named_by_what_they_run() {
        for (line, expected) in [
            ("python3 -um http.server", "http.server"),
            ("python3 -mpip list", "pip list"),
            ("python3 - secret", "python3"),
            ("python3 -Xdev /tmp/job.py", "job.py"),
            ("python3 /tmp/tmpa8k2_x9.py", "python3"),
            ("bash /tmp/jenkins8201734.sh", "bash"),
            ("bash /tmp/build-42/deploy.sh", "deploy.sh"),
            ("bash /dev/fd/63", "bash"),
            ("bash +o posix -- run.sh", "run.sh"),
            ("sh -s token", "sh"),
            ("perl -Mstrict -w a.pl", "a.pl"),
            ("perl -pi.bak -e s/a/b/ file", "perl"),
            ("node -r dotenv/config --eval=1 x", "node"),
            ("php8.2 -d a=b -f /srv/cron.php", "cron.php"),
            ("java @opts -Dx=y --add-opens a/b -m app/org.Main", "org.Main"),
            ("bundle exec --keep-file-descriptors ruby bin/job", "job"),
            ("bundle install", "bundle install"),
            ("pip3.11 --proxy secret install x", "pip3.11 install"),
        ] {
            assert_eq!(named(&line.split(' ').collect::<Vec<_>>(), "", false), expected, "{line}");
        }
    }

    #[test]
    fn comm_tells_scripts_and_titles_from_programs() {
        assert_eq!(named(&["/usr/bin/awk", "-f", "/opt/sum.awk"], "sum.awk", false), "sum.awk");
        assert_eq!(named(&["/usr/bin/awk", "-f", "/opt/sum.awk"], "awk", false), "awk");
        let long = ["/usr/bin/env", "python3", "./report-generator-daily"];
        assert_eq!(named(&long, "report-generato", false), "report-generator-daily");
        assert_eq!(named(&["puma 6.4 (tcp://0.0.0.0:80) [app]", ""], "ruby", true), "puma");
        assert_eq!(named(&["/opt/My App/my tool"], "my tool", true), "my tool");
        assert_eq!(named(&["my tool"], "my tool", false), "my tool");
        assert_eq!(named(&[], "true", false), "true");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_operand_becomes_a_subcommand(args in prop::collection::vec("-?-?[A-Z:/@é]{0,8}", 0..6)) {
            let argv: Vec<&str> = ["git"].into_iter().chain(args.iter().map(String::as_str)).collect();
            prop_assert!(["git", "git other"].contains(&named(&argv, "git", false).as_str()));
        }
    }
}
