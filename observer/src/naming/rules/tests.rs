use super::*;

const UNIT: &str = "/system.slice/omnibus.service";

fn container() -> String {
    format!("/docker/{}", "ab".repeat(32))
}

/// The identity of the last of a chain of (cgroup, command line). A line may start with `exec`,
/// `init` or `NAME=value`.
fn last_of(config: &str, chain: &[(&str, &str)]) -> Identity {
    let rules = Rules::new(Arc::new(Config::parse(config).unwrap()));
    let (mut lineage, mut identity) = (None, Identity::default());
    for (path, line) in chain {
        let mut words = line.split(' ').peekable();
        let facts = Facts::from(CommandLine {
            replaces: words.next_if_eq(&"exec").is_some(),
            is_init: words.next_if_eq(&"init").is_some(),
            env: words.next_if(|word| word.contains('=')).unwrap_or("").as_bytes().into(),
            args: words.flat_map(|word| word.bytes().chain([0])).collect(),
            ..CommandLine::default()
        });
        let cgroup = Cgroup::parse(path);
        let digested = rules.digest(facts.clone());
        let from_digest = rules.derive(lineage.as_ref(), &digested, &cgroup, 0);
        let derived = rules.derive(lineage.as_ref(), &facts, &cgroup, 0);
        identity = rules.identify(&derived, &facts, &cgroup, 0).0;
        assert_eq!(rules.identify(&from_digest, &digested, &cgroup, 0).0, identity);
        assert_eq!(format!("{from_digest:?}"), format!("{derived:?}"));
        lineage = Some(derived);
    }
    identity
}

fn service_of(config: &str, chain: &[(&str, &str)]) -> String {
    last_of(config, chain).labels.service.service_name.to_string()
}

#[test]
fn the_nearest_matching_ancestor_names_the_service() {
    let config = "[[service]]\nname='outer'\ncmd='a'\n[[service]]\nname='inner'\ncmdline='--fast'";
    assert_eq!(service_of(config, &[(UNIT, "a"), (UNIT, "git gc")]), "outer");
    assert_eq!(service_of(config, &[(UNIT, "a"), (UNIT, "b --fast"), (UNIT, "git gc")]), "inner");
    assert_eq!(service_of(config, &[("/", "init a"), (UNIT, "b")]), "omnibus.service");
    assert_eq!(service_of(config, &[(UNIT, "a"), (&container(), "b")]), "docker");
}

#[test]
fn a_cmd_may_be_written_with_its_subcommand() {
    let config = "[[service]]\nname='upkeep'\ncmd='git gc'";
    assert_eq!(service_of(config, &[(UNIT, "git gc")]), "upkeep");
    assert_eq!(service_of(config, &[(UNIT, "git log")]), "omnibus.service");
}

#[test]
fn supervisors_name_what_runs_under_them() {
    let runit = [(UNIT, "runsv gitaly"), (UNIT, "sh ./run"), (UNIT, "exec gitaly"), (UNIT, "git")];
    assert_eq!(service_of("", &runit), "gitaly");
    assert_eq!(service_of("", &runit[..1]), "omnibus.service");
    assert_eq!(service_of("", &[(UNIT, "s6-supervise web/log"), (UNIT, "s6-log")]), "web");
    let supervisord =
        [(UNIT, "python3 /bin/supervisord"), (UNIT, "env"), (UNIT, "exec puma"), (UNIT, "git")];
    assert_eq!(service_of("", &supervisord), "puma");
    let inside = container();
    assert_eq!(service_of("", &[(&inside, "runsv nginx"), (&inside, "nginx")]), "docker/nginx");
}

#[test]
fn a_plain_cgroup_keeps_the_unit_that_moved_it_there() {
    let plain = "/gitaly/gitaly-7/repos-0";
    assert_eq!(
        service_of("", &[(UNIT, "gitaly"), (plain, "git"), (plain, "git")]),
        "omnibus.service"
    );
    assert_eq!(service_of("", &[("/session-3.scope", "bash"), (plain, "git")]), "gitaly");
}

#[test]
fn the_root_cgroup_takes_the_oldest_ancestor_below_init() {
    let chain =
        [("/", "init sbin"), ("/", "nohup"), ("/", "exec crond"), ("/", "sh"), ("/", "exec ls")];
    assert_eq!(service_of("", &chain), "crond");
}

#[test]
fn values_are_inherited_until_replaced() {
    let config = "[requests]\n[[label]]\nname='method'\nenv='M'\n\
                  [[field]]\nname='repo'\ncmdline='--git-dir (\\S+)'";
    let chain = [
        (UNIT, "CORRELATION_ID=r1 server"),
        (UNIT, "M=old sh"),
        (UNIT, "M=Fetch git --git-dir /a.git fetch"),
        (UNIT, "git index-pack"),
    ];
    let identity = last_of(config, &chain);
    assert_eq!(identity.request_id.as_deref(), Some("r1"));
    assert_eq!(&*identity.labels.extra["method"], "Fetch");
    assert_eq!(&*identity.fields["repo"], "/a.git");
}

#[test]
fn one_of_each_list_must_match() {
    let config =
        "[[service]]\nname='x'\nexe=['a', '/opt/b']\nuser=[7, 0]\ncmdline_also=['-p', '-q']";
    for (line, is_matched) in [
        ("a -q -p", true),
        ("/usr/bin/a -p -q", true),
        ("/opt/b -p -q", true),
        ("/usr/bin/b -p -q", false),
        ("b -p -q", false),
        ("a -p", false),
    ] {
        assert_eq!(service_of(config, &[(UNIT, line)]) == "x", is_matched, "{line}");
    }
    let config = "[[service]]\nname='x'\ncmd=['ls', 'git gc']";
    assert_eq!(service_of(config, &[(UNIT, "git gc")]), "x");
}

#[test]
fn a_name_takes_values_from_the_process_that_matched() {
    let line = "/opt/bin/a-very-long-program -q mail -e prod";
    for (name, expected) in [
        ("sidekiq:$1", "sidekiq:mail"),
        ("$1_${1}0", "mail_mail0"),
        ("${queue}/$queue/${env}", "mail/mail/prod"),
        ("$0", "-q mail"),
        ("$2", "a-very-long-program"),
        ("$3 ${other} $user $ $$", "$3 ${other} $user $ $$"),
        ("${comm} ${exe_base}", "a-very-long-pro a-very-long-program"),
        ("${exe} ${cmd} ${user}", "/opt/bin/a-very-long-program a-very-long-program 0"),
    ] {
        let config = format!(
            r"[[service]]
            name = '{name}'
            cmdline = '-q (?<queue>\w+)(absent)?'
            cmdline_also = '-e (?<env>\w+)'"
        );
        assert_eq!(service_of(&config, &[(UNIT, line), (UNIT, "git gc")]), expected);
    }
}
