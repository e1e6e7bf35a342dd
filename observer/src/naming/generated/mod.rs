//! Takes the parts out of a name that are made anew for each run, and would flood the series.

mod letters;

use letters::randomness;
use std::ops::RangeInclusive;

/// For a name of which nothing lasts.
pub const GENERATED: &str = "generated";

/// Abbreviations that make five characters without a vowel a word, and no suffix of Kubernetes's.
const ABBREVIATIONS: &str = "sql http smtp ctl ctrl ssh dns rpc dhcp ftp ntp tls ssl snmp mqtt mgr \
    mgmt srv svc nfs tcp cfg pkg xml html k8s k3s s390 ppc x86 x11 gtk qt5 qt6 pdf php cpp gpg f4j dbc bpf";
/// Ports that people put in names: memcached's, Redis Sentinel's and MongoDB's.
const PORTS: [RangeInclusive<u32>; 3] = [11_211..=11_219, 26_379..=26_381, 27_017..=27_029];
/// In nats, as [`randomness`] gives them. About one word in a hundred that people choose has more.
const LIKELY_RANDOM: f64 = 3.0;

/// Where a name comes from, which says how much doubt it deserves.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A folder for temporary files.
    Temporary,
    /// A pod or a container, many of which are made by programs.
    Workload,
    Elsewhere,
}

#[derive(Clone, Copy)]
struct Part<'a> {
    /// What separates it from the part before.
    before: &'a str,
    word: &'a str,
    /// The start of `word` that lasts.
    kept: &'a str,
}

impl Part<'_> {
    fn is_cut(&self) -> bool {
        self.kept.len() < self.word.len()
    }
}

/// `name` without its generated parts. `None` if no more than an extension is left.
pub fn lasting_part(name: &str, place: Place) -> Option<String> {
    let mut parts = split(name);
    for at in 0..parts.len() {
        let group = group_len(&parts[at..]);
        parts[at..at + group].iter_mut().for_each(|part| part.kept = "");
        if !parts[at].is_cut() {
            parts[at].kept = without_id(&parts, at, place);
        }
    }
    if !parts.iter().any(Part::is_cut) {
        return Some(name.to_owned());
    }
    // Beside a generated part, less is enough. It spreads both ways.
    let (forwards, backwards) = (1..parts.len(), (1..parts.len()).rev());
    for (at, beside) in forwards.map(|at| (at, at - 1)).chain(backwards.map(|at| (at - 1, at))) {
        if parts[beside].is_cut() && !parts[at].is_cut() && may_be_id(parts[at].word) {
            parts[at].kept = "";
        }
    }

    let extension = parts.last().is_some_and(|last| last.before == ".");
    let mut stem = parts[..parts.len() - usize::from(extension)].iter();
    stem.any(|part| part.kept.contains(char::is_alphabetic)).then(|| {
        let kept = parts.iter().enumerate().filter(|(_, part)| !part.kept.is_empty());
        kept.fold(String::new(), |name, (at, part)| {
            let before = if name.is_empty() && at > 0 { "" } else { part.before };
            name + before + part.kept
        })
    })
}

/// The same, or [`GENERATED`].
pub fn fold(name: &str, place: Place) -> String {
    lasting_part(name, place).unwrap_or_else(|| GENERATED.to_owned())
}

fn split(mut name: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    while let Some(start) = name.find(char::is_alphanumeric) {
        let (before, rest) = name.split_at(start);
        let end = rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len());
        parts.push(Part { before, word: &rest[..end], kept: &rest[..end] });
        name = &rest[end..];
    }
    parts
}

pub fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn is_hex(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// How often a letter and a digit stand side by side.
fn alternations(word: &str) -> usize {
    word.as_bytes().windows(2).filter(|it| it[0].is_ascii_digit() != it[1].is_ascii_digit()).count()
}

/// How many of `parts` make up the UUID or the date that they start with; or 0.
fn group_len(parts: &[Part]) -> usize {
    let words = Vec::from_iter(parts.iter().take(5).map(|part| part.word));
    let is_hex_of = |len, word: &str| word.len() == len && is_hex(word);
    match words[..] {
        // Something may be attached to either end.
        [first, a, b, c, last]
            if first.len() >= 8
                && last.len() >= 12
                && [a, b, c].iter().all(|it| is_hex_of(4, it)) =>
        {
            5
        }
        [year, month, day, ..]
            if is_hex_of(4, year)
                && year.starts_with("20")
                && is_hex_of(2, month)
                && day.len() >= 2
                && day.split('T').chain([year, month]).all(is_number) =>
        {
            3
        }
        _ => 0,
    }
}

/// The start of the part `at` that is no id.
fn without_id<'a>(parts: &[Part<'a>], at: usize, place: Place) -> &'a str {
    let (Part { before, word, .. }, is_last) = (parts[at], at + 1 == parts.len());
    let after = at.checked_sub(1).map(|at| parts[at].word);
    if !word.is_ascii()
        || word.parse().is_ok_and(|it| PORTS.iter().any(|ports| ports.contains(&it)))
    {
        return word;
    }
    let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
    // Fewer digits are a version, a port or the number of a standard.
    let (digits_alone, digits_attached, least_randomness) = match place {
        Place::Temporary => (4, 4, LIKELY_RANDOM),
        Place::Workload => (5, 6, 4.0),
        Place::Elsewhere => (5, 6, 5.5),
    };
    let is_hash = is_hex(word) && word.len() + alternations(word).min(2) >= 9
        // From `git describe`, and in the names of CMake's trial programs.
        || before == "-" && word.strip_prefix('g').is_some_and(|it| it.len() >= 7 && is_hex(it))
        || after == Some("cmTC");
    let is_from_mktemp = before == "." && after == Some("tmp") && word.len() >= 5;
    let may_be_suffix = before == "-" && after.is_some() && (is_last || place == Place::Workload);
    let capitals = word.bytes().skip(1).filter(u8::is_ascii_uppercase).count();
    let is_jumbled = alternations(word) >= 3 || capitals >= 2 && word.contains(char::is_lowercase);
    let is_random = |word: &str| word.len() >= 6 && randomness(word) >= least_randomness;
    if stem.is_empty() {
        if word.len() >= digits_alone || is_from_mktemp { "" } else { word }
    } else if is_hash || is_from_mktemp || may_be_suffix && is_drawn(word, place) {
        ""
    } else if word.len() - stem.len() >= digits_attached && stem != "v" && !is_random(stem) {
        stem
    } else if word.strip_prefix("tmp").is_some_and(|rest| rest.len() <= 8 && may_be_id(rest)) {
        // Python's temporary files.
        ""
    } else if is_random(word) || place == Place::Temporary && word.len() >= 6 && is_jumbled {
        ""
    } else {
        word
    }
}

/// Whether it is five characters as Kubernetes draws them: no vowels, and no 0, 1 or 3. Jenkins
/// has those digits too, in the names of pods.
fn is_drawn(word: &str, place: Place) -> bool {
    let left_out = if place == Place::Workload { "aeiouy" } else { "aeiouy013" };
    word.len() == 5
        && word.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9') && !left_out.contains(c))
        && !ABBREVIATIONS.split_whitespace().any(|it| word.contains(it))
}

/// For a word that stands where an id is likely.
pub fn may_be_id(word: &str) -> bool {
    is_number(word)
        || word.len() >= 6 && is_hex(word) && alternations(word) > 0
        || word.len() >= 5 && word.is_ascii() && randomness(word) >= LIKELY_RANDOM
        || word.len() >= 6 && alternations(word) >= 3
}

#[cfg(test)]
mod tests;
