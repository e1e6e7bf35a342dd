use super::*;
use proptest::prelude::*;

fn named(argv: &[&str], comm: &str, may_be_title: bool) -> String {
    said(Line { argv, comm, program: "", may_be_title })
}

fn said(line: Line) -> String {
    let (cmd, subcmd) = name(line, &Tools::new(&[]));
    format!("{cmd} {subcmd}").trim().to_owned()
}

#[test]
fn the_samples_get_their_labels() {
    #[derive(serde::Deserialize)]
    struct Sample {
        argv: Vec<String>,
        cmd: String,
        subcmd: String,
    }
    for line in include_str!("../../../data/commands.jsonl").lines() {
        let sample: Sample = serde_json::from_str(line).unwrap();
        let argv: Vec<&str> = sample.argv.iter().map(String::as_str).collect();
        let (cmd, subcmd) =
            name(Line { argv: &argv, comm: "", program: "", may_be_title: true }, &Tools::new(&[]));
        assert_eq!((&*cmd, &*subcmd), (&*sample.cmd, &*sample.subcmd), "{argv:?}");
    }
}

#[test]
fn interpreters_are_named_by_what_they_run() {
    for (line, expected) in [
        ("python3 -um http.server", "http.server"),
        ("python3 -mpip list", "pip list"),
        ("python3 - secret", "python3"),
        ("python3 -Xdev /tmp/job.py", "job.py"),
        ("python3 /tmp/tmpa8k2_x9.py", "python3"),
        ("bash /tmp/jenkins8201734.sh", "bash"),
        ("bash /tmp/build-42/deploy.sh", "deploy.sh"),
        ("bash /dev/fd/63", "bash"),
        ("bash +o posix -- run.sh", "run.sh"),
        ("sh -s token", "sh"),
        ("perl -Mstrict -w a.pl", "a.pl"),
        ("perl -pi.bak -e s/a/b/ file", "perl"),
        ("node -r dotenv/config --eval=1 x", "node"),
        ("php8.2 -d a=b -f /srv/cron.php", "cron.php"),
        ("java @opts -Dx=y --add-opens a/b -m app/org.Main", "org.Main"),
        ("bundle exec --keep-file-descriptors ruby bin/job", "job"),
        ("bundle install", "bundle install"),
        ("pip3.11 --proxy secret install x", "pip3.11 install"),
        ("node --enable-source-maps server", "server"),
        ("node --new-flag /usr/bin/npm ci", "npm ci"),
        ("node --new-option hunter2 app.js", "node"),
        ("node --run deploy-hunter2", "node"),
        ("node --optimize_for_size --max_old_space_size=460 server", "server"),
        ("node /app/pages/[id].js", "[id].js"),
        ("node user:hunter2@host.js", "node"),
        ("bash /opt/backup-12:00.sh", "backup-12:00.sh"),
        ("java -cp app.jar org.shop.Outer$Inner", "org.shop.Outer$Inner"),
        ("python3 123 hunter2", "123"),
        ("python3 @job hunter2", "@job"),
        ("ruby --yjit -W0 -Ku bin/rails s", "rails"),
        ("ruby -W0e hunter2", "ruby"),
        ("ruby -Kue hunter2", "ruby"),
        ("ruby -W:no-deprecated job", "job"),
        ("perl -d:Trace=e job", "job"),
        ("perl -dte hunter2", "perl"),
        ("perl -l012ne hunter2", "perl"),
        ("bash -oc pipefail hunter2", "bash"),
        ("bash --norc /etc/cron.daily/rotate", "rotate"),
        ("bash /opt/shims/python job.py", "job.py"),
        ("bash ./python hunter2", "python"),
        ("mksh -T hunter2", "mksh"),
        ("fish --init-command=x job.fish", "job.fish"),
        ("php --file=cron.php hunter2", "cron.php"),
        ("java -server -Xmx1g -ea:org... -Dpassword clojure.main", "clojure.main"),
        ("java -cp . Main hunter2", "Main"),
        ("java --new-way=shop hunter2", "java"),
        ("java --new-way shop.Main --password Hunter2", "shop.Main"),
        ("java --new-way=shop --password Hunter2", "java"),
        ("bundle exec --gemfile hunter2 rake", "bundle exec"),
        ("bundle exec TOKEN=hunter2", "bundle exec"),
    ] {
        assert_eq!(named(&line.split(' ').collect::<Vec<_>>(), "", false), expected, "{line}");
    }
}

#[test]
fn comm_tells_scripts_and_titles_from_programs() {
    assert_eq!(named(&["/usr/bin/awk", "-f", "/opt/sum.awk"], "sum.awk", false), "sum.awk");
    assert_eq!(named(&["/usr/bin/awk", "-f", "/opt/sum.awk"], "awk", false), "awk");
    let long = ["/usr/bin/env", "python3", "./report-generator-daily"];
    assert_eq!(named(&long, "report-generato", false), "report-generator-daily");
    assert_eq!(named(&["puma 6.4 (tcp://0.0.0.0:80) [app]", ""], "ruby", true), "puma");
    assert_eq!(named(&["/opt/My App/my tool"], "my tool", true), "my tool");
    assert_eq!(named(&["my tool"], "my tool", false), "my tool");
    assert_eq!(named(&[], "true", false), "true");
}

#[test]
fn launchers_variants_and_per_run_names_give_the_program() {
    for (line, expected) in [
        ("/lib64/ld-linux-x86-64.so.2 --library-path /opt/lib /opt/crunch", "crunch"),
        ("/lib/ld-musl-aarch64.so.1 --argv0 x -- /usr/bin/python3 job.py", "job.py"),
        ("ld.so --inhibit-cache /usr/bin/git gc", "git gc"),
        ("ld-2.31.so --verify /bin/ls", "ld-2.31.so"),
        ("ld.so --new-option hunter2 /bin/ls", "ld.so"),
        ("ld.lld -o a a.o", "ld.lld"),
        ("busybox gzip -c a", "gzip"),
        ("busybox sh /etc/rc.local", "rc.local"),
        ("busybox --install /bin", "busybox"),
        ("toybox sed s/a/b/", "sed"),
        ("coreutils --coreutils-prog=sort a", "sort"),
        ("dotnet Shop.Api.dll --password hunter2", "Shop.Api.dll"),
        ("dotnet exec --depsfile a.json /sdk/csc.dll", "csc.dll"),
        ("dotnet build hunter2", "dotnet"),
        ("mono --debug Sonarr.exe", "Sonarr.exe"),
        ("/usr/libexec/platform-python3.6 -s /opt/sync.py", "sync.py"),
        ("python3.13t job.py", "job.py"),
        ("perl5.36-x86_64-linux-gnu job.pl", "job.pl"),
        ("node-20 app.js", "app.js"),
        ("python3-config hunter2", "python3-config"),
        ("node_exporter hunter2", "node_exporter"),
        ("dnf -d 0 -e 1 -y install httpd", "dnf install"),
        ("npm --new-option /srv/shop ci", "npm ci"),
        ("docker --new-option 5 ps", "docker ps"),
        ("git --no-pager alias log", "git other"),
        ("sh /tekton/scripts/script-0-7bq2z", "script"),
        ("sh -e /var/tmp/rpm-tmp.hakTro", "sh"),
        ("sh /tmp/sha256sum", "sha256sum"),
        ("bash /builds/8899552f-5d49-47e7-bfb1-6f6db8319141.sh", "bash"),
        ("target/debug/deps/shop-57d83f9a9e9e0983", "shop"),
        ("/tmp/57d83f9a9e9e0983", "generated"),
        ("java -cp a org.h2gis.X509v3Pkcs12Tool", "org.h2gis.X509v3Pkcs12Tool"),
        ("java -cp a… …b.jar:c -Dx=y kafka.Kafka hunter2", "kafka.Kafka"),
        ("java -cp a… …ssword Hunter2", "java"),
    ] {
        assert_eq!(named(&line.split(' ').collect::<Vec<_>>(), "", false), expected, "{line}");
    }
}

#[test]
fn a_title_or_a_descriptor_gives_way_to_the_file_that_runs() {
    for (argv, comm, program, expected) in [
        (&["php-fpm: pool www"][..], "php-fpm8.2", "", "php-fpm8.2"),
        (&["postgres: checkpointer "], "postmaster", "/usr/bin/postmaster", "postmaster"),
        (&["[celeryd: celery@a:MainProcess] -active-"], "[celeryd: celer", "bin/celery", "celery"),
        (&["[celeryd: celery@a:MainProcess] -active-"], "[celeryd: celer", "", "celeryd"),
        (&["sidekiq 7.1 shop [0 of 5 busy]"], "bundle", "/usr/bin/bundle", "sidekiq"),
        (&["node /srv/app.js", ""], "node /srv/app.j", "/usr/bin/node", "app.js"),
        (&["node worker hunter2"], "node worker hun", "/usr/bin/node", "node"),
        (&["shop", ""], "shop", "/srv/app.js", "app.js"),
        (&["npm run build", ""], "npm run build", "/usr/bin/node", "npm run"),
        (&["/proc/self/exe", "init"], "exe", "memfd:runc_cloned:/proc/self/exe", "runc init"),
        (&["/proc/self/exe --type=utility"], "exe", "chrome", "chrome"),
        (&["/proc/self/fd/6", "job.py"], "6", "python3.11", "job.py"),
        (&["/proc/self/exe"], "exe", "#4821", "exe"),
    ] {
        assert_eq!(said(Line { argv, comm, program, may_be_title: true }), expected, "{argv:?}");
    }
}

/// Each with some of its options, a script, and the ways to give it code.
const INTERPRETERS: [(&str, &str, &str, &str); 8] = [
    ("bash", "-eu,-o pipefail,+x,--norc,--rcfile rc", "job.sh", "-c,-lc,-s,-ec"),
    ("fish", "-l,-d all,--no-config", "job.fish", "-c,-C,--command,--init-command,-lc"),
    ("python3", "-u,-W ignore,-Xdev,-OO", "job.py", "-c,-uc,-"),
    ("ruby", "-w,-I lib,-rjson,--yjit,-W:x", "job.rb", "-e,-ne,-W0e,-Kue"),
    ("perl", "-w,-Mstrict,-I lib,-d:Trace", "job.pl", "-e,-E,-de,-lane,-0777e"),
    ("node", "-r esm,--inspect,--title t,--no-warnings", "job.js", "-e,-p,--eval,-pe"),
    ("php", "-d a=b,--define a=b,-n,-c ini", "job.php", "-r,--run,-B,--process-code,--"),
    ("java", "-Xmx1g,-cp a,-Da=b,--add-opens a/b", "Job.java", ""),
];

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn no_argument_after_the_script_reaches_a_label(
        (interpreter, options, script, _) in prop::sample::select(&INTERPRETERS[..]),
        picks in prop::collection::vec(any::<prop::sample::Index>(), 0..4),
        has_extension in any::<bool>(),
        after in prop::collection::vec(
            "(-|--|-[a-zA-Z]|--[a-z]{1,8}=|/bin/|a\\.)?[hH]unter2(\\.(sh|py|rb|pl|js|php|jar|fish))?|-[a-zA-Z]|-jar|--|exec",
            1..5,
        ),
    ) {
        let options: Vec<&str> = options.split(',').chain(["--new", "--new=1", "-Z", "--new 1x"]).collect();
        let options = picks.iter().flat_map(|pick| pick.get(&options).split(' '));
        let script = if has_extension { script } else { script.split('.').next().unwrap() };
        let argv = [interpreter].into_iter().chain(options).chain([script]);
        let argv: Vec<&str> = argv.chain(after.iter().map(String::as_str)).collect();
        let name = named(&argv, interpreter, false);
        prop_assert!(name == interpreter || name == script, "{argv:?} is {name}");
    }

    #[test]
    fn no_inline_code_reaches_a_label(
        (interpreter, options, _, inline) in prop::sample::select(&INTERPRETERS[..]),
        picks in prop::collection::vec(any::<prop::sample::Index>(), 0..3),
        how in any::<prop::sample::Index>(),
        code in "[a-z;$'(/= ]{0,8}hunter2[a-z;')/ ]{0,8}",
    ) {
        let options: Vec<&str> = options.split(',').collect();
        // The last two are not in the table.
        let inline: Vec<&str> = inline.split_terminator(',').chain(["--new-eval", "-Z"]).collect();
        let options = picks.iter().flat_map(|pick| pick.get(&options).split(' '));
        let argv = [interpreter].into_iter().chain(options).chain([*how.get(&inline), &*code]);
        let argv: Vec<&str> = argv.collect();
        prop_assert_eq!(named(&argv, interpreter, false), interpreter, "{:?}", argv);
    }

    #[test]
    fn no_operand_becomes_a_subcommand(args in prop::collection::vec("-?-?[A-Z:/@é]{0,8}", 0..6)) {
        let argv: Vec<&str> = ["git"].into_iter().chain(args.iter().map(String::as_str)).collect();
        prop_assert!(["git", "git other"].contains(&named(&argv, "git", false).as_str()));
    }
}

#[test]
fn nothing_after_a_gap_that_may_hide_the_program_is_taken_for_it() {
    for (line, cmd) in [
        ("java -cp a… …b --user alice.Smith", "java"),
        ("node --title a… …b customer.js", "node"),
        ("java -Da… …b.jar:c.jar org.shop.Main", "org.shop.Main"),
    ] {
        let argv = Vec::from_iter(line.split(' '));
        let line = Line { argv: &argv, comm: "", program: "", may_be_title: false };
        assert_eq!(&*name(line, &Tools::new(&[])).0, cmd);
    }
}
