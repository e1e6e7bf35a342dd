//! Rewrites the few things that Go's regexes and ours read differently.

use regex::Regex;
use std::sync::LazyLock;

pub fn translate(mut rest: &str) -> String {
    static COUNT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\{[0-9]+(,[0-9]*)?\}").expect("it is valid"));
    let mut ours = String::new();
    while let Some(first) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let (text, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            ours += &regex::escape(text);
            rest = after;
        } else if first == '[' {
            class(&mut rest, &mut ours);
        } else if first == '{' && !COUNT.is_match(rest) {
            ours += r"\{";
            rest = &rest[1..];
        } else {
            let atom = atom(&mut rest);
            ours += &in_ascii(atom).map_or(atom.to_owned(), |set| format!("[{set}]"));
        }
    }
    ours
}

/// Here these have the letters and digits of every script, which take a hundred times the memory.
fn in_ascii(set: &str) -> Option<&'static str> {
    let sets = [(r"\w", "[:word:]"), (r"\W", "[:^word:]"), (r"\d", "0-9"), (r"\D", "[:^digit:]")];
    sets.into_iter().find(|(short, _)| *short == set).map(|(_, long)| long)
}

/// Takes one character or escape off `rest`.
fn atom<'a>(rest: &mut &'a str) -> &'a str {
    let has_braces = [r"\p{", r"\P{", r"\x{"].iter().any(|start| rest.starts_with(start));
    let len = if has_braces {
        rest.find('}').map_or(rest.len(), |at| at + 1)
    } else {
        rest.chars().take(1 + usize::from(rest.starts_with('\\'))).map(char::len_utf8).sum()
    };
    let (atom, after) = rest.split_at(len);
    *rest = after;
    match atom {
        // Here these are the edges of a word.
        r"\<" => "<",
        r"\>" => ">",
        atom => atom,
    }
}

/// In Go, a class has no nesting and no operators, and a `-` that makes no range is itself.
fn class(rest: &mut &str, ours: &mut String) {
    static NAMED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\[:\^?[a-z]+:\]").expect("it is valid"));
    let (opening, after) = rest.split_at(if rest.starts_with("[^") { 2 } else { 1 });
    *ours += opening;
    *rest = after;
    let (mut is_first, mut may_start_range, mut is_in_range) = (true, false, false);
    while !rest.is_empty() && (is_first || !rest.starts_with(']')) {
        let item = match NAMED.find(rest) {
            Some(named) => {
                *rest = &rest[named.end()..];
                named.as_str()
            }
            None => atom(rest),
        };
        let is_range = item == "-" && may_start_range && !rest.starts_with(']');
        if !is_range && ["[", "]", "&", "~", "-"].contains(&item) {
            ours.push('\\');
        }
        *ours += in_ascii(item).unwrap_or(item);
        let is_set = item.starts_with("[:")
            || item.strip_prefix('\\').is_some_and(|it| it.starts_with(|c| "dDsSwWpP".contains(c)));
        (is_first, may_start_range, is_in_range) =
            (false, !is_set && !is_range && !is_in_range, is_range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_go_reads_as_text_stays_text() {
        for (go, ours) in [
            (r"-Dapp=(?P<app>[\w-.]+)", r"-Dapp=(?P<app>[[:word:]\-.]+)"),
            (r"\w{64}\d[^\d-]\\w", r"[[:word:]]{64}[0-9][^0-9\-]\\w"),
            (r"[a-z-_0-9-]", r"[a-z\-_0-9\-]"),
            (r"[[]x[]&&~~[:alpha:]][^]]", r"[\[]x[\]\&\&\~\~[:alpha:]][^\]]"),
            (r"\Qa.b*\E+\Q(", r"a\.b\*+\("),
            (r"${HOME}a{2}b{1,}c{,3}\x{41}", r"$\{HOME}a{2}b{1,}c\{,3}\x{41}"),
            (r"\<a\>\\<", r"<a>\\<"),
        ] {
            assert_eq!(translate(go), ours);
            Regex::new(ours).unwrap();
        }
    }
}
