//! Finds the rules of a config that are valid but cannot do what they were written for. These are
//! warnings, since a config that once loaded must go on loading.

use super::{
    tools::Tools,
    words::{COMM_MAX, basename},
};
use crate::{
    config::{self, Config, NO_USERS, Part, Selectors},
    model::OTHER,
};
use regex::Regex;
use std::{fmt, sync::LazyLock};

/// How the names of those that people select begin.
const KERNEL_THREADS: [&str; 6] =
    ["kworker", "kswapd", "ksoftirqd", "kthreadd", "kcompactd", "jbd2"];

pub struct Mistake {
    table: String,
    /// The cause and the cure.
    pub text: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.table, self.text)
    }
}

pub fn mistakes_in(config: &Config) -> Vec<Mistake> {
    let mut found = mistakes_on_any_host(config);
    if config.user_names.is_empty() && config.needs_user_names() {
        let text = format!("${{user}} gives only uids, since {NO_USERS}");
        found.push(Mistake { table: "[[service]]".into(), text });
    }
    found
}

pub fn mistakes_on_any_host(config: &Config) -> Vec<Mistake> {
    let (tools, mut found) = (Tools::new(&config.tools), Vec::new());
    let mut add = |table: &str, texts: Vec<String>| {
        found.extend(texts.into_iter().map(|text| Mistake { table: table.into(), text }));
    };
    let mut catch_all = None;
    for (rule, number) in config.service_rules().zip(1..) {
        let mut mistakes = in_selectors(rule.selectors(), &tools);
        mistakes.extend(rule.name.parts.iter().filter_map(in_name));
        mistakes.extend(catch_all.map(|earlier| {
            format!(
                "it never matches, since number {earlier} takes every process: put that rule last"
            )
        }));
        add(&format!("[[service]] number {number}, {:?}", rule.name.written), mistakes);
        catch_all = catch_all.or(rule.selectors().are_a_catch_all().then_some(number));
    }
    for (table, selectors) in config.other_selectors() {
        add(table, in_selectors(selectors, &tools));
    }
    for source in config.sources() {
        let table = if source.is_label { "[[label]]" } else { "[[field]]" };
        let mistakes = source.cmds.iter().filter_map(|cmd| in_cmd(&cmd.0, &tools));
        add(&format!("{table} {:?}", source.name), mistakes.collect());
    }
    config.tools.iter().for_each(|tool| add("[[tool]]", in_tool(tool, &tools)));
    found
}

fn never(key: &str, value: &str, why: impl fmt::Display) -> String {
    format!("{key} {value:?} never matches, since {why}")
}

fn in_name(part: &Part) -> Option<String> {
    let Part::Unknown(reference) = part else { return None };
    Some(format!(
        "{reference:?} stays as it is, since cmdline has no such group: add one, as (…) or (?<name>…)"
    ))
}

fn in_selectors(selectors: Selectors, tools: &Tools) -> Vec<String> {
    let Selectors { cmd, subcmd, comm, exe, k8s_namespace, cgroup, .. } = selectors;
    let mut found: Vec<String> = cmd.iter().filter_map(|cmd| in_cmd(&cmd.0, tools)).collect();
    if let [cmd] = cmd {
        let tool = cmd.0.split(' ').next().unwrap_or_default();
        found.extend(subcmd.iter().filter_map(|subcmd| in_subcmd(tool, subcmd, tools)));
    }
    found.extend(comm.iter().filter_map(|comm| in_comm(comm)));
    for (key, values) in [("subcmd", subcmd), ("exe", exe), ("k8s_namespace", k8s_namespace)] {
        found.extend(values.iter().filter_map(|value| in_exact_value(key, value)));
    }
    found.extend(title_in(selectors).map(|title| {
        format!(
            "{title:?} looks like a title, which only a process that is older than the observer \
             shows to a rule: select by cmd or comm, and tell roles apart by a [[label]] with title"
        )
    }));
    found.extend(cgroup.and_then(|pattern| in_cgroup(pattern.0.as_str())));
    found
}

/// A selector such as `nginx: worker process`, `unicorn worker` or `sidekiq .* busy`.
pub fn title_in(selectors: Selectors<'_>) -> Option<&str> {
    static TITLE: LazyLock<Regex> = LazyLock::new(|| {
        let shapes = [
            r"^\^[a-z][a-z0-9-]*:|^[a-z][a-z0-9-]*:( |\\s)",
            r"(master|worker) process|unicorn (master|worker)|sidekiq.*busy",
            r"^\^?(puma|sidekiq) (\\d|\[0-9\]|[0-9])",
        ];
        Regex::new(&shapes.join("|")).expect("it is valid")
    });
    // Of alternatives, one may be a command line.
    let regexes = selectors.cmdlines().map(Regex::as_str).filter(|it| !it.contains('|'));
    let only_exe = Some(selectors.exe).filter(|exe| exe.len() == 1).map(|exe| &*exe[0]);
    regexes.chain(only_exe).find(|it| TITLE.is_match(it))
}

fn in_exact_value(key: &str, value: &str) -> Option<String> {
    let is_pattern = value.contains(['*', '|']) || value.starts_with('^') || value.ends_with('$');
    let why = "it is compared letter for letter: give a list of names, or a regex in cmdline";
    is_pattern.then(|| never(key, value, why))
}

fn in_cmd(cmd: &str, tools: &Tools) -> Option<String> {
    if cmd.is_empty() {
        Some(never("cmd", cmd, "every command has a name: give one"))
    } else if let Some(subcmd) = cmd.strip_prefix("git-").filter(|it| !it.is_empty()) {
        Some(never("cmd", cmd, format_args!("that counts as git's: write \"git {subcmd}\"")))
    } else {
        // A program's own name may have a space, so only a known tool's is split.
        let tool = cmd.split_once(' ').filter(|(tool, _)| tools.get(tool).is_some());
        in_exact_value("cmd", cmd).or_else(|| in_subcmd(tool?.0, tool?.1, tools))
    }
}

fn in_subcmd(cmd: &str, subcmd: &str, tools: &Tools) -> Option<String> {
    let is_known = |tool: &super::tools::Tool| subcmd == OTHER || tool.subcommands.contains(subcmd);
    // Any program named `git-NAME` gives git a subcommand.
    let may_match = subcmd.is_empty()
        || cmd == "git" && !subcmd.contains(' ')
        || tools.get(cmd).is_some_and(is_known);
    let why = format_args!("{cmd:?} is not known to have it: add it to a [[tool]], or use cmdline");
    (!may_match).then(|| never("subcmd", subcmd, why))
}

fn in_comm(comm: &str) -> Option<String> {
    if KERNEL_THREADS.iter().any(|start| comm.starts_with(start)) {
        return Some(never("comm", comm, "kernel threads are always the service \"kernel\""));
    }
    let base = basename(comm);
    let kept = &base[..base.floor_char_boundary(COMM_MAX)];
    let why = format_args!("it has no folder and at most 15 bytes: write {kept:?}, or use exe");
    in_exact_value("comm", comm).or_else(|| (kept != comm).then(|| never("comm", comm, why)))
}

fn in_cgroup(regex: &str) -> Option<String> {
    let (is_anchored, start) = (regex.starts_with('^'), regex.trim_start_matches('^'));
    let has_prefix = ["/sys/fs/cgroup", r"\/sys\/fs\/cgroup", "sys/fs/cgroup", "0::"]
        .iter()
        .any(|prefix| start.starts_with(prefix));
    let lacks_slash = is_anchored && start.starts_with(char::is_alphanumeric);
    let why = "a path starts at the root of the cgroup tree: write it like /system.slice/a.service";
    ((has_prefix || lacks_slash) && !regex.contains('|')).then(|| never("cgroup", regex, why))
}

fn in_tool(tool: &config::Tool, tools: &Tools) -> Vec<String> {
    let (cmd, base) = (&tool.cmd, basename(tool.cmd.trim_end_matches('/')));
    let of_cmd = match base == cmd {
        true => in_cmd(cmd, tools),
        false => Some(never("cmd", cmd, format_args!("a cmd has no folder: write {base:?}"))),
    };
    let options =
        tool.subcommands.iter().filter(|it| it.starts_with(['-', '+']) || it.contains(' '));
    let why = "a subcommand is one word, and no option: use a [[label]] with cmdline";
    of_cmd.into_iter().chain(options.map(|it| never("the subcommand", it, why))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mistakes(source: &str) -> Vec<String> {
        let config = Config::parse(&source.replace("RULE", "[[service]]\nname = 'a'")).unwrap();
        mistakes_in(&config).iter().map(Mistake::to_string).collect()
    }

    #[test]
    fn a_rule_that_cannot_work_is_named_with_its_cure() {
        for (source, cure) in [
            ("RULE\ncgroup = '/sys/fs/cgroup/system.slice/a'", "like /system.slice"),
            ("RULE\ncgroup = '^system.slice'", "like /system.slice"),
            ("[details]\ncgroup = '^0::/a'", "[details]: cgroup"),
            ("RULE\ncmd = ['ls', 'git-upload-pack']", "write \"git upload-pack\""),
            ("RULE\ncmd = 'python*'", "letter for letter"),
            ("RULE\nk8s_namespace = 'a|b'", "letter for letter"),
            ("RULE\ncmd = 'praefect'\nsubcmd = 'verify'", "[[tool]]"),
            ("RULE\ncmd = 'docker compose up'", "[[tool]]"),
            ("RULE\ncomm = 'prometheus-node-exporter'", "write \"prometheus-node\""),
            ("RULE\ncmdline = '^nginx: worker'", "number 1, \"a\": \"^nginx: worker\" looks like"),
            ("RULE\ncomm = 'kworker/0:1'", "kernel threads"),
            ("RULE\ncomm = '/usr/sbin/sshd'", "write \"sshd\""),
            ("RULE\ncmdline = '.+'\nRULE\ncmd = 'b'", "put that rule last"),
            ("[[service]]\nname = 'sidekiq:$1'\ncmdline = 'sidekiq'", "no such group"),
            ("[[service]]\nname = '${queu}'\ncmdline = '(?<queue>a)'", "no such group"),
            ("[[label]]\nname = 'a'\nenv = 'A'\ncmd = 'git-lfs'", "[[label]] \"a\": cmd"),
            ("[[tool]]\ncmd = '/usr/bin/praefect'", "write \"praefect\""),
            ("[[tool]]\ncmd = 'a'\nsubcommands = ['--all']", "no option"),
        ] {
            let found = mistakes(source);
            assert!(matches!(&found[..], [one] if one.contains(cure)), "{source}: {found:?}");
        }
    }

    #[test]
    fn a_sound_rule_is_left_alone() {
        for source in [
            "RULE\ncgroup = '^/system.slice/'\ncmd = ['git gc', 'git annex', 'Web Content', 'c++']",
            "RULE\ncmdline = 'jdbc:.*'\ncmdline_also = ['puma.*--workers', 'a: b|c']",
            "RULE\ncgroup = 'system.slice'\ncomm = 'prometheus-node'\nexe = '/usr/bin/['",
            "RULE\ncmd = 'praefect'\nsubcmd = 'verify'\n[[tool]]\ncmd = 'praefect'\nsubcommands = ['verify']",
            "RULE\ncmdline = '.+'\nuser = 0\nRULE\ncmdline = '^$'\nRULE\ncmdline = '.+'",
            "[[service]]\nname = '$1:${queue}:${comm}:$'\ncmdline = '(?<queue>a)'",
        ] {
            assert_eq!(mistakes(source), [""; 0], "{source}");
        }
    }
}
