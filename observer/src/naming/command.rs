//! Gives a command line its `cmd` and `subcmd`.

use super::{
    script,
    tools::Tools,
    words::{basename, unversioned},
};
use crate::{
    model::{Name, OTHER},
    text,
};

/// `comm` is the kernel's name for the process, or empty. With `may_be_title`, `argv` was not
/// read at exec, so the process may have rewritten it.
pub fn name(argv: &[&str], comm: &str, may_be_title: bool, tools: &Tools) -> (Name, Name) {
    let (first, mut args) = argv.split_first().map_or(("", argv), |(first, args)| (*first, args));
    if let Some(word) = title_word(first, args, comm, may_be_title) {
        return (text::name(word), Name::default());
    }
    let mut cmd = basename(first.strip_prefix('-').unwrap_or(first));
    let mut is_script = false;
    // A program that re-executes itself through a descriptor has no name in its argv[0].
    if cmd.is_empty() || first.starts_with("/proc/self/") && !comm.is_empty() {
        cmd = comm;
    } else if let Some(at) = script_position(cmd, args, comm) {
        (cmd, args, is_script) = (basename(args[at]), &args[at + 1..], true);
    }
    loop {
        let script = script::program(cmd, args, is_script);
        let Some((program, rest)) = script.or_else(|| bundled(cmd, args)) else { break };
        (cmd, args, is_script) = (basename(program), rest, script.is_some());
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
    let is_script = at == 1 || !script::is_interpreter(basename(args[0]));
    (is_script && script::has_lasting_name(args[at])).then_some(at)
}

fn bundled<'a>(cmd: &str, args: &'a [&'a str]) -> Option<(&'a str, &'a [&'a str])> {
    if !matches!(unversioned(cmd), "bundle" | "bundler") {
        return None;
    }
    // Any other option may have a value.
    let is_flag = |arg: &str| {
        ["--keep-file-descriptors", "--verbose", "-V"].contains(&arg)
            || arg.starts_with("--no-")
            || arg.starts_with("--") && arg.contains('=')
    };
    let mut operands = args.iter().enumerate().filter(|(_, arg)| !is_flag(arg));
    operands.next().filter(|(_, arg)| **arg == "exec")?;
    let (at, command) = operands.next()?;
    // `bundle exec "rake a b"` passes a shell command, and then no argument is the program's.
    let (program, rest) =
        command.split_once(' ').map_or((*command, &args[at + 1..]), |c| (c.0, &[]));
    let is_program = !basename(program).is_empty() && !program.starts_with('-');
    (is_program && script::is_plain(program)).then_some((program, rest))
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
            ("node --enable-source-maps server", "server"),
            ("node --new-flag /usr/bin/npm ci", "npm ci"),
            ("node --new-option hunter2 app.js", "node"),
            ("node --run deploy-hunter2", "node"),
            ("node --optimize_for_size --max_old_space_size=460 server", "server"),
            ("node /app/pages/[id].js", "[id].js"),
            ("node user:hunter2@host.js", "node"),
            ("bash /opt/backup-12:00.sh", "backup-12:00.sh"),
            ("java -cp app.jar org.shop.Outer$Inner", "org.shop.Outer$Inner"),
            ("python3 123 hunter2", "123"),
            ("python3 @job hunter2", "@job"),
            ("ruby --yjit -W0 -Ku bin/rails s", "rails"),
            ("ruby -W0e hunter2", "ruby"),
            ("ruby -Kue hunter2", "ruby"),
            ("ruby -W:no-deprecated job", "job"),
            ("perl -d:Trace=e job", "job"),
            ("perl -dte hunter2", "perl"),
            ("perl -l012ne hunter2", "perl"),
            ("bash -oc pipefail hunter2", "bash"),
            ("bash --norc /etc/cron.daily/rotate", "rotate"),
            ("bash /opt/shims/python job.py", "job.py"),
            ("bash ./python hunter2", "python"),
            ("mksh -T hunter2", "mksh"),
            ("fish --init-command=x job.fish", "job.fish"),
            ("php --file=cron.php hunter2", "cron.php"),
            ("java -server -Xmx1g -ea:org... -Dpassword clojure.main", "clojure.main"),
            ("java -cp . Main hunter2", "Main"),
            ("java --new-way=shop hunter2", "java"),
            ("java --new-way shop.Main --password Hunter2", "shop.Main"),
            ("java --new-way=shop --password Hunter2", "java"),
            ("bundle exec --gemfile hunter2 rake", "bundle exec"),
            ("bundle exec TOKEN=hunter2", "bundle exec"),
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

    /// Each with some of its options, a script, and the ways to give it code.
    const INTERPRETERS: [(&str, &str, &str, &str); 8] = [
        ("bash", "-eu,-o pipefail,+x,--norc,--rcfile rc", "job.sh", "-c,-lc,-s,-ec"),
        ("fish", "-l,-d all,--no-config", "job.fish", "-c,-C,--command,--init-command,-lc"),
        ("python3", "-u,-W ignore,-Xdev,-OO", "job.py", "-c,-uc,-"),
        ("ruby", "-w,-I lib,-rjson,--yjit,-W:x", "job.rb", "-e,-ne,-W0e,-Kue"),
        ("perl", "-w,-Mstrict,-I lib,-d:Trace", "job.pl", "-e,-E,-de,-lane,-0777e"),
        ("node", "-r esm,--inspect,--title t,--no-warnings", "job.js", "-e,-p,--eval,-pe"),
        ("php", "-d a=b,--define a=b,-n,-c ini", "job.php", "-r,--run,-B,--process-code,--"),
        ("java", "-Xmx1g,-cp a,-Da=b,--add-opens a/b", "Job.java", ""),
    ];

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_argument_after_the_script_reaches_a_label(
            (interpreter, options, script, _) in prop::sample::select(&INTERPRETERS[..]),
            picks in prop::collection::vec(any::<prop::sample::Index>(), 0..4),
            has_extension in any::<bool>(),
            after in prop::collection::vec(
                "(-|--|-[a-zA-Z]|--[a-z]{1,8}=|/bin/|a\\.)?[hH]unter2(\\.(sh|py|rb|pl|js|php|jar|fish))?|-[a-zA-Z]|-jar|--|exec",
                1..5,
            ),
        ) {
            let options: Vec<&str> = options.split(',').chain(["--new", "--new=1", "-Z", "--new 1x"]).collect();
            let options = picks.iter().flat_map(|pick| pick.get(&options).split(' '));
            let script = if has_extension { script } else { script.split('.').next().unwrap() };
            let argv = [interpreter].into_iter().chain(options).chain([script]);
            let argv: Vec<&str> = argv.chain(after.iter().map(String::as_str)).collect();
            let name = named(&argv, interpreter, false);
            prop_assert!(name == interpreter || name == script, "{argv:?} is {name}");
        }

        #[test]
        fn no_inline_code_reaches_a_label(
            (interpreter, options, _, inline) in prop::sample::select(&INTERPRETERS[..]),
            picks in prop::collection::vec(any::<prop::sample::Index>(), 0..3),
            how in any::<prop::sample::Index>(),
            code in "[a-z;$'(/= ]{0,8}hunter2[a-z;')/ ]{0,8}",
        ) {
            let options: Vec<&str> = options.split(',').collect();
            // The last two are not in the table.
            let inline: Vec<&str> = inline.split_terminator(',').chain(["--new-eval", "-Z"]).collect();
            let options = picks.iter().flat_map(|pick| pick.get(&options).split(' '));
            let argv = [interpreter].into_iter().chain(options).chain([*how.get(&inline), &*code]);
            let argv: Vec<&str> = argv.collect();
            prop_assert_eq!(named(&argv, interpreter, false), interpreter, "{:?}", argv);
        }

        #[test]
        fn no_operand_becomes_a_subcommand(args in prop::collection::vec("-?-?[A-Z:/@é]{0,8}", 0..6)) {
            let argv: Vec<&str> = ["git"].into_iter().chain(args.iter().map(String::as_str)).collect();
            prop_assert!(["git", "git other"].contains(&named(&argv, "git", false).as_str()));
        }
    }
}
