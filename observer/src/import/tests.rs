use super::*;
use crate::config::Config;
use proptest::prelude::*;

fn import(rules: &str) -> Result<Imported, String> {
    process_exporter(format!("process_names:\n{rules}").as_bytes())
}

/// The lines of the result that are in force, and its warnings, each of which must be a comment too.
fn convert(rules: &str) -> (String, Vec<String>) {
    let Imported { config, warnings } = import(rules).unwrap();
    Config::parse(&config).unwrap();
    assert_eq!(config.matches("\n# Warning: ").count(), warnings.len());
    let lines = config.lines().filter(|line| !line.is_empty() && !line.starts_with(['#', '[']));
    (lines.collect::<Vec<_>>().join("; ").replace('"', "'"), warnings)
}

#[test]
fn what_has_an_equivalent_is_carried_over_without_a_warning() {
    for (rules, expected) in [
        ("- comm: [bash, 7]", "name = '${exe_base}'; comm = ['bash', '7']"),
        ("- {name: '', exe: /bin/a, comm: }", "name = '${exe_base}'; exe = '/bin/a'"),
        (
            "- {name: '{{ .Username }}: {{- .Comm -}} :{{.ExeFull}}', exe: [a]}",
            "name = '${user}:${comm}:${exe}'; exe = 'a'",
        ),
        (
            r#"- {name: '{{.Matches.a}}{{index .Matches "b"}}', cmdline: ['(?P<a>x)', '(?P<b>y)']}"#,
            "name = '${a}${b}'; cmdline = '(?P<b>y)'; cmdline_also = '(?P<a>x)'",
        ),
        ("- {name: '{{.Matches}}', cmdline: [sshd]}", "name = 'map[:${0}]'; cmdline = 'sshd'"),
        (
            "- {name: '{{.Matches}}', cmdline: ['(?P<z>a)(b)(?P<y>c)']}",
            "name = 'map[:${2} y:${y} z:${z}]'; cmdline = '(?P<z>a)(b)(?P<y>c)'",
        ),
        (
            "- &a {name: a, comm: [a]}\r\n- {<<: *a, comm: [b]}\r\n---\r\n",
            "name = 'a'; comm = 'a'; name = 'a'; comm = 'b'",
        ),
    ] {
        assert_eq!(convert(rules), (expected.to_owned(), Vec::new()), "{rules}");
    }
}

#[test]
fn what_has_none_gets_a_comment_and_a_warning() {
    for (rules, expected, warning) in [
        ("- {name: '{{.Comm}}:{{.PID}}', exe: a}", "name = '${comm}'; exe = 'a'", "{{.PID}}"),
        ("- {name: '{{.StartTime.Unix}}-a', exe: a}", "name = 'a'; exe = 'a'", "{{.StartTime"),
        ("- {name: 'a;{{index .Cgroups 0}};b', exe: a}", "name = 'a;b'; exe = 'a'", "container"),
        ("- {name: '{{if .PID}}b{{end}}', exe: a}", "name = '${exe_base}'; exe = 'a'", "replaced"),
        ("- {name: '{{.Matches.b}}', exe: a}", "name = '${exe_base}'; exe = 'a'", "replaced"),
        ("- {name: a, exe: a, user: b}", "name = 'a'; exe = 'a'", "\"user\" is left out"),
        ("- {name: a, cmdline: ['.+']}", "name = 'a'; cmdline = '.+'", "every process"),
        ("- {name: '{{.Comm', exe: a}", "name = '${exe_base}'; exe = 'a'", "replaced"),
        ("- {name: a, comm: /bin/a}", "name = 'a'; comm = '/bin/a'", "never matches"),
        (
            "- {name: '{{.Matches}}', cmdline: a.+}",
            "name = 'map[:${0}]'; cmdline = 'a.+'",
            "secret",
        ),
        ("- {name: a, cmdline: ['(?!a)']}", "", "commented out: bad regex"),
        ("- {name: a, comm: []}", "", "commented out: the list is empty"),
        ("- {name: a}", "", "commented out"),
        ("", "", "no rules"),
    ] {
        let (config, warnings) = convert(rules);
        assert_eq!(config, expected, "{rules}");
        assert!(matches!(&warnings[..], [one] if one.contains(warning)), "{rules}: {warnings:?}");
    }
}

#[test]
fn a_rule_for_a_title_is_commented_out() {
    let (config, warnings) = convert("- {name: a, cmdline: ['nginx: worker']}");
    assert!(config.is_empty() && warnings[0].contains("[[label]] with title"), "{warnings:?}");
}

#[test]
fn what_is_no_config_of_its_is_refused() {
    for (rules, words) in [
        ("- a", "rule 1: this is not a rule"),
        ("- comm: [a]\n- cmdline:\n  - nginx: worker", "rule 2: an item of cmdline is not text"),
        ("- name: {{.Comm}}", "its name is not text"),
        ("- {name: 1.10, comm: [a]}", "put it in quotes"),
        ("  comm: [a]", "not a list"),
        ("\t- comm: [a]", "tab"),
    ] {
        let error = import(rules).err().expect(rules);
        assert!(error.contains(words), "{rules}: {error}");
    }
    assert!(process_exporter(b"groups: []").err().unwrap().contains("-config.path"));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_text_gives_a_config_that_loads_and_has_no_other_rule(
        name in r#"(\{\{|\}\}|\.Matches|\.PID|\.Comm|\[\[service\]\]|[-$'"\\ \n\r\x00\x7f]|\PC){0,12}"#,
        regex in r#"(\\Q|\\E|\\p\{|\[:|\[\[service\]\]|[-\[\]{}()^'"\\\n]|\PC){0,12}"#,
    ) {
        let rule = serde_json::json!({"name": name, "cmdline": [regex], "exe": [name], &name: null});
        let source = serde_norway::to_string(&serde_json::json!({"process_names": [rule]})).unwrap();
        let config = process_exporter(source.as_bytes()).unwrap().config;
        prop_assert!(Config::parse(&config).unwrap().services.len() <= 1);
    }
}
