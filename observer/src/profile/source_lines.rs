//! Gives a finished profile the lines and the inlined frames that DWARF has. That takes far more
//! memory than symbols do, so it is read then, one binary at a time and beside the sampling.

use super::{
    binaries::{
        DwarfFiles,
        dwarf::{self, Failure, Place},
    },
    budget::Budget,
    model::{Binary, Code, Frame, FrameKind, Profile},
};
use crate::{model::Limit, source::memory};
use foldhash::HashMap;
use std::{
    cmp::Reverse,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Weak,
        mpsc::{self, Receiver, Sender, TryRecvError},
    },
    thread,
};

/// A binary with less of the samples is not worth reading.
const LEAST_SHARE: f64 = 0.001;

const TOO_LATE: &str = "some binaries have no lines or inlined frames, because reading their DWARF took \
    too long: `observer profile` waits longer for it than the daemon does";
const TOO_MANY: &str = "some samples have no lines or inlined frames, because the profile had too many \
    different stacks: take a shorter one, or raise `max_size` under [profile]";

type Answer = (Arc<Binary>, Vec<u64>, Result<Vec<Place>, Failure>);

struct Job {
    binaries: Vec<(Arc<Binary>, DwarfFiles, Vec<u64>)>,
    answers: Sender<Answer>,
    /// Gone once nobody waits.
    wanted: Weak<()>,
}

pub struct Reader {
    jobs: Option<Sender<Job>>,
    budget: Budget,
}

/// The reading for one profile. Dropping it stops that.
pub struct Reading {
    answers: Receiver<Answer>,
    _wanted: Arc<()>,
}

impl Reader {
    pub fn new(budget: Budget) -> Self {
        Self { jobs: None, budget }
    }

    /// `None` if no binary of `profile` has DWARF.
    pub fn start(
        &mut self,
        profile: &Profile,
        mut files_of: impl FnMut(&Binary) -> Option<DwarfFiles>,
    ) -> Option<Reading> {
        let mut sampled = HashMap::<&Arc<Binary>, (u64, foldhash::HashSet<u64>)>::default();
        for (stack, ticks) in profile.stacks() {
            for frame in stack.frames.iter() {
                if let FrameKind::Native(Code {
                    binary, address: Some(address), line: None, ..
                }) = &frame.kind
                {
                    let (weight, addresses) = sampled.entry(binary).or_default();
                    *weight += ticks;
                    addresses.insert(*address);
                }
            }
        }
        let mut sampled = Vec::from_iter(sampled);
        sampled.retain(|(_, (weight, _))| *weight as f64 >= LEAST_SHARE * profile.ticks() as f64);
        sampled.sort_unstable_by_key(|(_, (weight, _))| Reverse(*weight));
        let binaries = sampled.into_iter().filter_map(|(binary, (_, addresses))| {
            Some((binary.clone(), files_of(binary)?, Vec::from_iter(addresses)))
        });
        let binaries = Some(Vec::from_iter(binaries)).filter(|it| !it.is_empty())?;
        let ((sender, answers), wanted) = (mpsc::channel(), Arc::new(()));
        let job = Job { binaries, answers: sender, wanted: Arc::downgrade(&wanted) };
        self.jobs = self.jobs.take().or_else(|| start_thread(self.budget));
        self.jobs.as_ref()?.send(job).ok()?;
        Some(Reading { answers, _wanted: wanted })
    }
}

fn start_thread(budget: Budget) -> Option<Sender<Job>> {
    let (jobs, queue) = mpsc::channel::<Job>();
    let work = move || {
        for Job { binaries, answers, wanted } in queue {
            let is_wanted = || wanted.strong_count() > 0;
            for (binary, files, mut addresses) in binaries.into_iter().take_while(|_| is_wanted()) {
                addresses.sort_unstable();
                let look_up =
                    || dwarf::look_up(&files, &addresses, budget.one_binary(), &is_wanted);
                let places =
                    catch_unwind(AssertUnwindSafe(look_up)).unwrap_or(Err(Failure::Unreadable));
                let _ = answers.send((binary, addresses, places));
                memory::trim();
            }
        }
    };
    thread::Builder::new().name("lines".into()).spawn(work).ok().map(|_| jobs)
}

impl Reading {
    /// Adds what has been read so far. Says whether that is all, or must be since it may not `wait`.
    pub fn add_to(&self, profile: &mut Profile, may_wait: bool) -> bool {
        let mut found = HashMap::default();
        let is_complete = loop {
            match self.answers.try_recv() {
                Ok((binary, addresses, Ok(places))) => {
                    drop(found.insert(binary, (addresses, places)))
                }
                Ok((binary, _, Err(failure))) => _ = profile.notes.insert(note(&binary, &failure)),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        if !found.is_empty() {
            profile.rename(|frame| {
                let FrameKind::Native(code @ Code { line: None, .. }) = &frame.kind else {
                    return None;
                };
                let (addresses, places) = found.get(&code.binary)?;
                Some(expand(frame, code, &places[addresses.binary_search(&code.address?).ok()?]))
            });
            profile.notes.extend(profile.has_lost_addresses().then(|| TOO_MANY.into()));
        }
        profile.notes.extend(
            (!Limit::ProfileBinary.allows(is_complete || may_wait)).then(|| TOO_LATE.into()),
        );
        is_complete || !may_wait
    }
}

fn note(binary: &Binary, failure: &Failure) -> String {
    let why = match failure {
        Failure::TooLarge => "is too large: raise `max_memory` under [profile]",
        _ => {
            "is damaged, has changed since it ran, or is compressed with something other than zlib"
        }
    };
    format!("{} has no lines or inlined frames, because its DWARF {why}", binary.path)
}

/// Each function is at the line where it calls the next.
fn expand(frame: &Frame, code: &Code, Place { inlined, line, .. }: &Place) -> Vec<Arc<Frame>> {
    let names = [&*frame.name].into_iter().chain(inlined.iter().map(|(name, _)| &**name));
    let lines = inlined.iter().map(|(_, call)| call).chain([line]);
    let frames = names.zip(lines).enumerate().map(|(depth, (name, line))| {
        let kind =
            FrameKind::Native(Code { line: line.clone(), is_inlined: depth > 0, ..code.clone() });
        if depth == 0 { frame.with_kind(kind) } else { Frame::new(name, kind) }
    });
    frames.collect()
}
