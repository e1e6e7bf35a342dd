//! Programs that run another one in their own process, with no exec to tell of it.

use super::{
    script::is_plain,
    words::{basename, unversioned},
};

/// A program and its arguments.
type Launched<'a> = Option<(&'a str, &'a [&'a str])>;
type Search = for<'a> fn(&'a [&'a str]) -> Launched<'a>;

fn search_for(cmd: &str) -> Option<Search> {
    // `ld.so`, `ld-2.31.so`, `ld64.so.2`, `ld-linux-x86-64.so.2` or `ld-musl-x86_64.so.1`.
    let loader = unversioned(cmd).strip_prefix("ld").and_then(|it| it.strip_suffix(".so"));
    if loader.is_some_and(|it| it.is_empty() || it.starts_with(['-', '6'])) {
        return Some(loaded);
    }
    match unversioned(cmd) {
        "bundle" | "bundler" => Some(bundled),
        "busybox" | "busybox.static" | "busybox-extras" | "toybox" | "coreutils" => Some(applet),
        "dotnet" | "mono" | "mono-sgen" => Some(assembly),
        _ => None,
    }
}

pub fn is_one(cmd: &str) -> bool {
    search_for(cmd).is_some()
}

/// What `cmd` runs. `None` if it is no launcher, or that cannot be told from its other arguments.
pub fn program<'a>(cmd: &str, args: &'a [&'a str]) -> Launched<'a> {
    let is_program = |(path, _): &(&str, _)| {
        let name = basename(path);
        !name.is_empty()
            && !path.starts_with('-')
            && is_plain(if path.starts_with('/') { name } else { path })
    };
    search_for(cmd)?(args).filter(is_program)
}

fn first_of<'a>(args: &'a [&'a str]) -> Launched<'a> {
    args.split_first().map(|(first, rest)| (*first, rest))
}

fn loaded<'a>(mut args: &'a [&'a str]) -> Launched<'a> {
    loop {
        args = match *args.first()? {
            "--inhibit-cache" | "--" => &args[1..],
            "--library-path"
            | "--preload"
            | "--audit"
            | "--argv0"
            | "--inhibit-rpath"
            | "--glibc-hwcaps-prepend"
            | "--glibc-hwcaps-mask" => args.get(2..)?,
            option if option.starts_with("--") && option.contains('=') => &args[1..],
            _ => return first_of(args),
        };
    }
}

fn applet<'a>(args: &'a [&'a str]) -> Launched<'a> {
    first_of(args).map(|(it, rest)| (it.strip_prefix("--coreutils-prog=").unwrap_or(it), rest))
}

/// `dotnet build` and the like run none.
fn assembly<'a>(args: &'a [&'a str]) -> Launched<'a> {
    let args = args.strip_prefix(&["exec"]).unwrap_or(args);
    let at = args.iter().position(|arg| arg.ends_with(".dll") || arg.ends_with(".exe"))?;
    (at == 0 || args[0].starts_with('-')).then(|| first_of(&args[at..]))?
}

fn bundled<'a>(args: &'a [&'a str]) -> Launched<'a> {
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
    Some(command.split_once(' ').map_or((*command, &args[at + 1..]), |(it, _)| (it, &[])))
}
