//! Finds what an interpreter runs. Every other argument may be a secret, so in doubt it finds nothing.

mod syntax;

use super::{
    generated::{Place, lasting_part},
    words::basename,
};
use crate::model::command_line::GAP;
use syntax::{Family, Syntax, lists};

pub fn is_interpreter(cmd: &str) -> bool {
    Syntax::of(cmd).is_some()
}

/// What an option means for the search.
enum Effect<'a> {
    /// No script is named, or it cannot be told which.
    GivesCode,
    /// What runs is attached to it, or else comes next.
    Runs(Option<&'a str>),
    TakesNext,
    Nothing,
    /// It may or may not take the next argument.
    Unknown,
}

/// The script, module, jar or class that `cmd` runs, and its arguments. `None` if `cmd` is no
/// interpreter, or runs nothing that has a lasting name. With `in_doubt`, `cmd` is itself a script,
/// which may only be named like an interpreter.
pub fn program<'a>(
    cmd: &str,
    args: &'a [&'a str],
    mut in_doubt: bool,
) -> Option<(&'a str, &'a [&'a str])> {
    let syntax = Syntax::of(cmd)?;
    let mut args = args.iter();
    let program = loop {
        let arg = *args.next()?;
        match effect(syntax, arg) {
            // The gap may hide the program, and then all that follows is its own. Only the end of a
            // class path shows that it is still to come.
            None if arg.starts_with(GAP) => {
                (syntax.family == Family::Java && arg.contains(".jar:")).then_some(())?;
                in_doubt = true;
            }
            None => break arg,
            Some(Effect::GivesCode) => return None,
            Some(Effect::Runs(Some(attached))) => break attached,
            Some(Effect::Runs(None)) => break *args.next()?,
            Some(Effect::TakesNext) => _ = args.next(),
            Some(Effect::Nothing) => {}
            Some(Effect::Unknown) => {
                in_doubt = true;
                if args.as_slice().first()?.bytes().all(|byte| byte.is_ascii_digit()) {
                    args.next();
                }
            }
        }
    };
    let is_named = looks_like_program(syntax, program, in_doubt) && has_lasting_name(program);
    is_named.then_some((program, args.as_slice()))
}

/// `None` if `arg` is no option.
fn effect<'a>(syntax: &Syntax, arg: &'a str) -> Option<Effect<'a>> {
    let is_java = syntax.family == Family::Java;
    if is_java && arg.starts_with('@') {
        // A file of options may name the program, and then its arguments follow.
        return Some(Effect::Unknown);
    } else if !(arg.starts_with('-') || arg.starts_with('+') && syntax.family == Family::Shell) {
        return None;
    } else if !is_java && !arg.starts_with("--") {
        return Some(effect_of_letters(syntax, &arg[1..]));
    }
    let (option, value) = arg.split_once('=').map_or((arg, None), |(o, value)| (o, Some(value)));
    Some(if lists(syntax.long_inline, option) {
        Effect::GivesCode
    } else if arg == "--" || lists(syntax.long_runs, option) {
        Effect::Runs(value)
    } else if value.is_none() && lists(syntax.long_valued, option) {
        Effect::TakesNext
    } else if value.is_some() || lists(syntax.long_flags, option) {
        Effect::Nothing
    } else {
        Effect::Unknown
    })
}

fn effect_of_letters<'a>(syntax: &Syntax, letters: &'a str) -> Effect<'a> {
    // A lone `-` is standard input.
    let mut effect = if letters.is_empty() { Effect::GivesCode } else { Effect::Nothing };
    for (at, letter) in letters.char_indices() {
        let rest = &letters[at + letter.len_utf8()..];
        let is_sure = matches!(effect, Effect::Nothing);
        if syntax.inline.contains(letter) {
            return Effect::GivesCode;
        } else if syntax.flags.contains(letter) {
        } else if syntax.qualified.contains(letter) {
            if rest.starts_with([':', '=']) {
                break;
            }
        } else if is_sure && syntax.runs.contains(letter) {
            return Effect::Runs(Some(rest).filter(|rest| !rest.is_empty()));
        } else if is_sure && syntax.valued.contains(letter) {
            return match rest {
                "" => Effect::TakesNext,
                // In `-oc`, bash sees two options, and zsh one with its value.
                _ if syntax.family == Family::Shell => Effect::GivesCode,
                _ => Effect::Nothing,
            };
        } else if is_sure && syntax.attached.contains(letter) {
            break;
        } else {
            effect = Effect::Unknown;
        }
    }
    effect
}

/// `in_doubt`, it may as well be the value of an option, so its name must show what it is.
fn looks_like_program(syntax: &Syntax, path: &str, in_doubt: bool) -> bool {
    let name = basename(path);
    let has_extension = name.rsplit_once('.').is_some_and(|(_, end)| lists(syntax.extensions, end));
    if syntax.family == Family::Java && !has_extension {
        return path.split('$').all(is_plain) && is_class(name, in_doubt);
    } else if in_doubt {
        let is_installed = path.rsplit('/').nth(1).is_some_and(|f| lists("bin .bin sbin", f));
        return is_plain(path) && (has_extension || is_installed);
    }
    // Folders can have any name, but some shells take code where they find no script.
    let is_path = path.starts_with(['/', '.']) && !path.contains([';', '|', '$', '`', '"', '\n']);
    let words_are_plain = name.split(' ').all(is_plain);
    let is_one_word = name.split([':', '[', ']']).all(is_plain);
    has_extension && words_are_plain && (is_path || path.split(' ').all(is_plain))
        || has_extension && is_one_word && is_path
        || is_plain(name) && (is_path || is_plain(path))
}

/// Whether it has nothing that code, an assignment or a URL would have.
pub fn is_plain(path: &str) -> bool {
    path.chars().all(|c| c.is_alphanumeric() || "._-+@~,/".contains(c))
}

/// `Main`, `clojure.main` or `org.shop.Main`; `in_doubt`, only the last.
fn is_class(name: &str, in_doubt: bool) -> bool {
    let (package, class) = name.rsplit_once('.').unwrap_or(("", name));
    let is_identifier = |word: &str| {
        word.starts_with(char::is_alphabetic)
            && word.chars().all(|c| c.is_alphanumeric() || "_$".contains(c))
    };
    let has_package = package.split('.').all(is_identifier);
    let is_capital = class.starts_with(char::is_uppercase);
    is_identifier(class)
        && match in_doubt {
            true => has_package && is_capital && !package.contains(char::is_uppercase),
            false => has_package || package.is_empty() && is_capital,
        }
}

/// People choose such names, however odd their letters.
pub fn is_class_with_package(name: &str) -> bool {
    is_class(name, true) && (name.matches('.').count() > 1 || !name.contains(char::is_numeric))
}

/// False for a script whose name is made up anew for each run, and says nothing of what it does.
pub fn has_lasting_name(path: &str) -> bool {
    let name = basename(path);
    let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
    let is_temporary =
        ["/tmp", "/var/tmp", "/dev/shm"].contains(&folder) || folder.ends_with("/_temp");
    let is_from_mktemp = name.strip_prefix("tmp.").is_some_and(|rest| rest.len() >= 4)
        || is_temporary && name.trim_start_matches('.').starts_with("tmp");
    let lasts = match is_temporary {
        true => lasting_part(name, Place::Temporary).is_some_and(|lasting| lasting == name),
        false => is_class_with_package(name) || lasting_part(name, Place::Elsewhere).is_some(),
    };
    lasts && !(name.is_empty() || is_from_mktemp || folder.ends_with("/fd") || path == "/dev/stdin")
}
