//! A real browser, which can reach no host.

use crate::{Sandbox, output_of};
use std::{path::Path, process::Command};

/// The document as Chromium has it once `page` has loaded.
#[track_caller]
pub fn dom_of(sandbox: &Sandbox, page: &Path) -> String {
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
    ]);
    browser.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]);
    browser.arg(format!("--user-data-dir={}", sandbox.path("browser").display()));
    output_of(browser.arg(page))
}
