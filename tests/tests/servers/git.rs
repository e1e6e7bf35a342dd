//! Real clones, fetches, pushes and `gc`, each of whose repository must be known.

use crate::{as_labels, await_file, free_address, nginx, unpacked};
use observer_tests::*;
use std::{os::unix::fs::PermissionsExt, process::Command};

const REPOSITORIES: [&str; 2] = ["shop.git", "team/docs.git"];

/// `commit` adds some work for `pack-objects`.
const PRELUDE: &str = "set -e
    export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 no_proxy=127.0.0.1
    commit() {
        for n in $(seq 20); do seq $n 7 $(($1 + 70000)) > $n.txt; done
        git add .; git -c user.name=a -c user.email=a@example.com commit -qm $1
    }";

fn sh(mut shell: Command, sandbox: &Sandbox, script: &str) {
    output_of(shell.current_dir(sandbox.path("")).args(["-c", &format!("{PRELUDE}\n{script}")]));
}

/// Makes the repositories under `git`, out of the observer's sight, and starts it.
fn start(sandbox: &Sandbox, example: &str) -> Daemon {
    for name in REPOSITORIES {
        let script = format!(
            "git init -qb main seed; (cd seed; commit 1; commit 2)
            git clone -q --bare seed git/{name}; git -C git/{name} config http.receivepack true
            rm -r seed"
        );
        sh(Command::new("sh"), sandbox, &script);
    }
    let config = as_labels(example).replace("/srv/git", sandbox.path("git").to_str().unwrap());
    Daemon::with(sandbox, &config, &[])
}

/// What two developers do with the repository at `$URL`.
const DEVELOPERS: &str = "rm -rf a b; git clone -q $URL a; git clone -q $URL b
    (cd a; commit $$; git push -q); git -C b fetch -q";

/// A program that runs `script` in `unit`, as a server would.
fn server_program(sandbox: &Sandbox, unit: &Cgroup, name: &str, script: &str) -> String {
    let script = format!("#!/bin/sh\necho 0 > {}/cgroup.procs\n{script}", unit.folder.display());
    let path = sandbox.write(name, script);
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    path.to_str().unwrap().to_owned()
}

#[track_caller]
fn assert_attributed(daemon: &Daemon, expected: &[String]) {
    let is_git = [("cmd", "git")];
    let metrics = daemon.scrape_until(|metrics| {
        metrics.try_sum("command_running", &is_git) == Some(0.0)
            && metrics.values("repo", &[("subcmd", "gc")]).len() >= expected.len()
    });
    let mut by_repo = metrics.sum_by("repo", "command_cpu_seconds_total", &is_git);
    let share = 1.0 - by_repo.remove("").unwrap_or(0.0) / metrics.cpu(&is_git);
    println!("{:.2}% of git's {:.2} s has its repository", share * 100.0, metrics.cpu(&is_git));
    assert!(share >= 0.99 && by_repo.keys().eq(expected), "{by_repo:?}\n{}", metrics.summary());
    for subcmd in ["pack-objects", "gc"] {
        assert_eq!(metrics.values("repo", &[("subcmd", subcmd)]), expected);
    }
}

#[test]
fn a_plain_server_over_http_and_ssh() {
    let sandbox = Sandbox::new();
    let daemon = start(&sandbox, include_str!("../../../deploy/examples/git-server.toml"));
    let (unit, root, address) = (sandbox.unit("git.service"), sandbox.path("git"), free_address());
    let (root, socket) = (root.display(), sandbox.path("fcgi.sock"));
    let mut fcgiwrap = unit.command(unpacked("usr/sbin/fcgiwrap"));
    let _fcgiwrap = Running::start(fcgiwrap.arg("-s").arg(format!("unix:{}", socket.display())));
    await_file(&socket);
    let params = format!(
        "SCRIPT_FILENAME /usr/lib/git-core/git-http-backend,GIT_PROJECT_ROOT {root},PATH_INFO $uri,\
         GIT_HTTP_EXPORT_ALL 1,QUERY_STRING $query_string,REQUEST_METHOD $request_method,\
         CONTENT_TYPE $content_type,CONTENT_LENGTH $content_length"
    );
    let params: String = params.split(',').map(|it| format!("fastcgi_param {it};")).collect();
    let location = format!("location / {{ {params} fastcgi_pass unix:{}; }}", socket.display());
    let _nginx = nginx(&sandbox, &unit, &format!("listen {address}; {location}"));
    // sshd gives the client's command to the user's shell, in the user's home.
    let ssh =
        server_program(&sandbox, &unit, "sshd", &format!("cd {root}; exec git-shell -c \"$2\""));

    for name in REPOSITORIES {
        let urls =
            [format!("http://{address}/{name}"), format!("a:{name}"), format!("a:{root}/{name}")];
        for url in urls {
            let script =
                format!("export GIT_SSH={ssh} GIT_SSH_VARIANT=simple; URL={url}\n{DEVELOPERS}");
            sh(Command::new("sh"), &sandbox, &script);
        }
        sh(
            unit.command("sh"),
            &sandbox,
            &format!("git -C {root}/{name} gc -q; cd git/{name}; git gc -q"),
        );
    }
    assert_attributed(&daemon, &REPOSITORIES.map(String::from));
}

/// Debian has no Gitaly. These are the command lines that it runs.
#[test]
fn gitaly_s_command_lines() {
    let sandbox = Sandbox::new();
    let daemon = start(&sandbox, include_str!("../../../deploy/examples/gitaly.toml"));
    let (unit, git) = (sandbox.unit("gitlab.service"), "git -c gc.auto=0 -c core.autocrlf=false");
    let [upload, receive] = ["upload-pack", "receive-pack"].map(|name| {
        server_program(
            &sandbox,
            &unit,
            name,
            &format!("cd /; exec {git} {name} --end-of-options $1"),
        )
    });
    let paths = REPOSITORIES.map(|name| format!("{}/{name}", sandbox.path("git").display()));
    for path in &paths {
        let script = DEVELOPERS
            .replace("clone -q", &format!("clone -q -u {upload}"))
            .replace("fetch -q", &format!("fetch -q --upload-pack {upload}"))
            .replace("push -q", &format!("push -q --receive-pack {receive}"));
        sh(Command::new("sh"), &sandbox, &format!("URL=file://{path}\n{script}"));
        let git = format!("git --git-dir {path} -c gc.auto=0");
        sh(unit.command("sh"), &sandbox, &format!("{git} archive HEAD > /dev/null; {git} gc -q"));
    }
    assert_attributed(&daemon, &paths);
}

#[test]
fn jobs_of_each_ci_system() {
    let sandbox = Sandbox::new();
    let daemon = start(&sandbox, include_str!("../../../deploy/examples/ci-runner.toml"));
    let url = format!("file://{}", sandbox.path("git/shop.git").display());
    for variables in [
        "CI_PROJECT_PATH=team/a CI_JOB_NAME=test",
        "GITHUB_REPOSITORY=team/b GITHUB_JOB=test",
        "BUILDKITE_REPO=git@example.com:team/c.git BUILDKITE_LABEL=test",
        "GIT_URL=https://me:hunter2@example.com/team/d.git JOB_NAME=test",
    ] {
        let script = format!("export {variables}; URL={url}\n{DEVELOPERS}; git -C a gc -q");
        sh(sandbox.unit("runner.service").command("sh"), &sandbox, &script);
    }
    assert_attributed(&daemon, &["a", "b", "c", "d"].map(|name| format!("team/{name}")));
    assert_eq!(daemon.scrape().values("ci_job", &[("cmd", "git")]), ["test"]);
}

#[test]
fn each_spelling_of_a_path_gives_one_repository() {
    let sandbox = Sandbox::new();
    let config =
        sandbox.write("git.toml", include_str!("../../../deploy/examples/git-server.toml"));
    for (line, repo) in [
        ("git-upload-pack /srv/git/team/a.git/", Some("team/a.git")),
        ("git-upload-pack 'team/a.git'", Some("team/a.git")),
        ("git-receive-pack ./a.git-old.git", Some("a.git-old.git")),
        ("git-upload-pack /srv/gitlab/a.git", Some("srv/gitlab/a.git")),
        ("git -C /srv/git/team/a.git gc", Some("team/a.git")),
        ("git -C a.git gc", None),
    ] {
        let mut explain = observer();
        explain.args(["explain", "--config"]).arg(&config).arg("--").args(line.split(' '));
        assert_eq!(
            json_lines(&output_of(&mut explain))[0]["fields"]["repo"].as_str(),
            repo,
            "{line}"
        );
    }
}
