//! Gives each origin its identity, from the contexts and cgroups that events have told of.

use super::{
    cgroup::Cgroup,
    cgroups::{Cgroups, Found},
    contexts::{Context, Contexts, LastIdentity, Validity},
    rules::{Lineage, Rules},
    titles::Titles,
};
use crate::{
    config::Config,
    model::{
        CgroupOwner, CommandLine, ContainerStart, Identity, Labels, Lookup, Name, Process,
        ProcessRow, Question, SANDBOX, SECOND_NS, Sighting,
    },
};
use observer_common::{Command, Origin, Reading};
use std::{collections::VecDeque, sync::Arc};

const COLLECT_PERIOD_NS: u64 = 30 * SECOND_NS;
/// While the probes have no room for cgroups' paths.
const CROWDED_PERIOD_NS: u64 = 5 * SECOND_NS;
/// Collect early after this many new contexts, bytes of their text, cgroups or titles.
const MAX_NEW_CONTEXTS: usize = 2048;
const MAX_NEW_TEXT_BYTES: usize = 2 << 20;
const MAX_NEW_CGROUPS: usize = 1024;
const MAX_NEW_TITLES: usize = 2048;
/// After this many new contexts, collect at once, whatever the sweep for it costs.
const URGENT_NEW_CONTEXTS: usize = 8192;
/// What container runtimes run in a container before its own program.
const SET_UP_COMMANDS: [&str; 8] =
    ["runc", "crun", "runsc", "youki", "conmon", "exe", "runc:[0:PARENT]", "runc:[2:INIT]"];

/// A fact that the name depends on is still on its way.
pub struct Pending;

/// What to do about a fact that is still on its way.
#[derive(Clone, Copy, PartialEq)]
enum IfPending {
    Wait,
    Guess,
}

/// What a context passes down: `None` if nothing is known of it.
struct PassedDown {
    lineage: Option<Arc<Lineage>>,
    is_final: bool,
}

pub struct Namer {
    pub questions: VecDeque<Question>,
    pub titles: Titles,
    rules: Rules,
    contexts: Contexts,
    cgroups: Cgroups,
    /// Rises when a rule, or a fact that a final name was made from, changes.
    generation: u64,
    /// Rises whenever a wait may have ended.
    revision: u64,
    /// The time of the latest call that was given one.
    now_ns: u64,
    collected_ns: u64,
}

/// Taking in events.
impl Namer {
    pub fn new(config: Arc<Config>, max_text_bytes: usize, now_ns: u64) -> Self {
        Self {
            questions: VecDeque::new(),
            titles: Titles::default(),
            rules: Rules::new(config),
            contexts: Contexts::new(max_text_bytes),
            cgroups: Cgroups::new(),
            generation: 0,
            revision: 1,
            now_ns,
            collected_ns: now_ns,
        }
    }

    pub fn configure(&mut self, config: Arc<Config>) {
        self.rules = Rules::new(config);
        self.revise(true);
        if !self.reads_titles() {
            self.titles = Titles::default();
        }
        let titled = self.contexts.iter().filter(|(_, it)| self.rules.reads_title_of(&it.facts));
        self.questions.extend(titled.map(|(id, _)| Question::WatchTitles(id)));
    }

    pub fn reads_titles(&self) -> bool {
        self.rules.reads_titles
    }

    /// Call it once the command line of `context` is known.
    fn watch_titles(&mut self, context: u64) {
        if self.contexts.get(context).is_some_and(|it| self.rules.reads_title_of(&it.facts)) {
            self.questions.push_back(Question::WatchTitles(context));
        }
    }

    fn revise(&mut self, outdates_names: bool) {
        self.revision += 1;
        self.generation += u64::from(outdates_names);
    }

    /// Names made under another value may have changed.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Call it for each origin that is going to be named.
    pub fn meet(&mut self, origin: &Origin) {
        self.cgroups.meet(&origin.cgroups, &mut self.questions);
        // If its command line was lost, a descendant that is named first still finds its `comm`.
        self.contexts.of(origin);
    }

    pub fn exec(&mut self, command: &Command, line: CommandLine) {
        self.cgroups.meet(&command.origin.cgroups, &mut self.questions);
        let outdates_names = self.contexts.define(command, line, &self.rules);
        self.watch_titles(command.origin.context);
        self.revise(outdates_names);
    }

    /// Asks for the command line of a process whose exec no probe saw.
    pub fn adopt(&mut self, reading: &Reading, now_ns: u64) {
        self.questions.extend(self.contexts.ask_about(reading, now_ns));
    }

    pub fn cgroup_created(&mut self, id: u64, path: &str, now_ns: u64) -> Arc<Cgroup> {
        self.cgroups.add_new(id, path, now_ns, &mut self.questions)
    }

    pub fn take_cgroup_path(&mut self, id: u64, path: Option<&str>) {
        self.cgroups.answer(id, path);
        self.revise(false);
    }

    pub fn take_command_line(&mut self, context: u64, line: Option<CommandLine>) {
        line.iter().for_each(|line| self.rules.warn_of_matched_title(line));
        let outdates_names = self.contexts.answer(context, line, &self.rules);
        self.watch_titles(context);
        self.revise(outdates_names);
    }

    pub fn take_container_name(&mut self, key: &str, lookup: Lookup, now_ns: u64) {
        let outdates_names = self.cgroups.searches.answer(key, lookup, now_ns);
        self.revise(outdates_names);
    }

    pub fn take_refusal(&mut self, question: &Question, now_ns: u64) {
        match question {
            Question::CommandLine { context, .. } => self.contexts.withdraw(*context),
            Question::Title { key, .. } => self.titles.take_refusal(*key),
            Question::ContainerName { key, .. } => self.cgroups.searches.retry_soon(key, now_ns),
            _ => {}
        }
    }

    /// Asks what is due, and ends the waits that have lasted long enough.
    pub fn advance(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        self.cgroups.searches.advance(now_ns, &mut self.questions);
        self.contexts.advance(now_ns);
        self.titles.advance(now_ns, &mut self.questions);
        self.revise(false);
    }

    pub fn awaits_procfs(&self) -> bool {
        self.contexts.is_waiting() || self.titles.is_waiting()
    }

    pub fn is_waiting(&self) -> bool {
        self.awaits_procfs() || self.cgroups.searches.is_waiting()
    }
}

/// Giving names.
impl Namer {
    pub fn identity(&mut self, origin: &Origin) -> Result<Arc<Identity>, Pending> {
        self.resolve(origin, IfPending::Wait)
    }

    /// The same, with the values from the title of `process`.
    pub fn identity_of(
        &mut self,
        origin: &Origin,
        process: Option<Sighting>,
    ) -> Result<Arc<Identity>, Pending> {
        let shared = self.identity(origin)?;
        let Some(process) = process.filter(|_| shared.open_titles != 0) else { return Ok(shared) };
        let title = self.titles.of(process, origin.context, self.now_ns, &mut self.questions)?;
        Ok(title.map_or_else(|| shared.clone(), |title| title.applied_to(&shared, &self.rules)))
    }

    /// Goes by what is known now.
    pub fn best_identity(&mut self, origin: &Origin) -> Arc<Identity> {
        self.resolve(origin, IfPending::Guess).unwrap_or_default()
    }

    fn validity(&self, is_final: bool) -> Validity {
        if is_final {
            Validity::Final(self.generation)
        } else {
            Validity::Provisional(self.revision)
        }
    }

    fn accepts(&self, validity: Validity, if_pending: IfPending) -> bool {
        validity == self.validity(true)
            || if_pending == IfPending::Guess && validity == self.validity(false)
    }

    fn cgroup_of(&mut self, origin: &Origin, if_pending: IfPending) -> Result<Found, Pending> {
        let found = self.cgroups.find(origin, self.now_ns);
        if found.is_final || if_pending == IfPending::Guess { Ok(found) } else { Err(Pending) }
    }

    fn resolve(
        &mut self,
        origin: &Origin,
        if_pending: IfPending,
    ) -> Result<Arc<Identity>, Pending> {
        if *origin == Origin::default() {
            // The probes' sum of the processes that found no room anywhere else.
            return Ok(Arc::new(Identity {
                labels: Labels::other().into(),
                ..Identity::default()
            }));
        }
        let Origin { cgroups, uid, .. } = *origin;
        let last = self.contexts.of(origin).identity.as_ref();
        let last = last.filter(|last| (last.cgroups, last.uid) == (cgroups, uid));
        if let Some((validity, identity)) = last.map(|last| (last.validity, last.identity.clone()))
            && self.accepts(validity, if_pending)
        {
            return Ok(identity);
        }
        let found = self.cgroup_of(origin, if_pending)?;
        let (lineage, is_final) = self.lineage_in(origin, &found.cgroup, if_pending)?;
        let validity = self.validity(is_final && found.is_final);
        let context = self.contexts.touch(origin.context);
        let identity =
            Arc::new(self.rules.identify(&lineage, &context.facts, &found.cgroup, uid).0);
        context.identity =
            Some(LastIdentity { validity, cgroups, uid, identity: identity.clone() });
        Ok(identity)
    }

    /// The lineage of a process, which may have changed its cgroup or user since its exec. With
    /// whether that is final.
    fn lineage_in(
        &mut self,
        origin: &Origin,
        cgroup: &Cgroup,
        if_pending: IfPending,
    ) -> Result<(Arc<Lineage>, bool), Pending> {
        let at_exec = self.contexts.of(origin).origin;
        let started = self.passed_down_by(origin.context, if_pending)?;
        if let Some(lineage) = &started.lineage
            && (at_exec.cgroups, at_exec.uid) == (origin.cgroups, origin.uid)
        {
            return Ok((lineage.clone(), started.is_final));
        }
        let previous = self.passed_down_to(origin.context, if_pending)?;
        let facts = &self.contexts.touch(origin.context).facts;
        let mut moved = self.rules.derive(previous.lineage.as_deref(), facts, cgroup, origin.uid);
        if let Some(started) = &started.lineage {
            moved = moved.started_as(started);
        }
        Ok((moved.into(), started.is_final && previous.is_final))
    }

    fn passed_down_to(&mut self, id: u64, if_pending: IfPending) -> Result<PassedDown, Pending> {
        let context = self.contexts.touch(id);
        match (context.inherited.clone(), context.previous) {
            (None, previous) => self.passed_down_by(previous, if_pending),
            (lineage, _) => Ok(PassedDown { lineage, is_final: true }),
        }
    }

    /// Works out the lineage of the context `id`, and of each ancestor that lacks a valid one. A
    /// chain of execs can be of any length, so this does not recurse.
    fn passed_down_by(&mut self, id: u64, if_pending: IfPending) -> Result<PassedDown, Pending> {
        let mut outdated = Vec::new();
        let mut passed = self.climb(id, if_pending, &mut outdated).inspect_err(|Pending| {
            // Or each of a long chain's processes would climb all of it.
            outdated.iter().for_each(|(id, _)| self.contexts.touch(*id).pending_in = self.revision);
        })?;
        for (id, found) in outdated.into_iter().rev() {
            let is_final = passed.is_final && found.is_final;
            let is_final = is_final && !self.contexts.touch(id).awaits_cmdline();
            let (validity, context) = (self.validity(is_final), self.contexts.touch(id));
            let (previous, uid) = (passed.lineage.as_deref(), context.origin.uid);
            let lineage = Arc::new(self.rules.derive(previous, &context.facts, &found.cgroup, uid));
            context.lineage = Some((validity, lineage.clone()));
            passed = PassedDown { lineage: Some(lineage), is_final };
        }
        Ok(passed)
    }

    /// Goes up from the context `id` to the first whose lineage can be used, and returns that.
    /// Those on the way are added to `outdated`, with their cgroups.
    fn climb(
        &mut self,
        mut id: u64,
        if_pending: IfPending,
        outdated: &mut Vec<(u64, Found)>,
    ) -> Result<PassedDown, Pending> {
        // The second test ends a circle, which only a clash of hashes could make.
        while id != 0 && outdated.len() <= self.contexts.len() {
            let context = self.contexts.touch(id);
            let is_pending = context.awaits_cmdline() || context.pending_in == self.revision;
            if is_pending && if_pending == IfPending::Wait {
                return Err(Pending);
            }
            context.is_used = true;
            if context.is_blank() {
                break;
            }
            let (origin, previous) = (context.origin, context.previous);
            let (cached, inherited) = (context.lineage.clone(), context.inherited.clone());
            // An old lineage is better than a new one that lacks a forgotten ancestor.
            let is_orphan = previous != 0 && self.contexts.get(previous).is_none();
            if let Some((validity, lineage)) = cached
                && (is_orphan || self.accepts(validity, if_pending))
            {
                let is_final = is_orphan || validity == self.validity(true);
                return Ok(PassedDown { lineage: Some(lineage), is_final });
            }
            outdated.push((id, self.cgroup_of(&origin, if_pending)?));
            if inherited.is_some() {
                return Ok(PassedDown { lineage: inherited, is_final: true });
            }
            id = previous;
        }
        Ok(PassedDown { lineage: None, is_final: true })
    }
}

/// Other things that names tell.
impl Namer {
    /// The service that owns the cgroup of `origin`, if any.
    pub fn cgroup_owner(&mut self, origin: &Origin) -> Result<Option<CgroupOwner>, Pending> {
        let Found { cgroup, new_since_ns, .. } = self.cgroup_of(origin, IfPending::Wait)?;
        let (lineage, _) = self.lineage_in(origin, &cgroup, IfPending::Wait)?;
        Ok(self.rules.owner(&lineage, &cgroup).map(|(service, owned_len)| {
            let (path, by_path) = (cgroup.path.clone(), self.rules.unowned_name(&cgroup));
            CgroupOwner { service, path, owned_len, new_since_ns, by_path }
        }))
    }

    /// `None` unless `origin` is a container's own program.
    pub fn container_start(&mut self, origin: &Origin) -> Result<Option<ContainerStart>, Pending> {
        let cgroup = self.cgroups.find(origin, self.now_ns).cgroup;
        let Some((group, _)) = cgroup.pod_or_container().filter(|_| cgroup.container.is_some())
        else {
            return Ok(None);
        };
        let labels = self.identity(origin)?.labels.clone();
        let name = &*labels.service.k8s_container;
        let is_sandbox = name == SANDBOX || name.is_empty() && &*labels.cmd == "pause";
        if is_sandbox || SET_UP_COMMANDS.contains(&&*labels.cmd) {
            return Ok(None);
        }
        let (lineage, _) = self.lineage_in(origin, &cgroup, IfPending::Wait)?;
        let facts = &self.contexts.of(origin).facts;
        let is_selected = self.rules.times_start_up(&lineage, facts, &cgroup, origin.uid);
        let id = cgroup.pod.as_ref().and_then(|pod| pod.container_id.as_deref());
        Ok(Some(ContainerStart {
            group: group.to_owned(),
            container: id.filter(|_| name.is_empty()).unwrap_or(name).to_owned(),
            service: is_selected.then(|| labels.service.clone()),
        }))
    }

    /// Whether the parent of a process is outside its line of the request log. If not, its lifetime
    /// is already part of the parent's.
    pub fn is_topmost(&mut self, origin: &Origin, identity: &Identity) -> bool {
        let parent = self.contexts.get(origin.parent_context);
        let shares_request =
            |(_, lineage): &(_, Arc<Lineage>)| lineage.shares_request_with(identity);
        let Some(parent) = parent.filter(|it| it.lineage.as_ref().is_some_and(shares_request))
        else {
            return true;
        };
        // The parent's service is that of where it was last seen.
        let mut origin = parent.origin;
        if let Some(last) = &parent.identity {
            (origin.cgroups, origin.uid) = (last.cgroups, last.uid);
        }
        let service = &identity.labels.service.service_name;
        self.identity(&origin).is_ok_and(|parent| parent.labels.service.service_name != *service)
    }

    pub fn describe(
        &self,
        origin: &Origin,
        process: Process,
        identity: Arc<Identity>,
    ) -> ProcessRow {
        let parent = self.contexts.get(origin.parent_context).and_then(|it| it.lineage.as_ref());
        let parent_cmd = parent.map(|(_, lineage)| lineage.cmd.clone()).unwrap_or_default();
        let args = self.contexts.get(origin.context).map(|context| context.facts.line.args.clone());
        let (uid, user) = (Some(origin.uid), Name::default());
        ProcessRow { process, identity, uid, user, parent_cmd, args: args.unwrap_or_default() }
    }
}

/// Collecting garbage.
impl Namer {
    pub fn is_overgrown(&self) -> bool {
        self.contexts.growth > MAX_NEW_CONTEXTS
            || self.contexts.text_growth > MAX_NEW_TEXT_BYTES
            || self.cgroups.growth > MAX_NEW_CGROUPS
            || self.titles.growth > MAX_NEW_TITLES
    }

    pub fn needs_collection_now(&self) -> bool {
        self.contexts.growth > URGENT_NEW_CONTEXTS
    }

    pub fn is_collection_due(&self, now_ns: u64) -> bool {
        let period_ns =
            if self.cgroups.lacked_path { CROWDED_PERIOD_NS } else { COLLECT_PERIOD_NS };
        self.is_overgrown() || now_ns >= self.collected_ns + period_ns
    }

    /// Forgets what has been idle for two rounds. Call it after a sweep, when `in_use` covers every
    /// live process. `stored` are the cgroups whose paths the probes hold.
    pub fn collect_garbage<'a>(
        &mut self,
        in_use: impl Iterator<Item = &'a Origin>,
        stored: &[u64],
        now_ns: u64,
    ) {
        // There may now be room for the paths that some names were made without.
        self.revise(self.cgroups.lacked_path);
        let in_use = in_use.map(|origin| {
            self.cgroups.keep(origin.cgroups);
            origin.context
        });
        let in_use: Vec<u64> = in_use.collect();
        let keep_cgroups = |context: &Context| self.cgroups.keep(context.origin.cgroups);
        // A context that loses its ancestors keeps what they passed down, which no reload can change.
        for id in self.contexts.mark(in_use.into_iter(), keep_cgroups) {
            let inherited =
                self.passed_down_to(id, IfPending::Guess).ok().and_then(|it| it.lineage);
            let context = self.contexts.touch(id);
            (context.previous, context.inherited) = (0, inherited);
        }
        self.contexts.drop_unmarked();
        self.cgroups.collect_garbage(stored, &mut self.questions);
        self.collected_ns = now_ns;
    }
}
