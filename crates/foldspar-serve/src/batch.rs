//! Runs a batch, so that each request in it ends as it would have alone.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldspar::{Tensor, bindings};

use crate::queue::{Claim, Job};
use crate::request::Outcome;
use crate::stats::Tally;
use crate::version::Version;
use crate::{Answer, Failure, lock, rows};

thread_local! {
    /// Those of the batch that this thread runs.
    static CLAIMS: RefCell<Vec<Arc<Claim>>> = const { RefCell::new(Vec::new()) };
}

/// Each of `jobs`, which are of one version and alike, with its outcome.
pub(crate) fn run(mut jobs: Vec<Job>, tally: &Mutex<Tally>) -> Vec<(Job, Outcome)> {
    let unwanted = jobs.extract_if(.., |job| !job.claim.is_wanted());
    let mut ended: Vec<(Job, Outcome)> = unwanted.map(|job| (job, Err(Failure::TimedOut))).collect();
    let mut groups: Vec<Vec<Job>> = Vec::new();
    if jobs.len() > 1 {
        groups.extend(jobs.extract_if(.., |job| !job.version.accepts(&job.inputs)).map(|job| vec![job]));
    }
    groups.extend((!jobs.is_empty()).then_some(jobs));
    while let Some(mut group) = groups.pop() {
        match run_together(&group, tally) {
            Ok(answers) => ended.extend(group.into_iter().zip(answers.into_iter().map(Ok))),
            // Halving finds a bad request among n in about 2 log n calls.
            Err(_) if group.len() > 1 => groups.extend([group.split_off(group.len() / 2), group]),
            Err(_) if !group[0].claim.is_wanted() => ended.push((group.remove(0), Err(Failure::TimedOut))),
            Err(failure) => ended.push((group.remove(0), Err(failure))),
        }
    }
    ended
}

fn run_together(jobs: &[Job], tally: &Mutex<Tally>) -> Result<Vec<Answer>, Failure> {
    let (version, start) = (&jobs[0].version, Instant::now());
    let call = |inputs: &[Tensor]| while_wanted(jobs, || timed(version, inputs, jobs.len(), tally));
    let (parts, compute_time) = if let [job] = jobs {
        call(&job.inputs).map(|(outputs, time)| (vec![outputs], time))?
    } else {
        let (outputs, time) =
            call(&rows::join(&jobs.iter().map(|job| &job.inputs[..]).collect::<Vec<_>>())?)?;
        (rows::part(&outputs, &jobs.iter().filter_map(Job::rows).collect::<Vec<_>>())?, time)
    };
    let answer = |(job, outputs): (&Job, Vec<Tensor>)| Answer {
        outputs,
        version: version.number,
        batch_size: jobs.len(),
        queue_time: start - job.claim.arrival,
        compute_time,
    };
    Ok(jobs.iter().zip(parts).map(answer).collect())
}

/// Runs `work`, whose kernels fail once nobody wants the answer to any of `jobs`.
fn while_wanted<T>(jobs: &[Job], work: impl FnOnce() -> T) -> T {
    if !jobs[0].version.is_interruptible() {
        return work();
    }
    CLAIMS.set(jobs.iter().map(|job| job.claim.clone()).collect());
    bindings::interruptible(
        || CLAIMS.with_borrow(|claims| !claims.iter().any(|claim| claim.is_wanted())),
        work,
    )
}

/// Calls the model on the `inputs` of so many `requests`, and records how long that took.
pub(crate) fn timed(
    version: &Version,
    inputs: &[Tensor],
    requests: usize,
    tally: &Mutex<Tally>,
) -> Result<(Vec<Tensor>, Duration), Failure> {
    let start = Instant::now();
    let outputs = version.call(inputs)?;
    let time = start.elapsed();
    lock(&version.pace).note(inputs, requests, time);
    lock(tally).count_batch(requests, time);
    Ok((outputs, time))
}
