//! Takes over the terminal, and gives it back whatever happens.

use super::{
    draw::{Palette, draw},
    source::{Answer, Cursor, Source},
    state::State,
    views::View,
};
use crate::{
    analysis::Frame,
    history::Archive,
    model::{Incident, Seek},
};
use anyhow::{Context, Result};
use ratatui::{
    DefaultTerminal, Terminal,
    backend::CrosstermBackend,
    crossterm::{
        cursor,
        event::{self, Event, KeyCode, KeyEventKind, KeyModifiers},
        execute, terminal,
    },
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP},
    iterator::Signals,
};
use std::{
    fs::File,
    io::{self, IsTerminal},
    os::fd::{AsFd, OwnedFd},
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

/// To history.
enum Question {
    Interval(Seek, u64),
    Incidents,
}

enum Wake {
    Answer(Result<Answer>),
    Past(Result<Option<Box<Frame>>>),
    Incidents(Result<Vec<Incident>>),
    Terminal(Event),
    Suspend,
    Quit,
}

/// The real stderr, while log lines are kept off the screen.
static STDERR: Mutex<Option<OwnedFd>> = Mutex::new(None);

fn take_terminal() -> io::Result<DefaultTerminal> {
    terminal::enable_raw_mode()?;
    execute!(
        io::stdout(),
        terminal::EnterAlternateScreen,
        terminal::Clear(terminal::ClearType::All)
    )?;
    if let (true, Ok(mut saved)) = (io::stderr().is_terminal(), STDERR.lock()) {
        *saved = Some(io::stderr().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?;
    }
    Terminal::new(CrosstermBackend::new(io::stdout()))
}

fn restore_terminal() {
    let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
    let _ = terminal::disable_raw_mode();
    if let Some(saved) = STDERR.lock().ok().and_then(|mut saved| saved.take()) {
        let _ = rustix::stdio::dup2_stderr(saved);
    }
}

/// What the screen can show.
#[derive(Default)]
pub struct Sources {
    pub live: Option<Box<dyn Source>>,
    pub archive: Option<Box<dyn Archive>>,
    /// The time in `archive` to start at.
    pub start_ns: Option<u64>,
}

/// Shows up to `count` live intervals.
pub fn interact(sources: Sources, delay: Duration, count: Option<u64>, view: View) -> Result<()> {
    let mut state = State::new(view);
    state.past.is_open = sources.archive.is_some();
    if let Some((archive, start_ns)) = sources.archive.as_ref().zip(sources.start_ns) {
        state.past.frames.extend(archive.interval(Seek::At, start_ns)?.as_ref().map(Frame::of));
    }
    let (questions, asked) = mpsc::channel();
    let wakes = listen(sources, asked, delay)?;
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore_terminal();
        report_panic(panic);
        // The screen must not be drawn again, whichever thread this is.
        std::process::exit(1);
    }));
    let result = run(&mut state, &wakes, &questions, count.unwrap_or(u64::MAX));
    restore_terminal();
    result.context("cannot use the terminal; -b prints plain text")
}

fn listen(
    sources: Sources,
    asked: mpsc::Receiver<Question>,
    delay: Duration,
) -> Result<mpsc::Receiver<Wake>> {
    let (wake, wakes) = mpsc::sync_channel(16);
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP])?;
    let (on_signal, on_input) = (wake.clone(), wake.clone());
    thread::spawn(move || {
        let meaning = |signal| if signal == SIGTSTP { Wake::Suspend } else { Wake::Quit };
        signals.forever().try_for_each(|signal| on_signal.send(meaning(signal)).ok())
    });
    thread::spawn(
        move || while on_input.send(event::read().map_or(Wake::Quit, Wake::Terminal)).is_ok() {},
    );
    if let Some(archive) = sources.archive {
        let on_answer = wake.clone();
        let answer = move |question| match question {
            Question::Interval(seek, unix_ns) => {
                let period = archive.interval(seek, unix_ns);
                Wake::Past(period.map(|period| period.map(|it| Frame::of(&it).into())))
            }
            Question::Incidents => Wake::Incidents(archive.incidents()),
        };
        thread::spawn(move || asked.iter().try_for_each(|it| on_answer.send(answer(it)).ok()));
    }
    let Some(source) = sources.live else { return Ok(wakes) };
    thread::spawn(move || {
        // The first interval is short, so that there is something to look at.
        thread::sleep(delay.min(Duration::from_millis(500)));
        let mut cursor = Cursor::new(source);
        while wake.send(Wake::Answer(cursor.advance())).is_ok() {
            thread::sleep(delay);
        }
    });
    Ok(wakes)
}

fn run(
    state: &mut State,
    wakes: &mpsc::Receiver<Wake>,
    questions: &mpsc::Sender<Question>,
    mut count: u64,
) -> io::Result<()> {
    let palette =
        Palette { has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) };
    let mut terminal = take_terminal()?;
    loop {
        if let Some((seek, unix_ns)) = state.next_question() {
            let _ = questions.send(Question::Interval(seek, unix_ns));
        }
        if state.wants_incidents() {
            let _ = questions.send(Question::Incidents);
        }
        terminal.draw(|screen| draw(screen, state, &palette))?;
        let wake = match wakes.recv().unwrap_or(Wake::Quit) {
            // In raw mode, these keys send no signal.
            Wake::Terminal(Event::Key(key)) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                match key.code {
                    KeyCode::Char('c' | '\\') => Wake::Quit,
                    KeyCode::Char('z') => Wake::Suspend,
                    _ => continue,
                }
            }
            wake => wake,
        };
        match wake {
            Wake::Answer(_) if count == 0 => return Ok(()),
            Wake::Answer(answer) => {
                count -= u64::from(answer.is_ok());
                state.receive(answer);
            }
            Wake::Terminal(Event::Key(key))
                if key.kind == KeyEventKind::Press && !state.press(key) =>
            {
                return Ok(());
            }
            Wake::Past(answer) => state.receive_past(answer.map(|frame| frame.map(|it| *it))),
            Wake::Incidents(answer) => state.receive_incidents(answer),
            Wake::Terminal(_) => {}
            Wake::Suspend => {
                restore_terminal();
                signal_hook::low_level::raise(SIGSTOP)?;
                terminal = take_terminal()?;
            }
            Wake::Quit => return Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{
        env,
        io::Read,
        process::{Command, Stdio},
    };

    struct Panics;

    impl Source for Panics {
        fn frame_at_or_after(&mut self, _: u64) -> Result<Answer> {
            panic!("on purpose")
        }
    }

    /// It runs itself again on a pseudo-terminal, and there it panics.
    #[test]
    fn a_panic_restores_the_terminal_before_it_is_reported() {
        const INNER: &str = "OBSERVER_TEST_BINARY";
        if env::var_os(INNER).is_some() {
            let sources = Sources { live: Some(Box::new(Panics)), ..Sources::default() };
            return interact(sources, Duration::from_secs(1), None, View::default()).unwrap();
        }
        let line = format!(r#""${INNER}" --nocapture a_panic_restores; stty -a"#);
        let mut script = Command::new("script");
        script.args(["-qc", &line, "/dev/null"]).env(INNER, env::current_exe().unwrap());
        script.env("SHELL", "/bin/sh").stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut script, mut output) = (script.spawn().unwrap(), String::new());
        script.stdout.take().unwrap().read_to_string(&mut output).unwrap();
        script.wait().unwrap();
        let (_, after) = output.split_once("\x1b[?1049l").expect(&output);
        assert!(after.contains("on purpose") && after.contains(" icanon"), "{output:?}");
    }
}
