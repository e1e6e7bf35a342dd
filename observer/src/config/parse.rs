//! Parses and checks a config, and words its errors.

use super::{
    schema::Config,
    values::{USERS, Users},
};
use crate::{model::Invalid, text};
use std::cell::LazyCell;

pub const MAX_BYTES: u64 = 1 << 20;

const IS_YAML: &str = "this is YAML, and --config takes TOML. Convert a config of \
    process-exporter's with `observer import process-exporter FILE`; a web config goes to \
    --web.config.file";

impl Config {
    /// Parses the bytes of `file`. `users` is called only if a rule needs their names.
    pub fn from_file(
        file: &str,
        bytes: Vec<u8>,
        users: impl FnOnce() -> Users + 'static,
    ) -> Result<Self, Invalid> {
        if bytes.len() as u64 > MAX_BYTES {
            let message = format!("{file} is over 1 MiB, too big for a config. Check --config");
            return Err(Invalid(message));
        }
        let source = String::from_utf8(bytes).map_err(|error| {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = before.split(|byte| *byte == b'\n').count();
            Invalid(format!("{file}:{line}: this is not UTF-8: save the file as UTF-8"))
        })?;
        USERS.set(LazyCell::new(Box::new(users)));
        let parsed = Self::parse(&source);
        USERS.set(LazyCell::new(Box::new(Vec::new)));
        parsed.map_err(|Invalid(message)| Invalid(format!("{file}:{message}")))
    }

    /// An error starts with its line number.
    pub fn parse(source: &str) -> Result<Self, Invalid> {
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let invalid = |at: usize, message: &str| {
            let line = source.bytes().take(at).filter(|byte| *byte == b'\n').count();
            let quoted = source.lines().nth(line).filter(|line| !may_hold_a_password(line));
            let quoted: String = quoted.unwrap_or("…").chars().take(120).collect();
            let (message, quoted) = (text::printable(message), text::printable(quoted.trim()));
            Invalid(format!("{}: {message}\n    {quoted}", line + 1))
        };
        let mut config: Self = toml::from_str(&source).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            if looks_like_yaml(&source) {
                return invalid(at, IS_YAML);
            }
            invalid(at, &advise(error.message(), source.get(at..).unwrap_or_default()))
        })?;
        config.check().map_err(|(at, message)| invalid(at, &message))?;
        config.resolve_names();
        Ok(config)
    }

    fn resolve_names(&mut self) {
        self.services.iter_mut().for_each(|rule| rule.get_mut().resolve_name());
        if self.needs_user_names() {
            // Of two names for one uid, the first counts.
            self.user_names = USERS.with_borrow(|users| {
                users.iter().rev().map(|(name, uid)| (*uid, text::name(name))).collect()
            });
        }
    }

    /// What no single value can check. An error comes with its offset.
    fn check(&self) -> Result<(), (usize, String)> {
        if let Some(rule) = self.services.iter().find(|rule| rule.get_ref().selectors().are_empty())
        {
            let cure =
                "add cmd, subcmd, comm, exe, user, k8s_namespace, cmdline, cgroup or k8s_pod";
            return Err((rule.span().start, format!("this rule would match everything: {cure}")));
        }
        if let Some(push) = &self.profile.push {
            let (at, push) = (push.span().start, push.get_ref());
            let has_tls = push.ca_file.is_some() || push.cert_file.is_some();
            let faults = [
                (!self.profile.continuous, "pushing needs continuous = true under [profile]"),
                (
                    push.user.is_some() != push.password_file.is_some(),
                    "give both user and password_file",
                ),
                (
                    push.cert_file.is_some() != push.key_file.is_some(),
                    "give both cert_file and key_file",
                ),
                (has_tls && !push.url.0.starts_with("https"), "certificates need an https:// URL"),
            ];
            if let Some((_, cure)) = faults.into_iter().find(|(is_wrong, _)| *is_wrong) {
                return Err((at, cure.to_owned()));
            }
        }
        self.check_sources()
    }
}

/// Judges by the first line that is not a comment. YAML may also be written as JSON.
fn looks_like_yaml(source: &str) -> bool {
    let first = source.lines().map(str::trim).find(|it| !it.is_empty() && !it.starts_with('#'));
    first.is_some_and(|line| {
        let has_key = line.split_once(':').is_some_and(|(key, _)| !key.contains(['=', '[']));
        has_key || ["---", "- ", "{", "%YAML"].iter().any(|start| line.starts_with(start))
    })
}

fn may_hold_a_password(line: &str) -> bool {
    let key = line.split('=').next().unwrap_or_default().trim();
    key == "password" || line.contains("://") && line.contains('@')
}

/// Adds a cure to the parser's own message. `rest` is the source from the place of the error.
fn advise(message: &str, rest: &str) -> String {
    let message = message.trim().replace("unknown field", "unknown key").replace('\n', "; ");
    if message.starts_with("unknown ") {
        let mut quoted = message.split('`').skip(1).step_by(2);
        if let Some(best) = quoted.next().and_then(|word| text::suggest(word, quoted)) {
            let unknown = message.split(", expected").next().unwrap_or_default();
            return format!("{unknown}: did you mean `{best}`?");
        }
    }
    let cure = if message.contains("map, expected a sequence") {
        ": write this table's name in double brackets, such as [[service]]"
    } else if message.starts_with("invalid ") && rest.starts_with("[[") {
        return "there can be only one of this table: write its name in single brackets".to_owned();
    } else if message.contains("expected struct") {
        return "this is a table: put its name in brackets on a line of its own".to_owned();
    } else if message.contains("sequence, expected a string") {
        ": give one value, and repeat the table for another. Further regexes that a rule's command \
         line must also match go in cmdline_also"
    } else if message.contains("expected a string") {
        ": put it in quotes"
    } else if message.contains("escape") {
        ": put a regex in 'single quotes'"
    } else if message.starts_with("missing field") {
        ": add it to this table"
    } else if message.contains("duplicate key") {
        ": remove one of the two"
    } else {
        ""
    };
    message + cure
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(source: &str) -> String {
        Config::parse(source).expect_err("the config is bad").0
    }

    #[test]
    fn errors_give_the_line_and_a_cure() {
        for (source, line, cure) in [
            ("[series]\nmaxx = 5", 2, "did you mean `max`?"),
            ("\n[serie]", 2, "did you mean `series`?"),
            ("[series]\nmax = 0", 2, "from 2 to"),
            ("[series]\nexpire_after = 15", 2, "\"15m\""),
            ("[[details]]\ncmd = 'a'", 1, "single brackets"),
            ("[[requests]]\nlinger = '1s'", 1, "single brackets"),
            ("details = true", 1, "this is a table"),
            ("[service]\nname = 'a'", 1, "double brackets"),
            ("\n\n[[service]]\nname = 'a'", 3, "add cmd"),
            ("[[service]]\nname = 'a'\ncmdline = '('", 3, "unclosed group"),
            ("[[service]]\nname = 'a'\ncmdline = \"\\d\"", 3, "single quotes"),
            ("[[service]]\nname = 'a'\nuser = 'no-such-user'", 3, "numeric uid"),
            ("[[label]]\nname = 'a-b'\nenv = 'A'", 2, "letters, digits"),
            ("[[label]]\nname = 'cmd'\nenv = 'A'", 2, "is taken"),
            ("[[label]]\nname = 'pod'\nenv = 'A'", 1, "app_pod"),
            ("[[service]]\nname = 'a'\ncmd = '/bin/b'", 3, "write \"b\""),
            ("[[label]]\nname = 'a'\nenv = '$A'", 3, "bare name"),
            ("[[label]]\nname = 'a'\nenv = ['A', 'B']", 3, "repeat the table"),
            ("[[label]]\nname = 'a'\ncwd = '(?<=a)(b)'", 3, "outside the group"),
            ("[[label]]\nname = 'a'", 1, "either env or cmdline"),
            ("[[field]]\nname = 'a'\ncmdline = 'x'", 3, "needs one"),
            ("[[label]]\nname='a'\nenv='A'\n[[field]]\nname='a'\nenv='B'", 4, "rename one"),
            ("[[field]]\nname='a'\nenv='A'\ncwd='(x)'", 1, "repeat the table"),
            ("[[field]]\nname='a'\ncwd='(x)'\nmatch='(x)'", 1, "add env"),
            ("[[label]]\nname='a'\ntitle='(x)'", 1, "title needs cmd"),
            ("[[label]]\nname='a'\ntitle='(x)'\ncmd=[]", 4, "list is empty"),
            ("[[label]]\nname='a'\ntitle='(x)'\ncmd=['a', '/bin/b']", 4, "write \"b\""),
            (
                "[[field]]\nname='a'\nenv='A'\nserve=false\n[[field]]\nname='a'\nenv='B'\nserve=true",
                1,
                "differ in serve",
            ),
            ("[requests]\nformat = 'jsn'", 2, "did you mean `json`?"),
            ("[history]\ninterval = '100ms'", 2, "from \"1s\""),
            ("[history]\nmax_size = 100", 2, "--no-history"),
            ("[history]\nmax_age = '0s'", 2, "--no-history"),
            ("[incidents]\ncpu = 50", 2, "0.5 is half"),
            ("[incidents]\nio = '30%'", 2, "0.5 is half"),
            ("[profile.push]\nurl = 'http://a'", 1, "continuous = true"),
            ("[profile.push]\nurl = 'a:4040'", 2, "https://"),
            ("[profile.push]\nurl = 'https://me:secret@a'", 2, "password_file\n    …"),
            (
                "[profile]\ncontinuous = true\n[profile.push]\nurl = 'http://a'\nuser = 'me'",
                3,
                "both user",
            ),
            ("[series]\nexpire_after = '15M'", 2, "minutes or months"),
            ("# old\nprocess_names:\n  - comm: [a]", 2, "observer import process-exporter"),
            ("---\nprocess_names: []", 1, "observer import process-exporter"),
            ("[[service]]\nname = 'a:{{ .Comm }}'\ncmd = 'a'", 2, "observer import"),
            ("[[service]]\nname = 'a'\nexe = []", 3, "list is empty"),
            ("[[service]]\nname = 'a'\ncmdline_also = ['b', '(']", 3, "unclosed group"),
            ("[histogram.duration]\nbuckets = [2, 1]", 2, "rising order"),
        ] {
            let message = error(source);
            assert!(message.starts_with(&format!("{line}: ")), "{source}: {message}");
            assert!(message.contains(cure), "{source}: {message}");
        }
    }

    #[test]
    fn a_bom_and_crlf_change_nothing() {
        let source = "[series]\nmax = 7\n[[label]]\nname = 'a'\ncmdline = '''\n(x)'''\n";
        let windows = format!("\u{feff}{}", source.replace('\n', "\r\n"));
        assert_eq!(
            format!("{:?}", Config::parse(source)),
            format!("{:?}", Config::parse(&windows))
        );
        assert_eq!(Config::parse(&windows).unwrap().series.max, 7);
    }

    #[test]
    fn only_named_variables_are_allowed_out() {
        assert!(Config::default().env_names().is_empty());
        let config = Config::parse("[requests]\n[[label]]\nname='a'\nenv='A'").unwrap();
        assert_eq!(config.env_names(), ["A", "CORRELATION_ID"]);
    }
}
