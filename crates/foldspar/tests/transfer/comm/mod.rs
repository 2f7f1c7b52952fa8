//! Groups. A test of processes starts itself again, once for each rank.

mod any_group;
mod local;
#[cfg(feature = "mpi")]
mod mpi;

use std::process::{self, Child, Stdio};
use std::time::Duration;
use std::{env, thread};

use foldspar::Result;
use foldspar::comm::{Group, GroupOptions};

use crate::support::{this_test, verdict};

const RANK: &str = "FOLDSPAR_TEST_RANK";
const NAME: &str = "FOLDSPAR_TEST_GROUP";
/// For waits that should end well.
const PATIENCE: Duration = Duration::from_secs(60);
/// For those that should not.
const MOMENT: Duration = Duration::from_millis(50);

/// Starts the calling test in another process, through `launcher` if that is not empty.
fn start(launcher: &[&str], variables: &[(&str, String)]) -> Child {
    let mut command = this_test(launcher);
    command.envs(variables.iter().cloned()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Whether it succeeded, and what it printed.
fn outcome(child: Child) -> (bool, String) {
    verdict(child.wait_with_output().unwrap())
}

fn on_threads(size: usize, body: fn(Group) -> Result<()>) -> Result<()> {
    let start = |group: Group| thread::spawn(move || body(group.with_timeout(PATIENCE)));
    let threads: Vec<_> = Group::in_process(size)?.into_iter().map(start).collect();
    threads.into_iter().try_for_each(|thread| thread.join().unwrap())
}

/// Runs `body` in `size` processes. Those in `doomed` must be killed, and the others must succeed.
fn on_processes_with(size: usize, doomed: &[usize], body: impl FnOnce(Group) -> Result<()>) -> Result<()> {
    if let (Ok(rank), Ok(name)) = (env::var(RANK), env::var(NAME)) {
        return body(Group::local_with(
            &name,
            rank.parse().unwrap(),
            size,
            GroupOptions::new().timeout(PATIENCE),
        )?);
    }
    let name = format!("test {} {:?}", process::id(), thread::current().id());
    let start = |rank: usize| start(&[], &[(RANK, rank.to_string()), (NAME, name.clone())]);
    let children: Vec<Child> = (0..size).map(start).collect();
    let outcomes: Vec<_> = thread::scope(|scope| {
        let waits: Vec<_> = children.into_iter().map(|child| scope.spawn(|| outcome(child))).collect();
        waits.into_iter().map(|wait| wait.join().unwrap()).collect()
    });
    let is_right = |(rank, (has_passed, report)): (usize, &(bool, String))| match doomed.contains(&rank) {
        true => !report.contains("test result"),
        false => *has_passed,
    };
    let reports: Vec<&str> = outcomes.iter().map(|(_, report)| report.as_str()).collect();
    assert!(outcomes.iter().enumerate().all(is_right), "{}", reports.join("\n"));
    Ok(())
}

fn on_processes(size: usize, body: impl FnOnce(Group) -> Result<()>) -> Result<()> {
    on_processes_with(size, &[], body)
}
