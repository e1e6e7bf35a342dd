//! What each context id means, and so the identity of each origin.

use super::{
    handle::{Mailbox, Message},
    lookups::Lookups,
    places::Places,
    workers::PressureRequest,
};
use crate::{
    attribute::{Facts, Lineage, Place, Rules},
    host::{Paths, clock, cmdlines::Cmdlines, pressure::Owned},
    limits::Limit,
    model::{Identity, SECOND_NS, Service},
    probe::Probes,
    workload::Lookup,
};
use foldhash::HashMap;
use observer_common::{Command, Origin, Reading};
use std::sync::{Arc, mpsc::SyncSender};

/// Credit waits this long for a command line from procfs, and then goes by `comm`.
const CMDLINE_WAIT_NS: u64 = SECOND_NS;
/// Ancestors that are kept for a reload to apply new rules to.
const MAX_ANCESTORS: usize = 64;
/// What ancestors that have exec'd or ended may take in all. The nearest ones are kept first.
const MAX_ANCESTOR_BYTES: usize = 6 << 20;
/// About what a context takes besides its text, once it has been named.
const CONTEXT_BYTES: usize = 1024;
/// Past this much text in all, a long command line is kept only as a digest.
pub const MAX_TEXT_BYTES: usize = 12 << 20;
/// A digest would save little on a command line that is no longer than this.
const SHORT_ARGS_BYTES: usize = 256;
const MAX_UNWATCHED: usize = 1024;
const COLLECT_PERIOD_NS: u64 = 30 * SECOND_NS;
/// While the probes have no room for cgroups' paths.
const CROWDED_PERIOD_NS: u64 = 5 * SECOND_NS;
/// Collect early after this many new contexts, bytes of their text, or cgroups.
const MAX_GROWTH: (usize, usize, usize) = (2048, 2 << 20, 1024);
/// After this many new contexts, collect at once, whatever the sweep for it costs.
const URGENT_GROWTH: usize = 8192;

#[derive(Clone, Copy, Default, PartialEq)]
enum Source {
    /// At most its `comm` is known.
    #[default]
    Nothing,
    /// Procfs has been asked, at this time.
    Asked(u64),
    /// Procfs did not answer in time.
    GaveUp,
    Defined,
}

#[derive(Default)]
struct Context {
    source: Source,
    previous: u64,
    /// What `previous` passed down, if that context had to be forgotten.
    inherited: Option<Arc<Lineage>>,
    /// As it was at exec.
    origin: Origin,
    facts: Facts,
    /// With the generation that it was derived in.
    lineage: Option<(u32, Arc<Lineage>)>,
    identity: Option<(u32, [u64; 3], u32, Arc<Identity>)>,
    /// Some lineage was derived from it as it stands.
    consulted: bool,
    epoch: u32,
}

/// A better name is on its way.
struct Pending;

pub struct Contexts {
    pub rules: Rules,
    pub places: Places,
    table: HashMap<u64, Box<Context>>,
    cmdlines: Cmdlines,
    asked: Vec<u64>,
    pressure: SyncSender<PressureRequest>,
    /// The owner that the pressure worker was last told of, by cgroup.
    owners: HashMap<u64, Service>,
    /// Commands in cgroups that it has not been told of.
    unwatched: Vec<Origin>,
    /// Rises when anything that cached names depend on changes.
    generation: u32,
    epoch: u32,
    growth: (usize, usize),
    text_bytes: usize,
    max_text_bytes: usize,
    collected_ns: u64,
}

impl Contexts {
    pub fn new(
        rules: Rules,
        paths: &Paths,
        mailbox: &Mailbox,
        pressure: SyncSender<PressureRequest>,
        max_text_bytes: usize,
    ) -> Self {
        let answers = mailbox.clone();
        let deliver = move |context, facts| answers.send(Message::Facts { context, facts });
        Self {
            rules,
            places: Places::new(Lookups::new(&paths.rootfs, mailbox.clone())),
            table: HashMap::default(),
            cmdlines: Cmdlines::new(paths.procfs.clone(), deliver),
            asked: Vec::new(),
            pressure,
            owners: HashMap::default(),
            unwatched: Vec::new(),
            generation: 0,
            epoch: 0,
            growth: (0, 0),
            text_bytes: 0,
            max_text_bytes,
            collected_ns: clock::now_ns(),
        }
    }

    pub fn configure(&mut self, rules: Rules) {
        self.rules = rules;
        self.generation += 1;
    }

    /// The context `id`, made blank if it is unknown.
    fn slot(&mut self, id: u64) -> &mut Context {
        let context = self.table.entry(id).or_insert_with(|| {
            self.growth.0 += 1;
            Box::default()
        });
        context.epoch = self.epoch;
        context
    }

    /// The context of `origin`, known at least by its `comm` and its parent.
    fn sketch(&mut self, origin: &Origin) -> &mut Context {
        let context = self.slot(origin.context);
        if context.source == Source::Nothing && context.facts.comm[0] == 0 {
            context.origin = *origin;
            context.facts.comm = origin.comm;
            context.facts.kernel_thread = origin.kernel_thread != 0;
            if origin.parent_context != origin.context {
                context.previous = origin.parent_context;
            }
        }
        context
    }

    pub fn define(&mut self, command: &Command, args: &[u8], env: &[u8]) {
        let context = self.slot(command.origin.context);
        if context.source == Source::Defined {
            return;
        }
        (context.previous, context.origin) = (command.previous_context, command.origin);
        let facts = Facts {
            args: args.into(),
            env: env.into(),
            comm: command.origin.comm,
            replaces: command.replaces != 0,
            may_be_title: command.at_exec == 0,
            is_init: command.pid == 1,
            ..Facts::default()
        };
        self.answer(command.origin.context, Some(facts));
        if !self.owners.contains_key(&command.origin.cgroups[0])
            && self.unwatched.iter().all(|known| known.cgroups != command.origin.cgroups)
            && Limit::PressureQueue.allows(self.unwatched.len() < MAX_UNWATCHED)
        {
            self.unwatched.push(command.origin);
        }
    }

    /// Has procfs define the context of a process whose exec no probe saw.
    pub fn adopt(&mut self, reading: &Reading, now_ns: u64) {
        let id = reading.origin.context;
        if self.sketch(&reading.origin).source == Source::Nothing
            && self.cmdlines.ask(id, reading.key)
        {
            let context = self.slot(id);
            context.source = Source::Asked(now_ns);
            context.previous = reading.origin.parent_context;
            context.facts.is_init = reading.key.pid == 1;
            self.asked.push(id);
        }
    }

    pub fn answer(&mut self, id: u64, facts: Option<Facts>) {
        let Some(context) = self.table.get_mut(&id) else { return };
        context.source = Source::Defined;
        if let Some(mut facts) = facts {
            let fits = facts.args.len() <= SHORT_ARGS_BYTES
                || self.text_bytes + facts.text_bytes() <= self.max_text_bytes;
            if !Limit::CommandText.allows(fits) {
                facts = self.rules.digest(facts);
            }
            self.growth.1 += facts.text_bytes();
            self.text_bytes += facts.text_bytes();
            context.facts = facts;
            self.generation += u32::from(context.consulted);
        }
    }

    pub fn answer_metadata(&mut self, key: &str, lookup: Lookup) {
        self.generation += u32::from(self.places.answer(key, lookup, clock::now_ns()));
    }

    pub fn maintain(&mut self, probes: &Probes, now_ns: u64) {
        // Naming a command has its cgroup's pressure watched, and that cannot wait for its first
        // credit: the cgroup may be gone by then.
        let mut unwatched = std::mem::take(&mut self.unwatched);
        unwatched.retain(|origin| self.identity(origin, probes).is_none());
        self.unwatched = unwatched;
        self.places.maintain(now_ns);
        self.cmdlines.unstick(now_ns);
        self.asked.retain(|id| {
            let Some(context) = self.table.get_mut(id) else { return false };
            if matches!(context.source, Source::Asked(at) if now_ns >= at + CMDLINE_WAIT_NS) {
                context.source = Source::GaveUp;
            }
            matches!(context.source, Source::Asked(_))
        });
    }

    pub fn awaits_cmdlines(&self) -> bool {
        !self.asked.is_empty()
    }

    pub fn is_waiting(&self) -> bool {
        self.awaits_cmdlines() || self.places.is_waiting()
    }

    /// `None` while a better name is on its way.
    pub fn identity(&mut self, origin: &Origin, probes: &Probes) -> Option<Arc<Identity>> {
        self.resolve(origin, probes, false).ok()
    }

    /// The best that is known now.
    pub fn identity_now(&mut self, origin: &Origin, probes: &Probes) -> Arc<Identity> {
        let best = self.resolve(origin, probes, false).or_else(|Pending| {
            // Names made of partial facts must not outlive them.
            let identity = self.resolve(origin, probes, true);
            self.generation += 1;
            identity
        });
        best.unwrap_or_default()
    }

    fn resolve(
        &mut self,
        origin: &Origin,
        probes: &Probes,
        force: bool,
    ) -> Result<Arc<Identity>, Pending> {
        let generation = self.generation;
        if let Some((made_in, cgroups, uid, identity)) = &self.sketch(origin).identity
            && (*made_in, *cgroups, *uid) == (generation, origin.cgroups, origin.uid)
        {
            return Ok(identity.clone());
        }
        let (place, is_new) = self.place(origin, probes, force)?;
        let started = self.lineage(origin.context, probes, force, 0)?;
        let at_exec = self.table[&origin.context].origin;
        let lineage = match started {
            Some(started) if (at_exec.cgroups, at_exec.uid) == (origin.cgroups, origin.uid) => {
                started
            }
            _ => {
                let previous = self.inheritance(origin.context, probes, force, 0)?;
                let facts = &self.table[&origin.context].facts;
                let moved = self.rules.derive(previous.as_deref(), facts, &place, origin.uid);
                Arc::new(match started {
                    Some(started) => moved.started_as(&started),
                    None => moved,
                })
            }
        };
        let facts = &self.table[&origin.context].facts;
        let identity = Arc::new(self.rules.identify(&lineage, facts, &place, origin.uid).0);
        self.slot(origin.context).identity =
            Some((generation, origin.cgroups, origin.uid, identity.clone()));
        if !force {
            self.watch_pressure(origin.cgroups[0], &lineage, &place, is_new);
        }
        Ok(identity)
    }

    fn place(
        &mut self,
        origin: &Origin,
        probes: &Probes,
        force: bool,
    ) -> Result<(Arc<Place>, bool), Pending> {
        let now_ns = clock::now_ns();
        let (mut place, mut is_new, mut settled) = self.places.find(origin.cgroups, probes, now_ns);
        if !settled && origin.comm.starts_with(b"pause\0") {
            self.places.note_pause(&place);
            (place, is_new, settled) = self.places.find(origin.cgroups, probes, now_ns);
        }
        if settled || force { Ok((place, is_new)) } else { Err(Pending) }
    }

    /// What a context passes down; `None` if nothing is known of it.
    fn lineage(
        &mut self,
        id: u64,
        probes: &Probes,
        force: bool,
        depth: usize,
    ) -> Result<Option<Arc<Lineage>>, Pending> {
        if id == 0 {
            return Ok(None);
        }
        let generation = self.generation;
        let context = self.slot(id);
        if matches!(context.source, Source::Asked(_)) && !force {
            return Err(Pending);
        }
        context.consulted = true;
        let (previous, origin, cached) =
            (context.previous, context.origin, context.lineage.clone());
        if context.source == Source::Nothing && context.facts.comm[0] == 0 {
            return Ok(None);
        }
        let is_cut_off =
            depth >= MAX_ANCESTORS || previous != 0 && !self.table.contains_key(&previous);
        match cached {
            Some((made_in, lineage)) if made_in == generation || is_cut_off => {
                return Ok(Some(lineage));
            }
            // Twice the depth that is kept, so that a deep chain that is new can still be named.
            None if depth >= 2 * MAX_ANCESTORS => return Ok(None),
            _ => {}
        }
        let previous = self.inheritance(id, probes, force, depth)?;
        let (place, _) = self.place(&origin, probes, force)?;
        let lineage =
            self.rules.derive(previous.as_deref(), &self.table[&id].facts, &place, origin.uid);
        let lineage = Arc::new(lineage);
        self.slot(id).lineage = Some((generation, lineage.clone()));
        Ok(Some(lineage))
    }

    /// What is passed down to the context `id`, which must be in the table.
    fn inheritance(
        &mut self,
        id: u64,
        probes: &Probes,
        force: bool,
        depth: usize,
    ) -> Result<Option<Arc<Lineage>>, Pending> {
        match &*self.table[&id] {
            Context { inherited: Some(lineage), .. } => Ok(Some(lineage.clone())),
            &Context { previous, .. } => self.lineage(previous, probes, force, depth + 1),
        }
    }

    fn watch_pressure(&mut self, cgroup: u64, lineage: &Lineage, place: &Place, is_new: bool) {
        let Some((service, owned_len)) = self.rules.owner(lineage, place) else { return };
        if self.owners.get(&cgroup) != Some(&service) {
            let (path, by_path) = (place.path.clone(), self.rules.unowned_name(place));
            let owned = Owned { service: service.clone(), path, owned_len, is_new, by_path };
            let sent = self.pressure.try_send(PressureRequest::Watch(Box::new(owned)));
            if Limit::PressureQueue.allows(sent.is_ok()) {
                self.owners.insert(cgroup, service);
            }
        }
    }

    /// The lineage at exec of a context that has been named.
    pub fn known_lineage(&self, id: u64) -> Option<&Lineage> {
        self.table.get(&id)?.lineage.as_ref().map(|(_, lineage)| &**lineage)
    }

    /// The identity of a context where it was last seen, or else where it was exec'd.
    pub fn last_identity(&mut self, id: u64, probes: &Probes) -> Option<Arc<Identity>> {
        let context = self.table.get(&id).filter(|context| context.origin.context == id)?;
        let mut origin = context.origin;
        if let Some((_, cgroups, uid, _)) = context.identity {
            (origin.cgroups, origin.uid) = (cgroups, uid);
        }
        self.identity(&origin, probes)
    }

    pub fn facts(&self, id: u64) -> Option<&Facts> {
        self.table.get(&id).map(|context| &context.facts)
    }

    pub fn is_overgrown(&self) -> bool {
        let (contexts, bytes, cgroups) = MAX_GROWTH;
        self.growth.0 > contexts || self.growth.1 > bytes || self.places.growth > cgroups
    }

    pub fn needs_collection_now(&self) -> bool {
        self.growth.0 > URGENT_GROWTH
    }

    /// Forgets what has been idle for two rounds, if it is time for one. Call it right after a
    /// sweep, when `in_use` covers every live process. Says whether it ran.
    pub fn collect_garbage<'a>(
        &mut self,
        in_use: impl Iterator<Item = &'a Origin>,
        probes: &mut Probes,
        now_ns: u64,
    ) -> bool {
        let period_ns = if self.places.lacked_path { CROWDED_PERIOD_NS } else { COLLECT_PERIOD_NS };
        if !self.is_overgrown() && now_ns < self.collected_ns + period_ns {
            return false;
        }
        // There may now be room for the paths that names were made without.
        self.generation += u32::from(self.places.lacked_path);
        // Marks get an epoch of their own, so that a walk can stop at an ancestor that has one.
        self.epoch += 1;
        let mut live = Vec::new();
        for origin in in_use {
            self.places.keep(origin.cgroups);
            if self.unmarked(origin.context).is_some() {
                self.mark(origin.context);
                live.push(origin.context);
            }
        }
        self.keep_ancestors(live, probes);
        self.table.retain(|_, context| self.epoch - context.epoch <= 2);
        self.table.shrink_to(4 * MAX_GROWTH.0);
        self.text_bytes = self.table.values().map(|context| context.facts.text_bytes()).sum();
        self.places.collect_garbage(probes);
        self.owners.clear();
        (self.growth, self.collected_ns) = ((0, 0), now_ns);
        self.epoch += 1;
        true
    }

    /// The context `id`, if this collection has not yet marked it as one to keep.
    fn unmarked(&self, id: u64) -> Option<&Context> {
        self.table.get(&id).map(|context| &**context).filter(|context| context.epoch != self.epoch)
    }

    fn mark(&mut self, id: u64) {
        let cgroups = self.slot(id).origin.cgroups;
        self.places.keep(cgroups);
    }

    /// Marks the ancestors of the contexts in `level`, a generation at a time, so that one process
    /// with many cannot take the room of the others' parents. A context whose ancestors do not fit
    /// keeps what they passed down, and only a reload cannot change that any more.
    fn keep_ancestors(&mut self, mut level: Vec<u64>, probes: &Probes) {
        let (mut room, mut cut_off) = (MAX_ANCESTOR_BYTES, Vec::new());
        for depth in 1..=MAX_ANCESTORS {
            for id in std::mem::take(&mut level) {
                let previous = self.table[&id].previous;
                let Some(ancestor) = self.unmarked(previous) else { continue };
                let bytes = CONTEXT_BYTES + ancestor.facts.text_bytes();
                if Limit::CommandAncestors.allows(depth < MAX_ANCESTORS && bytes <= room) {
                    room -= bytes;
                    self.mark(previous);
                    level.push(previous);
                } else {
                    cut_off.push(id);
                }
            }
        }
        for id in cut_off {
            let inherited = self.inheritance(id, probes, true, 0).ok().flatten();
            let context = self.slot(id);
            (context.previous, context.inherited) = (0, inherited);
        }
        // Those lineages were not waited for, and must not outlive any partial facts in them.
        self.generation += u32::from(self.is_waiting());
    }
}
