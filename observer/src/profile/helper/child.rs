//! The helper process itself: `observer profile-helper`.

use super::protocol::{
    self, FromHelper, IDENTIFY_MAX, Reply, Request, Setup, Status, TAKEN_MAX, ToHelper,
};
use crate::{
    analysis::services::name_of,
    model::{Labels, limits},
    profile::{
        budget::Budget,
        model::{Profile, Stack},
        output::{self, Format},
        procs::Procs,
        sampler::Maps,
        session::Session,
    },
};
use anyhow::{Context, Result, ensure};
use observer_common::Origin;
use rustix::{
    event::{EventfdFlags, Timespec, epoll, eventfd},
    process::{Resource, Rlimit, Signal, getrlimit, setrlimit},
};
use std::{
    io::{self, BufReader, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::{
        Arc, Mutex, PoisonError,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

/// While someone is waiting for a profile, and while nobody is.
const STATUS_PERIOD: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];
const NOT_FOR_USERS: &str = "only observer itself starts this command: use `observer profile`";

/// The way to the daemon, for any thread.
#[derive(Clone)]
struct Outbox(Arc<Mutex<UnixStream>>);

impl Outbox {
    fn send(&self, message: &FromHelper) -> Result<()> {
        let mut socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        protocol::send(&mut *socket, message)?;
        if let FromHelper::Reply(_, Ok(Reply::Rendered { gzip, .. })) = message {
            socket.write_all(gzip)?;
        }
        Ok(())
    }

    fn reply(&self, call: u64, reply: Result<Reply>) -> Result<()> {
        self.send(&FromHelper::Reply(call, reply.map_err(|error| format!("{error:#}"))))
    }
}

pub fn run() -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr().context(NOT_FOR_USERS)?;
    let mut input = BufReader::new(socket.try_clone()?);
    let setup: Setup = protocol::receive(&mut input)?.context(NOT_FOR_USERS)?;
    let outbox = Outbox(Arc::new(Mutex::new(socket)));
    let result = confine(setup.budget).and_then(|()| work(&setup, input, &outbox));
    result.or_else(|error| outbox.send(&FromHelper::Failed(format!("{error:#}"))))
}

fn confine(budget: Budget) -> Result<()> {
    let lower = |resource, most: u64| {
        let most = Some(getrlimit(resource).maximum.map_or(most, |allowed| allowed.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })
    };
    lower(Resource::Data, budget.0 as u64).context("the helper cannot limit its memory")?;
    // A core dump would hold copies of other processes' stacks.
    lower(Resource::Core, 0)?;
    // It holds a descriptor for each CPU, perf map and Ruby process, and for some binaries.
    let _ = lower(Resource::Nofile, 1 << 16);
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // If the kernel must kill one of the two for memory, let it be the one without the counters.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    Ok(rustix::thread::set_name(c"observer-helper")?)
}

fn work(setup: &Setup, input: BufReader<UnixStream>, outbox: &Outbox) -> Result<()> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (messages, labels) = listen(input, bell.clone())?;
    let asker = outbox.clone();
    let identify = move |origins: &[Origin], may_guess| {
        let ask = |origins: &[Origin]| {
            let origins = origins.iter().map(|origin| bytemuck::cast(*origin)).collect();
            asker
                .send(&FromHelper::Identify { origins, may_guess })
                .ok()
                .and_then(|()| labels.recv().ok())
        };
        origins.chunks(IDENTIFY_MAX).map_while(ask).flatten().collect()
    };
    let (maps, procs) = (Maps::inherit(&setup.maps), Procs::new(&setup.paths(), &setup.cgroups()));
    let mut session = Session::open(maps, procs, setup.reads, setup.budget, Box::new(identify))?;
    session.wake_on(&bell)?;
    let (renders, renderer) = start_renderer(outbox.clone(), setup.budget)?;

    let mut reported_at = Instant::now();
    loop {
        for message in messages.try_iter() {
            match message {
                ToHelper::Call(
                    call,
                    Request::Start { capture, filter, period, max_size, is_background },
                ) => {
                    session.start(capture, filter, (period, max_size), is_background);
                    outbox.reply(call, Ok(Reply::Started))?;
                }
                ToHelper::Call(call, Request::Take { capture }) => {
                    let profile = session.take(capture)?;
                    let samples = profile.to_samples(TAKEN_MAX).into();
                    outbox.reply(call, Ok(Reply::Taken(samples, profile.notes)))?;
                    crate::source::memory::trim();
                }
                ToHelper::Call(call, Request::Finish { capture, ended_ns, may_guess }) => {
                    let reply = finish(&mut session, capture, ended_ns, may_guess);
                    // First, so that whoever has the profile finds its samples in the counters.
                    report(&mut session, outbox)?;
                    outbox.reply(call, reply)?;
                }
                ToHelper::Call(call, Request::AddLines { capture, may_wait }) => {
                    let is_done = session.add_lines(capture, may_wait);
                    outbox.reply(
                        call,
                        if is_done {
                            finished(&session, capture)
                        } else {
                            Ok(Reply::AwaitingLines)
                        },
                    )?;
                }
                ToHelper::Call(call, Request::Render { capture, format, with_roots }) => {
                    let (profile, max_size) = session.profile(capture)?;
                    let profile =
                        if with_roots { profile.map_stacks(rooted) } else { profile.clone() };
                    renders.send((call, profile, format, max_size))?;
                }
                ToHelper::Call(call, Request::Summarise { capture }) => {
                    let summary = output::summary(session.profile(capture)?.0);
                    outbox.reply(call, Ok(Reply::Summary(summary)))?;
                }
                ToHelper::Forget(capture) => session.forget(capture),
                ToHelper::Labels(_) => {}
            }
        }
        let interval = session.turn();
        if reported_at.elapsed() >= STATUS_PERIOD[usize::from(session.is_in_background())] {
            ensure!(
                !renderer.is_finished(),
                "the profiler crashed: please report this, with the log"
            );
            report(&mut session, outbox)?;
            reported_at = Instant::now();
        }
        // However the wait ends, it is time for another turn.
        let (mut events, timeout) =
            ([MaybeUninit::uninit(); 16], Timespec::try_from(interval).ok());
        let _ = epoll::wait(&session.epoll, &mut events, timeout.as_ref());
    }
}

fn rooted(stack: &Stack) -> Stack {
    stack.under(&[&name_of(&stack.labels.service), &stack.labels.command()])
}

fn finish(session: &mut Session, capture: u64, ended_ns: u64, may_guess: bool) -> Result<Reply> {
    if !session.finish(capture, ended_ns, may_guess) {
        return Ok(Reply::AwaitingNames);
    }
    finished(session, capture)
}

fn finished(session: &Session, capture: u64) -> Result<Reply> {
    let (is_fetching, (profile, _)) = (session.is_fetching(), session.profile(capture)?);
    let (started, ticks, notes) = (profile.started, profile.ticks(), profile.notes.clone());
    Ok(Reply::Finished { started, ticks, notes, is_fetching })
}

fn report(session: &mut Session, outbox: &Outbox) -> Result<()> {
    let counts = std::mem::take(&mut session.counts);
    let (captures, is_busy) = (session.progress(), session.is_busy());
    let status = Status { captures, counts, hits: limits::take_hits(), is_busy };
    outbox.send(&FromHelper::Status(status.into()))
}

type LabelAnswers = Receiver<Vec<Option<Arc<Labels>>>>;

/// Sorts the daemon's messages into answers about labels and all others, for which it rings `bell`.
/// Ends the process once the daemon has gone.
fn listen(
    mut input: BufReader<UnixStream>,
    bell: Arc<OwnedFd>,
) -> Result<(Receiver<ToHelper>, LabelAnswers)> {
    let ((to_messages, messages), (to_labels, labels)) = (mpsc::channel(), mpsc::channel());
    thread::Builder::new().name("socket".into()).spawn(move || {
        while let Ok(Some(message)) = protocol::receive(&mut input) {
            if let ToHelper::Labels(labels) = message {
                let _ = to_labels.send(labels);
            } else if to_messages.send(message).is_ok() {
                let _ = rustix::io::write(&bell, &1u64.to_ne_bytes());
            }
        }
        std::process::exit(0);
    })?;
    Ok((messages, labels))
}

/// A call, with what to render for it and the most that the result may hold.
type Render = (u64, Profile, Format, usize);

/// Profiles are rendered one at a time, and the ring is read meanwhile.
fn start_renderer(
    outbox: Outbox,
    budget: Budget,
) -> Result<(Sender<Render>, thread::JoinHandle<()>)> {
    let (renders, queue) = mpsc::channel::<Render>();
    let work = move || {
        for (call, profile, format, max_size) in queue {
            let gzip = format.render(profile, max_size, budget.rendering());
            let _ = outbox.reply(call, gzip.map(|gzip| Reply::Rendered { len: gzip.len(), gzip }));
            crate::source::memory::trim();
        }
    };
    Ok((renders, thread::Builder::new().name("render".into()).spawn(work)?))
}
