//! The engine, on exported models and on functions.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use std::{fs, thread};

use foldspar::ErrorKind;
use foldspar::prelude::*;
use foldspar_serve::{Answer, Engine, Failure, Options, Port, Request, Source, Ticket};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../foldspar/tests/golden");
const PATIENCE: Duration = Duration::from_secs(30);

fn path(name: &str) -> String {
    format!("{GOLDEN}/{}{name}.pt2", if name.contains('/') { "" } else { "served/" })
}

/// One worker, and a budget that a slow machine cannot use up.
fn lone() -> Options {
    Options::new().workers(1).latency_budget(PATIENCE)
}

fn start(name: &str, options: Options) -> Engine {
    Engine::start(Source::file(path(name)), options).unwrap()
}

fn function(body: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Source {
    let port = |name| [Port::new(name, DType::F32, [None, Some(4)])];
    Source::function(port("x"), port("y"), move |inputs| Ok(vec![body(&inputs[0])?]))
}

fn filled(rows: usize, value: f32) -> Request {
    Request::new([Tensor::full([rows, 4], value).unwrap()])
}

fn ids(values: &[i64]) -> Request {
    Request::new([Tensor::new([1, values.len()], values).unwrap()])
}

struct Pending(Receiver<Result<Answer, Failure>>, #[expect(dead_code)] Ticket);

impl Pending {
    fn new(engine: &Engine, request: Request) -> Pending {
        let (sender, receiver) = channel();
        Pending(receiver, engine.submit(request, move |outcome| drop(sender.send(outcome))).unwrap())
    }

    fn wait(self) -> Result<Answer, Failure> {
        self.0.recv_timeout(PATIENCE).unwrap()
    }
}

/// Keeps the only worker in a reply until the sender is dropped.
fn hold(engine: &Engine, request: Request) -> Sender<()> {
    let ((release, released), (enter, entered)) = (channel(), channel());
    let _ticket = engine.submit(request, move |_| _ = (enter.send(()), released.recv())).unwrap();
    entered.recv_timeout(PATIENCE).unwrap();
    release
}

/// The outcomes of `requests` that all wait in the queue at once.
fn together(engine: &Engine, requests: &[Request]) -> Vec<Result<Answer, Failure>> {
    let held = hold(engine, requests[0].clone());
    let pending: Vec<Pending> =
        requests.iter().map(|request| Pending::new(engine, request.clone())).collect();
    drop(held);
    pending.into_iter().map(Pending::wait).collect()
}

fn batch_sizes(outcomes: &[Result<Answer, Failure>]) -> Vec<usize> {
    outcomes.iter().map(|outcome| outcome.as_ref().map_or(0, |answer| answer.batch_size)).collect()
}

fn eventually(is_true: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn batched_answers_are_pytorchs() -> Result<()> {
    let calls = foldspar::io::load(format!("{GOLDEN}/models/mlp.safetensors"))?;
    let request = |call| Ok(Request::named([("x", calls.get(&format!("{call}.in.x"))?)]));
    let outcomes = together(&start("models/mlp", lone()), &(0..4).map(request).collect::<Result<Vec<_>>>()?);
    // They have 2, 5, 1 and 2 rows, and the export allows 8.
    assert_eq!(batch_sizes(&outcomes), [3, 3, 3, 1]);
    for (call, outcome) in outcomes.into_iter().enumerate() {
        let error: f64 =
            outcome.unwrap().outputs[0].sub(calls.get(&format!("{call}.out.0"))?).abs().max().item()?;
        assert!(error < 1e-5, "call {call} is off by {error}");
    }
    Ok(())
}

#[test]
fn only_models_whose_rows_are_independent_are_batched() {
    let file = |name| Source::file(path(name));
    let port = |name, dtype| [Port::new(name, dtype, [None, Some(4)])];
    let labels = Source::function(port("x", DType::F32), port("is_outlier", DType::Bool), |inputs| {
        Ok(vec![inputs[0].sub(inputs[0].mean_dim(0, true)?).gt(100)?])
    });
    let cases = [
        ("elementwise", file("double"), 32),
        ("sizes left to the exporter", file("lookup"), 32),
        ("a bound in the export", file("four_or_more"), 12),
        ("a fixed first size", file("wide"), 1),
        ("an output without rows", file("models/dynamic"), 1),
        ("a sum along the rows", file("running_total"), 1),
        ("a maximum that seldom matters", file("silenced_by_any"), 1),
        ("state", file("counter"), 1),
        ("an elementwise function", function(|x| x.tanh()), 32),
        ("a function that centres", function(|x| x.sub(x.mean_dim(0, true)?)), 1),
        ("a function that counts rows", function(|x| x.mul(x.shape()[0] as f64)), 1),
        ("labels alone, which agree by chance", labels, 1),
    ];
    for (name, source, max_batch) in cases {
        assert_eq!(Engine::start(source, lone()).unwrap().stats().max_batch, max_batch, "{name}");
    }
}

#[test]
fn a_batch_keeps_to_its_limits() {
    let cases = [
        ("no limit", lone(), [4, 4, 4, 4]),
        ("rows", lone().max_batch(3), [3, 3, 3, 1]),
        ("time", lone().latency_budget(Duration::ZERO), [1, 1, 1, 1]),
    ];
    for (name, options, sizes) in cases {
        assert_eq!(
            batch_sizes(&together(&start("double", options), &vec![filled(1, 1.); 4])),
            sizes,
            "{name}"
        );
    }
}

#[test]
fn only_requests_of_equal_inner_sizes_share_a_batch() {
    let outcomes = together(&start("lookup", lone()), &[ids(&[1]), ids(&[2, 3]), ids(&[4]), ids(&[5, 6, 7])]);
    assert_eq!(batch_sizes(&outcomes), [2, 1, 2, 1]);
    assert_eq!(outcomes[2].as_ref().unwrap().outputs[0], [4., -4.]);
}

#[test]
fn a_bad_index_fails_its_own_request_alone() {
    let outcomes = together(&start("lookup", lone()), &[1, 2, 10, 4, -1, 6].map(|id| ids(&[id])));
    for (id, outcome) in [1., 2., 10., 4., -1., 6.].into_iter().zip(outcomes) {
        match outcome {
            Ok(answer) => assert_eq!(answer.outputs[0], [id, -id]),
            Err(Failure::Invalid(error)) => {
                assert!(!(0.0..10.0).contains(&id) && error.kind() == ErrorKind::Index)
            }
            Err(other) => panic!("{id}: {other}"),
        }
    }
}

#[test]
fn a_batch_does_not_hide_a_request_with_too_few_rows() {
    let outcomes = together(&start("four_or_more", lone()), &[filled(4, 1.), filled(1, 2.), filled(4, 3.)]);
    assert_eq!(batch_sizes(&outcomes), [2, 0, 2]);
    assert!(outcomes[1].as_ref().unwrap_err().to_string().contains("at least 4"));
}

#[test]
fn a_panic_fails_its_own_request_alone() {
    let source = function(|x| if x.max().item::<f32>()? == 13. { panic!("unlucky") } else { x.neg() });
    let engine = Engine::start(source, lone()).unwrap();
    let outcomes = together(&engine, &[filled(1, 1.), filled(1, 13.), filled(1, 2.)]);
    assert!(matches!(&outcomes[1], Err(Failure::Internal(error)) if error.message().contains("unlucky")));
    assert_eq!(outcomes[0].as_ref().unwrap().outputs[0], [-1.; 4]);
    assert_eq!(outcomes[2].as_ref().unwrap().outputs[0], [-2.; 4]);
    assert_eq!(engine.run(filled(1, 3.)).unwrap().outputs[0], [-3.; 4]);
}

#[test]
fn inputs_that_do_not_fit_are_refused_with_the_cause() -> Result<()> {
    let (engine, x) = (start("double", lone()), Tensor::ones([1, 4])?);
    let cases = [
        (Request::new([]), "got 0 inputs"),
        (Request::named([("y", x.clone())]), "there is no input \"y\""),
        (Request::named([("x", x.clone()), ("x", x.clone())]), "twice"),
        (Request::named::<&str>([]), "\"x\" is missing"),
        (Request::new([x.to(DType::I64)?]), "got dtype int64"),
        (Request::new([Tensor::ones([4])?]), "got shape [4]"),
        (Request::new([Tensor::ones([1, 5])?]), "got shape [1, 5]"),
    ];
    for (request, cause) in cases {
        let Err(Failure::Invalid(error)) = engine.run(request) else { panic!("{cause} was not refused") };
        assert!(error.message().contains(cause) && error.message().contains("x: float32 [-1, 4]"), "{error}");
    }
    assert_eq!(engine.stats().invalid, 7);
    Ok(())
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let cases = [
        (Source::file(path("absent")), lone(), "absent.pt2"),
        (Source::file(path("models/unsupported")), lone(), "lacks"),
        (Source::file(path("double")), lone().workers(0), "0 workers"),
        (Source::file(path("double")), lone().max_queue(0), "max_queue"),
        (Source::file(path("double")), lone().device(Device::Gpu(63)), "no device gpu:63"),
        (function(|x| x.sum()), lone(), "expected y: float32 [-1, 4]"),
        (function(|_| panic!("at once")), lone(), "at once"),
    ];
    for (source, options, cause) in cases {
        let error = Engine::start(source, options).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_warm_up_that_is_interrupted_anywhere_fails_rather_than_turn_batching_off() {
    thread_local!(static KERNELS_LEFT: Cell<usize> = const { Cell::new(0) });
    let is_interrupted = || KERNELS_LEFT.replace(KERNELS_LEFT.get().saturating_sub(1)) == 0;
    for source in [Source::file(path("double")), function(|x| x.tanh())] {
        let mut attempts = (0..).map(|kernels| {
            KERNELS_LEFT.set(kernels);
            foldspar::bindings::interruptible(is_interrupted, || Engine::start(source.clone(), lone()))
        });
        assert!(attempts.next().unwrap().unwrap_err().to_string().contains("interrupted"));
        assert_eq!(attempts.find_map(Result::ok).unwrap().stats().max_batch, 32, "{source:?}");
    }
}

#[test]
fn a_full_queue_refuses_and_a_withdrawn_request_makes_room() {
    let engine = start("double", lone().max_queue(2));
    let held = hold(&engine, filled(1, 0.));
    let [first, second] = [1., 2.].map(|value| Pending::new(&engine, filled(1, value)));
    assert_eq!(engine.submit(filled(1, 3.), drop).unwrap_err(), Failure::Overloaded);
    drop(first);
    let third = Pending::new(&engine, filled(1, 3.));
    drop(held);
    assert_eq!(
        [second, third].map(|it| it.wait().unwrap().outputs[0].max().item::<f32>().unwrap()),
        [4., 6.]
    );
    let stats = engine.stats();
    assert_eq!((stats.answered, stats.overloaded, stats.withdrawn, stats.batches), (3, 1, 1, 2));
}

#[test]
fn a_deadline_ends_a_request_that_waits_or_runs() {
    let steps = |count: i64| Request::new([Tensor::full([], count).unwrap()]);
    let (engine, soon) = (start("spin", lone()), Duration::from_millis(20));
    let held = hold(&engine, steps(1));
    assert_eq!(engine.run(steps(1).timeout(soon)).unwrap_err(), Failure::TimedOut);
    drop(held);
    assert_eq!(Pending::new(&engine, steps(i64::MAX).timeout(soon)).wait().unwrap_err(), Failure::TimedOut);
    assert_eq!(engine.run(steps(5).timeout(Duration::MAX)).unwrap().outputs[0], [5]);
    assert_eq!(engine.stats().timed_out, 2);
}

#[test]
fn workers_run_side_by_side() {
    let barrier = Barrier::new(3);
    let source = function(move |x| {
        if x.max().item::<f32>()? == 13. {
            barrier.wait();
        }
        Ok(x.clone())
    });
    let engine = Engine::start(source, lone().workers(3).max_batch(1)).unwrap();
    assert!([(); 3].map(|()| Pending::new(&engine, filled(1, 13.))).into_iter().all(|it| it.wait().is_ok()));
}

#[test]
fn calls_of_a_model_with_state_take_turns_and_the_warm_up_leaves_no_trace() {
    let engine = start("counter", Options::new().workers(4));
    let count = || engine.run(filled(1, 0.)).unwrap().outputs[0].max().item::<i64>().unwrap();
    let mut counts: Vec<i64> = thread::scope(|scope| {
        let callers = [(); 4].map(|()| scope.spawn(|| [(); 50].map(|()| count())));
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=200));
}

#[test]
fn reloads_under_load_fail_no_request_and_mix_no_versions() {
    let file = format!("{}/reloaded.pt2", env!("CARGO_TARGET_TMPDIR"));
    let contents = ["triple", "double"].map(|name| fs::read(path(name)).unwrap());
    fs::write(&file, &contents[1]).unwrap();
    let engine = Engine::start(Source::file(&file), Options::new().workers(2)).unwrap();
    let is_done = Arc::new(AtomicBool::new(false));
    let callers = [1., 2., 3.].map(|value| {
        let (engine, is_done) = (engine.clone(), is_done.clone());
        thread::spawn(move || {
            while !is_done.load(Ordering::Relaxed) {
                let Answer { outputs, version, .. } = engine.run(filled(1, value)).unwrap();
                let wanted = [value * if version % 2 == 1 { 2. } else { 3. }; 4];
                assert!(outputs.iter().all(|output| *output == wanted), "version {version}: {outputs:?}");
            }
        })
    });
    for (version, content) in (2..22).zip(contents.iter().cycle()) {
        fs::write(&file, &content[..content.len() / 2]).unwrap();
        assert_eq!(engine.reload(Source::file(&file)).unwrap_err().kind(), ErrorKind::Format);
        fs::write(&file, content).unwrap();
        assert_eq!(engine.reload(Source::file(&file)), Ok(version));
    }
    is_done.store(true, Ordering::Relaxed);
    callers.into_iter().for_each(|caller| caller.join().unwrap());
    assert_eq!(engine.stats().failed_reloads, 20);
}

#[test]
fn a_waiting_request_is_answered_by_its_own_version_even_after_the_engine_is_dropped() {
    let alive = Arc::new(());
    let witness = Arc::downgrade(&alive);
    let engine = start("double", lone());
    let held = hold(&engine, filled(1, 0.));
    let old = Pending::new(&engine, filled(1, 1.));
    engine.reload(function(move |x| x.add(Arc::strong_count(&alive) as f64 * 10.))).unwrap();
    let new = Pending::new(&engine, filled(1, 1.));
    drop((engine, held));
    assert_eq!([old, new].map(|it| it.wait().unwrap().outputs[0].max().item::<f32>().unwrap()), [2., 11.]);
    eventually(|| witness.strong_count() == 0);
}
