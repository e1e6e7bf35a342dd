//! Turns the Go template in a group's name into the name of a `[[service]]`.

use regex::Regex;
use std::collections::BTreeSet;

/// process-exporter's own, for a rule with no name.
const DEFAULT: &str = "${exe_base}";
/// A service's name is cut long before this.
const MAX_BYTES: usize = 4096;
/// What stands between the parts of a name.
const SEPARATORS: [char; 8] = [':', ';', '-', '_', '/', ',', '@', ' '];

/// `regexes` are in the order of `cmdline` and `cmdline_also`.
pub fn translate(template: &str, regexes: &[Regex], warnings: &mut Vec<String>) -> String {
    let (mut name, mut rest) = (String::new(), template);
    while let Some((text, after)) = rest.split_once("{{") {
        let Some((action, after)) = after.split_once("}}").filter(|_| name.len() < MAX_BYTES)
        else {
            warnings.push("the name has an open {{, or is far too long, and is replaced".into());
            return DEFAULT.into();
        };
        let (opened, closed) = (action.strip_prefix("- "), action.strip_suffix(" -"));
        name += if opened.is_some() { text.trim_end() } else { text };
        rest = if closed.is_some() { after.trim_start() } else { after };
        let action = action.trim_matches('-').trim();
        if let Some(why) = why_it_is_left_out(action) {
            warnings.push(format!("{{{{{action}}}}} has no equivalent, and is left out: {why}"));
            name.truncate(name.trim_end_matches(SEPARATORS).len());
            rest = if name.is_empty() { rest.trim_start_matches(SEPARATORS) } else { rest };
        } else if let Some(reference) = reference(action, regexes, warnings) {
            name += &reference;
        } else {
            warnings.push(format!(
                "{{{{{action}}}}} has no equivalent, so the name {template:?} is replaced: write \
                 one with ${{group}}, ${{comm}}, ${{exe}}, ${{exe_base}} and ${{user}}"
            ));
            return DEFAULT.into();
        }
    }
    if template.contains('$') {
        warnings.push(format!("the $ in {template:?} is text there, and may start a group here"));
    }
    name += rest;
    if name.is_empty() { DEFAULT.into() } else { name }
}

fn why_it_is_left_out(action: &str) -> Option<&'static str> {
    if action.starts_with("if ") || action.starts_with("range ") {
        return None;
    }
    let mut words = action.split(' ').map(|word| word.split('.').nth(1).unwrap_or_default());
    words.find_map(|field| match field {
        "PID" | "StartTime" => Some(
            "a series for each process would have no bound. `observer top` and `observer events` \
             show single processes",
        ),
        "Cgroups" => Some("without a rule, a process is already named by its unit or container"),
        _ => None,
    })
}

fn reference(action: &str, regexes: &[Regex], warnings: &mut Vec<String>) -> Option<String> {
    let groups = || regexes.iter().flat_map(|regex| regex.capture_names().flatten());
    let builtin = match action {
        ".Comm" => "comm",
        ".ExeBase" => "exe_base",
        ".ExeFull" => "exe",
        ".Username" => "user",
        ".Matches" => return Some(all_matches(regexes, groups().collect(), warnings)),
        _ => {
            let indexed =
                action.strip_prefix("index .Matches ").map(|it| it.trim_matches(['"', '`']));
            let group = action.strip_prefix(".Matches.").or(indexed)?;
            return groups().any(|it| it == group).then(|| format!("${{{group}}}"));
        }
    };
    if groups().any(|group| group == builtin) {
        warnings
            .push(format!("the group {builtin:?} hides {{{{{action}}}}} here: rename the group"));
    }
    Some(format!("${{{builtin}}}"))
}

/// Go prints the map of groups, sorted by name. Each that has no name, the whole match too, is
/// stored under the empty one, so the last remains.
fn all_matches(regexes: &[Regex], names: BTreeSet<&str>, warnings: &mut Vec<String>) -> String {
    let unnamed = regexes.first().and_then(|regex| {
        let groups = regex.capture_names().enumerate();
        let (last, _) = groups.filter(|(_, name)| name.is_none()).last()?;
        if last == 0 && [".+", ".*"].iter().any(|anything| regex.as_str().contains(anything)) {
            warnings.push(
                "{{.Matches}} puts all that the regex matches in the name, with any secret in the \
                 arguments, and cut at 255 bytes: give the rule a fixed name"
                    .into(),
            );
        }
        Some(format!(":${{{last}}}"))
    });
    let named = names.iter().map(|name| format!("{name}:${{{name}}}"));
    format!("map[{}]", unnamed.into_iter().chain(named).collect::<Vec<_>>().join(" "))
}
