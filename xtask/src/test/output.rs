//! Picks out of what tests print which of them failed, and why.

use anyhow::{Result, anyhow, ensure};
use std::{
    io::{self, BufRead, BufReader, PipeReader, Write},
    process::{Command, Stdio},
    thread,
};

const LINE_CHARS: usize = 300;

/// Runs `tests`, and shows its output as it comes. If it fails, the error names the tests that did.
pub fn follow(tests: impl Into<Command>) -> Result<()> {
    follow_with(|output| {
        let status = tests.into().stdout(output).status()?;
        ensure!(status.success(), "{status}");
        Ok(())
    })
}

/// The same for tests that `run` starts, with the output that it is given.
pub fn follow_with(run: impl FnOnce(Stdio) -> Result<()>) -> Result<()> {
    let (reader, writer) = io::pipe()?;
    let relay = thread::spawn(|| relay(reader));
    let result = run(writer.into());
    let output = relay.join().map_err(|_| anyhow!("cannot show the output"))??;
    with_panics(result, &String::from_utf8_lossy(&output))
}

fn relay(reader: PipeReader) -> io::Result<Vec<u8>> {
    let (mut lines, mut output, mut shown) = (BufReader::new(reader), Vec::new(), 0);
    while lines.read_until(b'\n', &mut output)? > 0 {
        io::stdout().write_all(&output[shown..])?;
        shown = output.len();
    }
    Ok(output)
}

/// Adds to an error each panic in `output`: its test, its line and the start of its message.
pub fn with_panics(result: Result<()>, output: &str) -> Result<()> {
    result.map_err(|error| {
        let lines: Vec<&str> = output.lines().collect();
        let panics = lines.windows(2).filter(|pair| pair[0].contains(" panicked at "));
        let panics: String =
            panics.flatten().map(|line| format!("\n    {line:.LINE_CHARS$}")).collect();
        anyhow!("{error:#}{panics}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_test_and_quotes_its_message() {
        let output = "test a ... ok\nthread 'b' panicked at b.rs:7:5:\nCPU: -3%\nthe log\n";
        let error = with_panics(Err(anyhow!("status 1")), output).unwrap_err().to_string();
        assert_eq!(error, "status 1\n    thread 'b' panicked at b.rs:7:5:\n    CPU: -3%");
    }
}
