use std::sync::Barrier;

use super::*;

/// A pool that no other test uses, so that its workers are sure to be free.
fn own_pool() -> Pool {
    Pool { workers: Vec::new(), queues: Vec::new(), process: 0 }
}

fn counters(len: usize) -> Vec<AtomicUsize> {
    (0..len).map(|_| AtomicUsize::new(0)).collect()
}

fn all_are(counters: &[AtomicUsize], want: usize) -> bool {
    counters.iter().all(|counter| counter.load(Relaxed) == want)
}

/// Runs tasks that can end only once `threads` threads each hold one.
fn meet(pool: &mut Pool, threads: usize, then: impl Fn(usize) + Sync) -> Option<Panic> {
    let barrier = Barrier::new(threads);
    pool.run(threads, threads, &|task| {
        barrier.wait();
        then(task);
    })
}

#[test]
fn every_task_runs_once() {
    let mut pool = own_pool();
    for (threads, tasks) in [(2, 2), (2, 3), (5, 5), (3, 1000), (5, 17)] {
        let calls = counters(tasks);
        for _ in 0..100 {
            assert!(pool.run(threads, tasks, &|task| _ = calls[task].fetch_add(1, Relaxed)).is_none());
        }
        assert!(all_are(&calls, 100), "{tasks} tasks on {threads} threads");
    }
}

#[test]
fn ranges_cover_their_length_once() {
    for (len, grain) in [(0, 0), (1, 0), (7, 1), (100, 99), (100, 100), (4099, 3), (100_001, 1000)] {
        let calls = counters(len);
        split(len, grain, |range| {
            assert!(!range.is_empty());
            range.for_each(|at| _ = calls[at].fetch_add(1, Relaxed));
        });
        assert!(all_are(&calls, 1), "{len} by {grain}");
    }
}

#[test]
fn nested_and_concurrent_calls_run_every_task() {
    let calls = counters(64);
    let nest = || run(8, &|outer| run(8, &|inner| _ = calls[8 * outer + inner].fetch_add(1, Relaxed)));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..200).for_each(|_| nest()));
        }
    });
    assert!(all_are(&calls, 800));
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_workers() {
    let mut pool = own_pool();
    for guilty in 0..3 {
        let panic = meet(&mut pool, 3, |task| {
            if task == guilty {
                resume_unwind(Box::new(task));
            }
        });
        assert_eq!(panic.unwrap().downcast_ref(), Some(&guilty));
    }
    let panic = catch_unwind(|| run(4, &|_| resume_unwind(Box::new("passed on")))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"passed on"));
    assert!(!POOL.is_poisoned());
}

#[test]
fn idle_workers_sleep_and_the_next_job_wakes_them() {
    let mut pool = own_pool();
    for _ in 0..3 {
        assert!(meet(&mut pool, 3, |_| ()).is_none());
        let deadline = Instant::now() + Duration::from_secs(120);
        while !pool.workers.iter().all(|worker| worker.mailbox.asleep.load(SeqCst)) {
            assert!(Instant::now() < deadline, "a worker is still polling");
            thread::sleep(PATIENCE);
        }
    }
}
