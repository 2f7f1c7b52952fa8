//! Running the calling test again, in another process.

use std::process::{Command, Output};
use std::{env, thread};

use foldspar::Result;

/// The command that runs the calling test, through `launcher` if that is not empty, and in Cargo's emulator if it has one.
pub fn this_test(launcher: &[&str]) -> Command {
    let name = thread::current().name().expect("a test's thread bears its name").to_owned();
    let emulator = env::var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER").unwrap_or_default();
    let emulator = emulator.split_whitespace().filter(|_| cfg!(target_arch = "aarch64"));
    let program = env::current_exe().unwrap().into_os_string();
    let mut words = launcher.iter().copied().chain(emulator).map(Into::into).chain([program]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["--exact", "--nocapture", &name]);
    command
}

/// Whether a run of [`this_test`] passed, and what it printed.
pub fn verdict(output: Output) -> (bool, String) {
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success() && report.contains(" 1 passed"), report)
}

/// Runs the calling test's `body` in a process of its own, since the figures and settings are process-wide.
pub fn alone(body: impl FnOnce() -> Result<()>) -> Result<()> {
    alone_with(&[], body).map(drop)
}

/// [`alone`] with these environment variables. It gives what the process printed, but not within that process.
pub fn alone_with(variables: &[(&str, &str)], body: impl FnOnce() -> Result<()>) -> Result<Option<String>> {
    let Some(mut command) = rerun() else { return body().map(|()| None) };
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let status = output.status;
    let (has_passed, report) = verdict(output);
    assert!(has_passed, "{status}\n{report}");
    Ok(Some(report))
}

/// The command that runs the calling test in a process of its own, or `None` within that process.
pub fn rerun() -> Option<Command> {
    const IS_ALONE: &str = "FOLDSPAR_TEST_ALONE";
    let mut command = this_test(&[]);
    command.env(IS_ALONE, "1");
    env::var_os(IS_ALONE).is_none().then_some(command)
}
