//! Hides the credentials in a command line that can be recognised by their shape or their option.

use crate::model::command_line::GAP;
use regex::Regex;
use std::sync::LazyLock;

const MASK: &str = "***";
/// The end of the name of something secret.
const SECRET: &str = r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|auth|signature|(?:api|access|secret|private|auth)[-_.]?key)";
/// Up to the end of a word, or a quoted string.
const VALUE: &str = r#"(?:"[^"]*"?|'[^']*'?|[^\s&;"']+)"#;

fn regex(pattern: &str) -> Regex {
    Regex::new(&pattern.replace("SECRET", SECRET).replace("VALUE", VALUE))
        .expect("a fixed pattern is valid")
}

/// In each, group 1 is what comes before the secret and group 2 what comes after.
static WITHIN: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        r"(://[^/\s:@]*:)[^/\s]+(@)",
        r"(https?://)[^/\s:@]{16,}(@)",
        r#"(?i)((?:authorization|cookie|SECRET):\s*)[^"'\r\n]+()"#,
        r#"(?i)(SECRET(?:=|"\s*:\s*)|\s--?[\w.-]*SECRET\s+|\bbearer\s+)VALUE()"#,
        r#"((?:^|\s)(?:-u\s*|--(?:proxy-)?user[=\s])[^\s:]+:)[^\s"']+()"#,
        r"()\b(?:(?:gh[pousr]_|github_pat_|gl[a-z]{2,4}-|xox[a-z]-|sk[-_]|hvs\.)[\w-]{16,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]+\.[\w-]+\.[\w-]*)()",
    ]
    .map(regex)
});
/// An option whose value is the next argument.
static OPTION: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)^--?[\w.-]*SECRET$"));
/// An argument that is wholly `name=secret`, whose value may hold spaces.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?is)^([\w.-]*SECRET=).+"));

/// The option with which a program takes a password, where its name does not say so.
fn short_option(argv: &[&str]) -> Option<&'static str> {
    match argv.first()?.rsplit('/').next()? {
        "sshpass" | "mongo" | "mongosh" => Some("-p"),
        "docker" | "podman" | "helm" if argv.contains(&"login") => Some("-p"),
        "redis-cli" | "valkey-cli" => Some("-a"),
        program if program.starts_with("ldap") => Some("-w"),
        _ => None,
    }
}

/// `args` are NUL-separated.
pub fn masked(args: &[u8]) -> Vec<String> {
    let args = String::from_utf8_lossy(args);
    let argv: Vec<&str> = args.split_terminator('\0').collect();
    let short = short_option(&argv);
    // MySQL's `-p` takes its value only when it is attached.
    let is_mysql = argv
        .first()
        .is_some_and(|program| program.contains("mysql") || program.contains("mariadb"));
    let attached = short.or(is_mysql.then_some("-p"));
    let mask = |(at, arg): (usize, &&str)| {
        let previous = at.checked_sub(1).map_or("", |at| argv[at]);
        // In a shell's script, an assignment ends with its word.
        let is_script = at >= 2 && argv[at - 2].ends_with("sh") && previous == "-c";
        // What was left out of a long command line may have shown that this is a secret.
        let follows_gap = previous.starts_with(GAP) && previous.len() < 64 && !arg.starts_with('-');
        if arg.starts_with(GAP) {
            return GAP.to_owned();
        } else if follows_gap
            || Some(previous) == short
            || OPTION.is_match(previous) && !arg.starts_with("--")
        {
            return MASK.to_owned();
        } else if let Some(option) =
            attached.filter(|option| arg.len() > 2 && arg.starts_with(option))
        {
            return format!("{option}{MASK}");
        } else if let (Some((user, _)), "-u" | "--user" | "-U" | "--proxy-user") =
            (arg.split_once(':'), previous)
        {
            return format!("{user}:{MASK}");
        } else if let Some(found) = ASSIGNMENT.captures(arg).filter(|_| !is_script) {
            return format!("{}{MASK}", &found[1]);
        }
        let replacement = format!("${{1}}{MASK}${{2}}");
        WITHIN.iter().fold((*arg).to_owned(), |arg, regex| {
            regex.replace_all(&arg, &replacement).into_owned()
        })
    };
    argv.iter().enumerate().map(mask).collect()
}

#[cfg(test)]
mod tests {
    fn masked(line: &str) -> String {
        super::masked(line.replace('|', "\0").as_bytes()).join("|")
    }

    #[test]
    fn credentials_are_hidden() {
        for line in [
            "git|clone|https://user:SECRET@example.com/a.git",
            "git|-c|http.extraHeader=Authorization: SECRET|fetch",
            "curl|-H|X-Api-Key: SECRET|-u|me:SECRET|https://example.com/?a=1&access_token=SECRET&b=2",
            "curl|-d|{\"password\": SECRET}",
            "kubectl|--token|SECRET|--client-secret=SECRET|get",
            "env|PGPASSWORD=SECRET|AWS_SECRET_ACCESS_KEY=SECRET|psql",
            "sh|-c|DB_PASS=SECRET run --password SECRET --fast",
            "mysql|-pSECRET|-p|db",
            "sshpass|-p|SECRET|ssh",
            "java|-Ddb.password=SECRET",
        ] {
            let secret = if line.contains('{') { "\"hunter 2\"" } else { "hunter2" };
            assert_eq!(
                masked(&line.replace("SECRET_", "S_").replace("SECRET", secret)),
                line.replace("SECRET_", "S_").replace("SECRET", "***")
            );
        }
        assert_eq!(masked(&format!("echo|glpat-{}", "a1".repeat(10))), "echo|***");
    }

    #[test]
    fn what_follows_a_gap_is_hidden() {
        assert_eq!(masked("curl|--data|a…|…hunter2"), "curl|--data|a…|…");
        assert_eq!(masked("curl|--data|a…|…ssword|hunter2|-v"), "curl|--data|a…|…|***|-v");
    }

    #[test]
    fn the_rest_is_left_alone() {
        for line in [
            "ssh|-p|22|git@example.com",
            "sort|--key|2|/etc/passwd",
            "psql|--no-password|--host|a",
            "cat|--token-file|/a",
        ] {
            assert_eq!(masked(line), line);
        }
    }
}
