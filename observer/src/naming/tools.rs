//! The tools that have subcommands. A `subcmd` comes only from here or from the config, so no URL,
//! id or secret can become one.

use crate::{config, model::Name};
use foldhash::{HashMap, HashSet};

#[derive(Clone, Default)]
pub struct Tool {
    /// Global options whose value is the next argument.
    pub value_options: HashSet<Name>,
    pub subcommands: HashSet<Name>,
}

pub struct Tools(HashMap<Name, Tool>);

impl Tools {
    pub fn new(extensions: &[config::Tool]) -> Self {
        let mut tools = HashMap::<Name, Tool>::default();
        for [names, value_options, subcommands] in KNOWN {
            for name in names.split_whitespace() {
                let tool = tools.entry(name.into()).or_default();
                tool.value_options.extend(value_options.split_whitespace().map(Name::from));
                tool.subcommands.extend(subcommands.split_whitespace().map(Name::from));
            }
        }
        for extension in extensions {
            let tool = tools.entry(extension.cmd.as_str().into()).or_default();
            tool.value_options.extend(extension.value_options.iter().map(|o| o.as_str().into()));
            tool.subcommands.extend(extension.subcommands.iter().map(|s| crate::text::name(s)));
        }
        Self(tools)
    }

    pub fn get(&self, cmd: &str) -> Option<&Tool> {
        self.0.get(cmd).or_else(|| self.0.get(super::words::unversioned(cmd)))
    }
}

/// Names, value options and subcommands.
const KNOWN: &[[&str; 3]] = &[
    [
        "git",
        "-C -c --git-dir --work-tree --namespace --super-prefix --config-env --shallow-file \
         --attr-source",
        "add am annotate apply archive backfill bisect blame branch bugreport bundle cat-file \
         check-attr check-ignore check-mailmap check-ref-format checkout checkout-index cherry \
         cherry-pick clean clone column commit commit-graph commit-tree config count-objects \
         credential credential-cache credential-store daemon describe diagnose diff diff-files \
         diff-index diff-pairs diff-tree difftool fast-export fast-import fetch fetch-pack \
         filter-branch fmt-merge-msg for-each-ref for-each-repo format-patch fsck gc \
         get-tar-commit-id grep hash-object help hook http-backend http-fetch http-push index-pack \
         init interpret-trailers last-modified lfs log ls-files ls-remote ls-tree mailinfo \
         mailsplit maintenance merge merge-base merge-file merge-index merge-tree mergetool mktag \
         mktree multi-pack-index mv name-rev notes pack-objects pack-redundant pack-refs patch-id \
         prune prune-packed pull push range-diff read-tree rebase receive-pack reflog refs remote \
         remote-ext remote-http remote-https repack replace replay repo request-pull rerere reset \
         restore rev-list rev-parse revert rm send-email send-pack shell shortlog show show-branch \
         show-index show-ref sparse-checkout stash status stripspace submodule submodule--helper \
         subtree svn switch symbolic-ref tag unpack-file unpack-objects update-index update-ref \
         update-server-info upload-archive upload-archive--writer upload-pack var verify-commit \
         verify-pack verify-tag version whatchanged worktree write-tree",
    ],
    [
        "docker podman nerdctl",
        "-H --host --config --context -l --log-level --tlscacert --tlscert --tlskey -c --connection \
         --url --identity --root --runroot --runtime --storage-driver --storage-opt --tmpdir \
         --cgroup-manager --events-backend --network-config-dir --network-backend --volumepath \
         --db-backend --conmon --hooks-dir -n --namespace -a --address",
        "attach build builder buildx commit compose config container context cp create diff events \
         exec export generate healthcheck history image images import info inspect kill kube load \
         login logout logs machine manifest mount network node pause play plugin pod port ps pull \
         push rename restart rm rmi run save search secret service stack start stats stop swarm \
         system tag top unpause unshare update version volume wait",
    ],
    [
        "kubectl oc",
        "-n --namespace --context --cluster --user --kubeconfig -s --server --token --as --as-group \
         --as-uid --username --password --certificate-authority --client-certificate --client-key \
         --request-timeout --cache-dir --tls-server-name -v --v -o --output -l --selector -f",
        "annotate api-resources api-versions apply attach auth autoscale certificate cluster-info \
         completion config cordon cp create debug delete describe diff drain edit events exec \
         explain expose get kustomize label logs patch plugin port-forward proxy replace rollout \
         run scale set taint top uncordon version wait",
    ],
    [
        "systemctl",
        "-H --host -M --machine -t --type -p --property -P --state -n --lines -o --output -s \
         --signal --root --job-mode --kill-whom",
        "cat daemon-reexec daemon-reload disable edit enable freeze get-default halt is-active \
         is-enabled is-failed is-system-running isolate kill link list-dependencies list-jobs \
         list-sockets list-timers list-unit-files list-units mask poweroff preset reboot reenable \
         reload reload-or-restart reset-failed restart set-default set-environment set-property \
         show show-environment start status stop thaw try-reload-or-restart try-restart unmask",
    ],
    [
        "runc crun runsc",
        "--root --log --log-format --log-level --criu --cgroup-manager --rootless",
        "checkpoint create delete events exec features init kill list pause ps restore resume run \
         spec start state update",
    ],
    [
        "ctr crictl",
        "-a --address -n --namespace -t --timeout -c --config -r --runtime-endpoint -i \
         --image-endpoint",
        "attach containers content create events exec images info inspect inspecti inspectp logs \
         namespaces plugins pods ps pull rm rmi rmp run runp snapshots start stats stop stopp tasks \
         version",
    ],
    [
        "apt-get apt apt-cache",
        "-o --option -c --config-file -t --target-release -a --host-architecture",
        "autoclean autoremove build-dep changelog check clean depends dist-upgrade download \
         full-upgrade indextargets install list madison policy purge rdepends reinstall remove \
         satisfy search show source update upgrade",
    ],
    [
        "dnf yum microdnf apk zypper",
        "-c --config --installroot --releasever --setopt --enablerepo --disablerepo --repo -X \
         --repository -p --root -d --debuglevel -e --errorlevel -R --randomwait -x --exclude \
         --color --repoid --forcearch --enableplugin --disableplugin --disableexcludes --arch",
        "add autoremove cache check-update clean del distro-sync downgrade erase history info \
         install list makecache provides refresh reinstall remove repolist repoquery search update \
         upgrade",
    ],
    [
        "cargo",
        "-C -Z --color --config --explain",
        "add audit bench build b check c clean clippy deny doc d fetch fix fmt generate-lockfile \
         info init install locate-project login metadata new nextest package pkgid publish remove \
         run r rustc rustdoc search test t tree uninstall update vendor version xtask yank",
    ],
    [
        "go",
        "-C",
        "bug build clean doc env fix fmt generate get install list mod run telemetry test tool \
         version vet work",
    ],
    [
        "npm yarn pnpm",
        "-C --prefix --cwd --dir -w --workspace --filter --registry --cache --userconfig --loglevel",
        "add audit build cache ci config dedupe dlx exec i info init install link list login ls \
         outdated pack ping prefix prune publish rebuild remove restart root run run-script start \
         stop test uninstall update upgrade version view why",
    ],
    [
        "pip",
        "--python --log --proxy --retries --timeout --cache-dir --cert --client-cert --trusted-host \
         --exists-action --use-feature",
        "cache check config debug download freeze hash index inspect install list lock search show \
         uninstall wheel",
    ],
    [
        "uv poetry",
        "--directory --project --cache-dir --config-file --color -C",
        "add build cache check env export init install lock pip publish python remove run show sync \
         tool tree update venv version",
    ],
    [
        "bundle bundler gem",
        "--retry -r",
        "add binstubs build cache check clean cleanup config console env exec info init install \
         list lock outdated package platform pristine push remove show uninstall update version",
    ],
    [
        "ip",
        "-n -netns -f -family -b -batch -l -loops -rc -rcvbuf",
        "a addr address addrlabel l link maddr maddress monitor mroute n neigh neighbor neighbour \
         netns nexthop r ro route rule stats tcp_metrics tunnel tuntap vrf xfrm",
    ],
    [
        "helm",
        "-n --namespace --kube-context --kubeconfig --kube-token --kube-apiserver",
        "create dependency env get history install lint list package plugin pull push registry repo \
         rollback search show status template test uninstall upgrade version",
    ],
    [
        "terraform tofu",
        "",
        "apply console destroy fmt get import init output plan providers refresh show state test \
         validate version workspace",
    ],
];
