//! Applies the naming rules to a command, given what its ancestors pass down.

use super::{
    cgroup::{Cgroup, Kind},
    command::{self, Line},
    facts::{Digest, Exe, Facts, Program, Supervises, groups},
    subject::{Subject, applies_to, cgroup_matches, group},
    tools::Tools,
    words::basename,
};
use crate::{
    config::{Config, Selectors},
    model::{CommandLine, Identity, Labels, Name, Service, command_line::joined},
    text,
};
use std::{
    cell::OnceCell,
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock, Once},
};

/// A name that a process gives to itself and all its descendants.
#[derive(Clone, Debug)]
struct InheritedName {
    name: Name,
    /// This is the process that gave it, so its next exec changes the name.
    is_own: bool,
}

impl InheritedName {
    fn own(cmd: &Name) -> Self {
        Self { name: cmd.clone(), is_own: true }
    }

    fn pass(&self, facts: &Facts, cmd: &Name) -> Self {
        if self.is_own && facts.line.replaces {
            Self::own(cmd)
        } else {
            Self { name: self.name.clone(), is_own: false }
        }
    }
}

/// A command's own names, and all that its descendants inherit.
#[derive(Clone, Debug)]
pub struct Lineage {
    pub cmd: Name,
    subcmd: Name,
    passes_nothing: bool,
    /// A hash of [`Cgroup::boundary`].
    boundary: u64,
    /// The `[[service]]` of the nearest process that matched one.
    rule: Option<Name>,
    supervised: Option<InheritedName>,
    supervises: Option<Supervises>,
    /// The `.service` unit that it or an ancestor was started in.
    unit: Option<Name>,
    oldest: InheritedName,
    labels: BTreeMap<Name, Name>,
    fields: BTreeMap<Name, Name>,
    request_id: Option<Name>,
    /// As in an [`Identity`].
    open_titles: u64,
}

impl Lineage {
    /// Whether the two are logged on one line, if they have one service.
    pub fn shares_request_with(&self, identity: &Identity) -> bool {
        self.request_id == identity.request_id
            && self.fields == identity.fields
            && self.labels == identity.labels.extra
    }

    /// For a process that has been moved since `started`, its lineage at exec.
    pub fn started_as(mut self, started: &Self) -> Self {
        if self.boundary == started.boundary {
            self.unit = self.unit.or_else(|| started.unit.clone());
            self.rule = self.rule.or_else(|| started.rule.clone());
        }
        self
    }
}

/// Keyed, so that no container can be named to collide with another.
fn boundary(cgroup: &Cgroup) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(cgroup.boundary())
}

/// The built-in rules, with those of a config.
pub struct Rules {
    pub config: Arc<Config>,
    pub reads_titles: bool,
    tools: Tools,
    warning_of_titles: Once,
}

impl Rules {
    pub fn new(config: Arc<Config>) -> Self {
        let (tools, reads_titles) = (Tools::new(&config.tools), config.reads_titles());
        Self { config, reads_titles, tools, warning_of_titles: Once::new() }
    }

    fn program(&self, facts: &Facts) -> Program {
        if let Some(digest) = &facts.digest {
            return digest.program.clone();
        }
        let (args, comm) =
            (String::from_utf8_lossy(&facts.line.args), text::until_nul(&facts.line.comm));
        let argv: Vec<&str> = args.split_terminator('\0').collect();
        let (cmd, subcmd) = if facts.line.kernel_thread {
            let name = argv.first().copied().unwrap_or(&comm);
            (text::name(name.split('/').next().unwrap_or(name)), Name::default())
        } else {
            let program = &String::from_utf8_lossy(&facts.line.program);
            let may_be_title = facts.line.may_be_title;
            command::name(Line { argv: &argv, comm: &comm, program, may_be_title }, &self.tools)
        };
        Program { supervises: supervises(&cmd, &argv), cmd, subcmd }
    }

    /// `facts` without its command line. These rules name it as before, and so do later ones,
    /// except that no new regex or `exe` matches it.
    pub fn digest(&self, facts: Facts) -> Facts {
        let cmdline = OnceCell::new();
        let matches = self.config.cmdline_regexes().filter_map(|regex| {
            let groups = groups(regex, cmdline.get_or_init(|| joined(&facts.line.args)))?;
            Some((regex.as_str().into(), groups))
        });
        let exe = if self.config.needs_exe() { Exe::of(&facts.line) } else { Exe::default() };
        let digest = Digest { program: self.program(&facts), exe, matches: matches.collect() };
        let line = CommandLine { args: Arc::default(), ..facts.line };
        Facts { line, digest: Some(digest.into()) }
    }

    /// The lineage of a command that runs in `cgroup`, after or under `previous`.
    pub fn derive(
        &self,
        previous: Option<&Lineage>,
        facts: &Facts,
        cgroup: &Cgroup,
        uid: u32,
    ) -> Lineage {
        let (Program { cmd, subcmd, supervises }, boundary) =
            (self.program(facts), boundary(cgroup));
        let previous =
            previous.filter(|previous| !previous.passes_nothing && previous.boundary == boundary);
        let subject = Subject::new(facts, (&cmd, &subcmd), uid, cgroup);

        let own_rule = self.config.service_rules().find(|rule| subject.matches(rule.selectors()));
        let own_rule = own_rule.map(|rule| subject.service_name(rule, &self.config));
        let mut labels = previous.map(|previous| previous.labels.clone()).unwrap_or_default();
        let mut fields = previous.map(|previous| previous.fields.clone()).unwrap_or_default();
        let (mut given, mut open_titles) = (Vec::new(), 0);
        for (at, source) in self.config.sources().enumerate() {
            if given.contains(&source.name) || !applies_to(source, &cmd, &subcmd) {
                continue;
            }
            open_titles |= u64::from(source.title.is_some()) << at;
            if let Some(value) = subject.value(source) {
                given.push(source.name);
                if source.is_label { &mut labels } else { &mut fields }
                    .insert(source.name.clone(), value);
            }
        }
        let id_env = self.config.requests.as_ref().map(|requests| &requests.id_env.0);

        Lineage {
            passes_nothing: facts.line.is_init || facts.line.kernel_thread,
            boundary,
            rule: own_rule.or_else(|| previous?.rule.clone()),
            supervised: previous.and_then(|previous| match &previous.supervises {
                Some(Supervises::Named(name)) => {
                    Some(InheritedName { name: name.clone(), is_own: false })
                }
                Some(Supervises::Children) if !facts.line.replaces => {
                    Some(InheritedName::own(&cmd))
                }
                _ => Some(previous.supervised.as_ref()?.pass(facts, &cmd)),
            }),
            supervises,
            unit: match cgroup.kind {
                Kind::Unit => cgroup.name.ends_with(".service").then(|| cgroup.name.clone()),
                Kind::Plain => previous.and_then(|previous| previous.unit.clone()),
                Kind::Root | Kind::Container => None,
            },
            oldest: previous
                .map_or_else(|| InheritedName::own(&cmd), |p| p.oldest.pass(facts, &cmd)),
            labels,
            fields,
            request_id: (id_env.and_then(|name| subject.variable(name)))
                .map(|id| text::name(&id))
                .or_else(|| previous?.request_id.clone()),
            open_titles,
            cmd,
            subcmd,
        }
    }

    /// The identity of a process, and the rule that gave it its service.
    pub fn identify(
        &self,
        lineage: &Lineage,
        facts: &Facts,
        cgroup: &Cgroup,
        uid: u32,
    ) -> (Identity, &'static str) {
        let mut service = cgroup.service();
        let supervised = lineage.supervised.as_ref().map(|inherited| &inherited.name);
        let (name, reason) = match (&lineage.rule, cgroup.kind, supervised) {
            _ if facts.line.kernel_thread => ("kernel".into(), "it is a kernel thread"),
            (Some(rule), ..) => (rule.clone(), "rule 1: a [[service]] matches it or an ancestor"),
            (_, Kind::Container, Some(name)) if cgroup.pod.is_none() => (
                text::name(&format!("{}/{name}", service.service_name)),
                "rule 3: its supervisor, inside its container",
            ),
            (_, Kind::Container, _) => (service.service_name, "rule 2: its container"),
            (.., Some(name)) => (name.clone(), "rule 3: its supervisor"),
            (_, Kind::Unit, _) => (service.service_name, "rule 4: its systemd unit"),
            (_, Kind::Plain, _) => match &lineage.unit {
                Some(unit) => (unit.clone(), "rule 5: the unit that it was started in"),
                None => (service.service_name, "rule 5: the path of its cgroup"),
            },
            (_, Kind::Root, _) => (lineage.oldest.name.clone(), "rule 6: its oldest ancestor"),
        };
        service.service_name = name;
        let is_selected = |name: &Option<String>, selectors| {
            name.as_ref().is_none_or(|name| **name == *service.service_name)
                && selects(selectors, lineage, facts, cgroup, uid)
        };
        let Config { histogram, details, .. } = &*self.config;
        let timed = histogram
            .duration
            .as_ref()
            .is_some_and(|it| is_selected(&it.service_name, it.selectors()));
        let detailed =
            details.as_ref().is_some_and(|it| is_selected(&it.service_name, it.selectors()));
        let owner = self.owner(lineage, cgroup).map(|(owner, _)| owner.service_name);
        let runs_in = owner.filter(|owner| *owner != service.service_name);
        let (cmd, subcmd) = (lineage.cmd.clone(), lineage.subcmd.clone());
        let identity = Identity {
            labels: Arc::new(Labels { service, cmd, subcmd, extra: lineage.labels.clone() }),
            fields: lineage.fields.clone(),
            request_id: lineage.request_id.clone(),
            timed,
            detailed,
            runs_in,
            open_titles: lineage.open_titles,
        };
        (identity, reason)
    }

    /// Whether `[histogram.prepare]` selects the first command of a container.
    pub fn times_start_up(
        &self,
        lineage: &Lineage,
        facts: &Facts,
        cgroup: &Cgroup,
        uid: u32,
    ) -> bool {
        self.config.histogram.prepare.as_ref().is_some_and(|histogram| {
            let service = self.identify(lineage, facts, cgroup, uid).0.labels.service.clone();
            histogram.service_name.as_ref().is_none_or(|name| **name == *service.service_name)
                && selects(histogram.selectors(), lineage, facts, cgroup, uid)
        })
    }

    /// The service that owns the whole of `cgroup`, and the length of the path that it owns.
    /// `lineage` is that of any process there.
    pub fn owner(&self, lineage: &Lineage, cgroup: &Cgroup) -> Option<(Service, usize)> {
        let mut service = cgroup.service();
        let mut end = cgroup.owner_end;
        if let Some((name, selectors)) = self.rule_for(cgroup) {
            service.service_name = name.clone();
            // The rule owns the topmost cgroup that it matches, and no more than one unit.
            let ends = cgroup.path.match_indices('/').map(|(at, _)| at).chain([cgroup.path.len()]);
            let pattern = selectors.cgroup;
            let matches = |at: &usize| pattern.is_none_or(|p| p.0.is_match(&cgroup.path[..*at]));
            end = ends.filter(|at| *at >= end).find(matches)?;
        } else if let (Kind::Plain, Some(unit)) = (cgroup.kind, &lineage.unit) {
            service.service_name = unit.clone();
        }
        (end > 0).then_some((service, end))
    }

    /// The name of a plain cgroup that no rule selects, and so has no owner until a unit fills it.
    pub fn unowned_name(&self, cgroup: &Cgroup) -> Option<Service> {
        (cgroup.kind == Kind::Plain && self.rule_for(cgroup).is_none()).then(|| cgroup.service())
    }

    /// The first rule that selects every process in `cgroup`, if it gives them all one name.
    fn rule_for(&self, cgroup: &Cgroup) -> Option<(&Name, Selectors<'_>)> {
        let rule = self.config.service_rules().find(|rule| {
            !rule.selectors().concern_the_process() && cgroup_matches(cgroup, rule.selectors())
        })?;
        Some((rule.name.fixed()?, rule.selectors()))
    }
}

/// Titles.
impl Rules {
    pub fn reads_title_of(&self, facts: &Facts) -> bool {
        self.reads_titles && {
            let Program { cmd, subcmd, .. } = self.program(facts);
            self.config.sources().any(|it| it.title.is_some() && applies_to(it, &cmd, &subcmd))
        }
    }

    /// `shared` with the values that one process's `title` gives.
    pub fn with_title(&self, shared: &Identity, title: &str) -> Identity {
        let (mut identity, mut given) = (shared.clone(), Vec::new());
        for (at, source) in self.config.sources().enumerate() {
            if shared.open_titles >> at & 1 == 1
                && !given.contains(&source.name)
                && let Some(value) = source.title.and_then(|regex| group(regex, title))
            {
                given.push(source.name);
                let Identity { labels, fields, .. } = &mut identity;
                if source.is_label { &mut Arc::make_mut(labels).extra } else { fields }
                    .insert(source.name.clone(), value);
            }
        }
        identity
    }

    /// The label or field, if any, whose `cmdline` matches a title where a command line should be.
    pub fn matched_title(&self, line: &CommandLine) -> Option<&Name> {
        let mut sources = self.config.sources().filter_map(|it| Some((it.name, it.cmdline?)));
        sources.find(|(_, it)| is_title(line) && it.is_match(&joined(&line.args))).map(|it| it.0)
    }

    pub fn warn_of_matched_title(&self, line: &CommandLine) {
        if let Some(name) = self.matched_title(line) {
            self.warning_of_titles.call_once(|| {
                tracing::warn!(
                    "the cmdline of {name:?} matches the title of a process that is older than the \
                     observer, and will not match that of a new one: use title and cmd"
                );
            });
        }
    }
}

/// Whether the process has, as far as can be told, written a title over its arguments.
pub fn is_title(line: &CommandLine) -> bool {
    let (args, comm) = (String::from_utf8_lossy(&line.args), text::until_nul(&line.comm));
    let argv: Vec<&str> = args.split_terminator('\0').collect();
    let (program, may_be_title) = (&String::from_utf8_lossy(&line.program), line.may_be_title);
    !line.kernel_thread && Line { argv: &argv, comm: &comm, program, may_be_title }.is_title()
}

fn selects(
    selectors: Selectors,
    lineage: &Lineage,
    facts: &Facts,
    cgroup: &Cgroup,
    uid: u32,
) -> bool {
    Subject::new(facts, (&lineage.cmd, &lineage.subcmd), uid, cgroup).matches(selectors)
}

fn supervises(cmd: &str, argv: &[&str]) -> Option<Supervises> {
    match cmd {
        "runsv" | "s6-supervise" => {
            // s6 supervises a service's logger as `NAME/log`.
            let folder = argv.last().filter(|_| argv.len() > 1)?.trim_end_matches('/');
            let name = basename(folder.strip_suffix("/log").unwrap_or(folder));
            (!name.is_empty()).then(|| Supervises::Named(text::name(name)))
        }
        "supervisord" => Some(Supervises::Children),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
