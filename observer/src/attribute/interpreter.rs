//! Finds what an interpreter runs.

use super::command::{basename, unversioned};

/// Just enough of an interpreter's options to step over them.
struct Syntax {
    /// Short options that give the code, or read it from standard input.
    inline: &'static str,
    /// Short options whose value, attached or next, is what runs.
    runs: &'static str,
    /// Short options with a value, attached or next.
    valued: &'static str,
    /// Short options whose value, if any, is attached.
    attached: &'static str,
    /// Whole-word options: the same three kinds.
    long_inline: &'static [&'static str],
    long_runs: &'static [&'static str],
    long_valued: &'static [&'static str],
}

const PLAIN: Syntax = Syntax {
    inline: "",
    runs: "",
    valued: "",
    attached: "",
    long_inline: &[],
    long_runs: &[],
    long_valued: &[],
};

fn syntax(cmd: &str) -> Option<Syntax> {
    Some(match unversioned(cmd) {
        "sh" | "bash" | "dash" | "ash" | "zsh" | "ksh" | "mksh" | "csh" | "tcsh" | "fish" => {
            Syntax {
                inline: "cs",
                valued: "oO",
                long_inline: &["--command"],
                long_valued: &["--rcfile", "--init-file"],
                ..PLAIN
            }
        }
        "python" | "pypy" => Syntax {
            inline: "c",
            runs: "m",
            valued: "WXQ",
            long_valued: &["--check-hash-based-pycs"],
            ..PLAIN
        },
        "ruby" | "jruby" => Syntax {
            inline: "e",
            valued: "IrCE",
            attached: "FixKTW",
            long_valued: &["--enable", "--disable", "--encoding"],
            ..PLAIN
        },
        "perl" => Syntax { inline: "eE", valued: "I", attached: "MmiCdDxFV", ..PLAIN },
        "node" | "nodejs" => Syntax {
            inline: "ep",
            valued: "rC",
            long_inline: &["--eval", "--print"],
            long_valued: &[
                "--require",
                "--import",
                "--loader",
                "--experimental-loader",
                "--conditions",
                "--env-file",
                "--input-type",
                "--title",
                "--inspect-port",
                "--icu-data-dir",
                "--openssl-config",
                "--diagnostic-dir",
                "--disable-warning",
                "--watch-path",
            ],
            ..PLAIN
        },
        "php" => {
            Syntax { inline: "rBRES", runs: "fF", valued: "cdzt", long_inline: &["--"], ..PLAIN }
        }
        "java" => Syntax {
            long_runs: &["-jar", "-m", "--module"],
            long_valued: &[
                "-cp",
                "-classpath",
                "--class-path",
                "-p",
                "--module-path",
                "--upgrade-module-path",
                "--add-modules",
                "--add-opens",
                "--add-exports",
                "--add-reads",
                "--patch-module",
                "--limit-modules",
                "--enable-native-access",
                "--source",
            ],
            ..PLAIN
        },
        _ => return None,
    })
}

pub fn is_interpreter(cmd: &str) -> bool {
    syntax(cmd).is_some()
}

/// The script, module, jar or class that `cmd` runs, and its arguments. `None` if `cmd` is no
/// interpreter, or runs nothing that has a lasting name.
pub fn program<'a>(cmd: &str, args: &'a [&'a str]) -> Option<(&'a str, &'a [&'a str])> {
    let syntax = syntax(cmd)?;
    let (mut args, mut after_file) = (args.iter(), false);
    let program = 'found: loop {
        let arg = *args.next()?;
        let option = arg.split('=').next().unwrap_or(arg);
        if arg == "-" || syntax.long_inline.contains(&option) {
            return None;
        } else if arg == "--" || syntax.long_runs.contains(&arg) {
            break *args.next()?;
        } else if syntax.long_valued.contains(&arg) {
            args.next();
        } else if arg.starts_with('@') {
            after_file = true;
        } else if arg.bytes().all(|byte| byte.is_ascii_digit()) {
            // The value of an option that is not in the table.
        } else if !arg.starts_with(['-', '+']) {
            // A file of options may have named the program, and then this is its argument.
            break Some(arg).filter(|arg| !after_file || is_qualified_class(arg))?;
        } else if !arg.starts_with("--") {
            for (at, letter) in arg.char_indices().skip(1) {
                let rest = &arg[at + letter.len_utf8()..];
                if syntax.inline.contains(letter) {
                    return None;
                } else if syntax.runs.contains(letter) {
                    break 'found if rest.is_empty() { *args.next()? } else { rest };
                } else if syntax.valued.contains(letter) {
                    if rest.is_empty() {
                        args.next();
                    }
                    break;
                } else if syntax.attached.contains(letter) {
                    break;
                }
            }
        }
    };
    has_lasting_name(program).then_some((program, args.as_slice()))
}

fn is_qualified_class(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(package, class)| {
        package.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._".contains(c))
            && class.starts_with(|c: char| c.is_ascii_uppercase())
            && class.chars().all(|c| c.is_ascii_alphanumeric())
    })
}

/// False for a script whose name is made up anew for each run, and so would flood the series.
pub fn has_lasting_name(path: &str) -> bool {
    let name = basename(path);
    let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
    let is_temporary = |folder: &str| {
        ["/tmp", "/var/tmp", "/dev/shm"].contains(&folder) || folder.ends_with("/_temp")
    };
    let looks_random = |word: &str| {
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        let unnumbered = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let capitals = word.bytes().skip(1).filter(u8::is_ascii_uppercase).count();
        digits >= 4
            || word.len() >= 6 && unnumbered.contains(|c: char| c.is_ascii_digit())
            || word.len() >= 6 && capitals >= 2 && word.contains(|c: char| c.is_lowercase())
    };
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let from_mktemp = name.strip_prefix("tmp.").is_some_and(|rest| rest.len() >= 4);
    let generated = from_mktemp
        || is_temporary(folder) && name.trim_start_matches('.').starts_with("tmp")
        || is_temporary(folder) && words.any(looks_random);
    !(name.is_empty() || generated || folder.ends_with("/fd") || path == "/dev/stdin")
}
