use std::cell::Cell;

use foldspar::ErrorKind;
use foldspar::fold::{Arg, Fold, Node, Op, OpOptions};
use foldspar::prelude::*;

use crate::support::{assert_close, assert_error, assert_gradients, case_count, seeds};

const WIDTH: usize = 3;

fn batches(fold: &Fold<'_>) -> Vec<(String, usize)> {
    fold.schedule().batches().iter().map(|batch| (batch.op.clone(), batch.calls)).collect()
}

fn runs_of(fold: &Fold<'_>, op: &str) -> usize {
    batches(fold).iter().filter(|(name, _)| name == op).count()
}

/// A random graph that uses every kind of argument and op, over `[table, weight, row, other row]`.
fn random_graph(seed: u64, batched: bool, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let [table, weight, rows @ ..] = inputs else { unreachable!() };
    let mut fold = if batched { Fold::new() } else { Fold::unbatched() };
    let lookup = fold.op("lookup", |[word]| word.embedding(table));
    let constant = fold.op("constant", |[]| table.narrow(0, 0, 1).tanh());
    let mix = fold.op("mix", |[a, b]| Ok((a.linear(weight, None).add(b).tanh()?, a.mul(b)?)));
    let scale = fold.op("scale", |[x, factor]| x.mul(factor));
    let double = fold.op_with("double", OpOptions::new().rows(2), |[x]| {
        Tensor::stack(&[x.clone(), x.tanh()?], 1).flatten(0, 1)
    });
    let pool = fold.op_with("pool", OpOptions::new().rows(1), |[x]| {
        x.reshape([-1, 2, WIDTH as isize]).mean_dim(1, false)
    });

    let mut random = fastrand::Rng::with_seed(seed);
    let (mut nodes, mut results): (Vec<Node>, _) = (fold.add(lookup, [0.into()])?.into(), Vec::new());
    for step in 0..random.usize(1..60) {
        let mut pick = || -> Arg {
            if random.u8(..5) == 0 {
                (&rows[random.usize(..2)]).into()
            } else {
                nodes[random.usize(..nodes.len())].into()
            }
        };
        let (a, b) = (pick(), pick());
        match random.u8(..7) {
            0 => nodes.extend(fold.add(lookup, [random.usize(..4).into()])?),
            1 => nodes.extend(fold.add(constant, [])?),
            2 => nodes.extend(fold.add(scale, [a, Arg::shared(b)])?),
            3 => nodes.extend(fold.add(scale, [a, Arg::shared(random.i64(-1..2))])?),
            4 => {
                let [pair] = fold.add(double, [a])?;
                let [mixed, _] = fold.add(mix, [pair.into(), pair.into()])?;
                nodes.extend(fold.add(pool, [mixed.into()])?);
            }
            _ => nodes.extend(fold.add(mix, [a, b])?),
        }
        if step % 25 == 24 {
            results.push(fold.run(&nodes[nodes.len() - 1..])?);
        }
    }
    random.shuffle(&mut nodes);
    results.push(fold.run(&nodes[..nodes.len().div_ceil(2)])?);
    Ok(results)
}

fn graph_inputs(device: Device) -> Result<Vec<Tensor>> {
    [4, WIDTH, 1, 1]
        .iter()
        .map(|&rows| Ok(Tensor::rand_with([rows, WIDTH], (DType::F64, device)).sub(0.5)?.with_grad()))
        .collect()
}

#[test]
fn random_graphs_give_the_values_and_gradients_of_the_unbatched_twin() -> Result<()> {
    for (seed, device) in seeds(100) {
        foldspar::manual_seed(seed);
        let inputs = graph_inputs(device)?;
        let results = |batched| {
            let values = Tensor::cat(&random_graph(seed, batched, &inputs)?, 0)?;
            let loss =
                values.mul(Tensor::arange_with(0, values.numel(), 1, device).reshape(values.shape()))?;
            Ok([vec![values], foldspar::autograd::grad(&loss, &inputs.iter().collect::<Vec<_>>())?].concat())
        };
        let (batched, alone): (Result<Vec<Tensor>>, Result<Vec<Tensor>>) = (results(true), results(false));
        for (at, (got, want)) in batched?.iter().zip(&alone?).enumerate() {
            assert_close(got, want, &format!("seed {seed} on {device}, result {at}"));
        }
    }
    Ok(())
}

#[test]
fn gradients_through_a_fold_match_finite_differences() -> Result<()> {
    for seed in 0..case_count(5) {
        foldspar::manual_seed(seed);
        assert_gradients(&format!("seed {seed}"), &graph_inputs(Device::Cpu)?, &|inputs| {
            random_graph(seed, true, inputs)
        })?;
    }
    Ok(())
}

#[test]
fn an_op_that_can_wait_runs_once() -> Result<()> {
    let mut fold = Fold::new();
    let [classify, loss, step] = ["classify", "loss", "step"].map(|name| fold.op(name, |[x]| x.add(1)));
    let mut losses = Vec::new();
    for (start, length) in [(0, 2), (100, 5), (200, 3)] {
        let mut state: Arg = start.into();
        for _ in 0..length {
            let [score] = fold.add(classify, [state.clone()])?;
            losses.extend(fold.add(loss, [score.into()])?);
            state = fold.add(step, [state])?[0].into();
        }
    }
    let planned = fold.schedule();
    assert_eq!(["step", "classify", "loss"].map(|op| runs_of(&fold, op)), [5, 1, 1]);
    assert_eq!(fold.run(&losses)?, [2, 3, 102, 103, 104, 105, 106, 202, 203, 204]);
    assert_eq!(fold.schedule(), planned);
    Ok(())
}

#[test]
fn ops_that_feed_each_other_follow_the_longest_chain() -> Result<()> {
    let mut fold = Fold::new();
    let [a, b] = ["a", "b"].map(|name| fold.op(name, |[x]| x.add(1)));
    for (start, ops) in [(0, &[b, a, b][..]), (10, &[a, b, a, b]), (20, &[b])] {
        ops.iter().try_fold(Arg::from(start), |x, &op| fold.add(op, [x]).map(|[y]| y.into()))?;
    }
    let table = "batch  calls  op\n    1      1  a\n    2      3  b\n    3      2  a\n    4      2  b";
    assert_eq!(fold.schedule().to_string(), table);
    Ok(())
}

#[test]
fn equal_calls_are_computed_once_unless_the_op_opts_out() -> Result<()> {
    let row = Tensor::ones([1, 64])?;
    let mut fold = Fold::new();
    let apart = OpOptions::new().merge(false);
    let (same, noisy) =
        (fold.op("same", |[x]| x.neg()), fold.op_with("noisy", apart.clone(), |[x]| x.dropout(0.5, true)));
    let noise = fold.op_with("noise", apart, |[]| Tensor::rand([1, 64]));
    let mut add = || {
        Ok([fold.add(same, [row.clone().into()])?, fold.add(noisy, [(&row).into()])?, fold.add(noise, [])?]
            .concat())
    };
    let (first, second): (Result<Vec<Node>>, Result<Vec<Node>>) = (add(), add());
    assert_eq!(fold.run(&first?).ne(fold.run(&second?)).amax(1, false)?, [false, true, true]);
    let mut ran = batches(&fold);
    ran.sort();
    assert_eq!(
        ran,
        [("noise", 1), ("noise", 1), ("noisy", 2), ("same", 1)].map(|(op, calls)| (op.to_owned(), calls))
    );
    Ok(())
}

#[test]
fn a_tensor_is_not_merged_with_its_detached_self() -> Result<()> {
    let x = Tensor::ones([1, 1])?.with_grad();
    let mut fold = Fold::new();
    let triple = fold.op("triple", |[x]| x.mul(3));
    let nodes = [fold.add(triple, [x.detach().into()])?, fold.add(triple, [(&x).into()])?].concat();
    fold.run(&nodes).backward()?;
    assert_eq!(x.grad()?, [3.]);
    Ok(())
}

#[test]
fn calls_with_different_numbers_of_rows_share_a_batch() -> Result<()> {
    let mut fold = Fold::new();
    let negate = fold.op("negate", |[x]| x.neg());
    let args: [Arg; 4] =
        [Tensor::arange(1, 4, 1)?.into(), 7.into(), Tensor::arange(0, 0, 1)?.into(), 8.into()];
    let mut nodes = args.map(|arg| fold.add(negate, [arg]).unwrap()).concat();
    nodes.reverse();
    assert_eq!(fold.run(&nodes)?, [-8, -7, -1, -2, -3]);
    assert_eq!(runs_of(&fold, "negate"), 1);
    Ok(())
}

#[test]
fn a_shared_argument_arrives_once_and_splits_the_batch() -> Result<()> {
    let matrices = [Tensor::ones([2, 3])?, Tensor::full([2, 3], 2.0)?];
    let mut fold = Fold::new();
    let project = fold.op("project", |[x, matrix]| x.matmul(matrix).sum_dim(1, false));
    let mut nodes = Vec::new();
    for example in 0..6 {
        nodes.extend(fold.add(
            project,
            [Tensor::full([1, 2], example as f64)?.into(), Arg::shared(&matrices[example % 2])],
        )?);
    }
    assert_eq!(fold.run(&nodes)?, [0., 12., 12., 36., 24., 60.]);
    assert_eq!(runs_of(&fold, "project"), 2);
    Ok(())
}

#[test]
fn a_failed_run_can_be_repeated_and_redoes_nothing() -> Result<()> {
    let broken = Cell::new(true);
    let mut fold = Fold::new();
    let first = fold.op("first", |[x]| x.add(1));
    let second = fold.op("second", |[x]| if broken.replace(false) { x.reshape([9]) } else { x.mul(2) });
    let [x] = fold.add(first, [1.into()])?;
    let nodes = fold.add(second, [x.into()])?;
    assert_error(fold.run(&nodes), ErrorKind::Shape, &["fold op \"second\": reshape"]);
    assert_eq!(fold.run(&nodes)?, [4]);
    assert_eq!(runs_of(&fold, "first"), 1);
    Ok(())
}

#[test]
fn a_deep_chain_needs_no_stack() -> Result<()> {
    let start = Tensor::zeros([1])?.with_grad();
    let mut fold = Fold::new();
    let next = fold.op("next", |[x]| x.add(1));
    let mut nodes = fold.add(next, [(&start).into()])?.to_vec();
    for at in 0..49_999 {
        nodes.extend(fold.add(next, [nodes[at].into()])?);
    }
    fold.run(&nodes).backward()?;
    assert_eq!((fold.run(&nodes[49_999..]).item::<f32>()?, start.grad().item::<f32>()?), (50_000., 50_000.));
    Ok(())
}

#[test]
fn misuse_names_the_op_and_what_it_got() -> Result<()> {
    let mut other = Fold::new();
    let foreign_op = other.op("foreign", |[x]| x.neg());
    let [foreign] = other.add(foreign_op, [1.into()])?;
    let (narrow, wide) = (Tensor::ones([1, 2])?, Tensor::ones([1, 3])?);
    type Body = fn([&Tensor; 1]) -> Result<Vec<Tensor>>;
    let keep: Body = |[x]| Ok(vec![x.clone()]);
    #[rustfmt::skip]
    let cases: [(Body, [Arg; 2], ErrorKind, &[&str]); 8] = [
        (keep, [1.into(), foreign.into()], ErrorKind::Value, &["argument 0", "another fold"]),
        (keep, [1.into(), u64::MAX.into()], ErrorKind::Value, &["18446744073709551615", "int64"]),
        (keep, [1.into(), Tensor::full([], 1)?.into()], ErrorKind::Shape, &["0-dim", "unsqueeze"]),
        (keep, [(&narrow).into(), wide.into()], ErrorKind::Shape, &["argument 0", "[1, 2]", "[1, 3]"]),
        (keep, [1.into(), Tensor::ones([1])?.into()], ErrorKind::DType, &["int64", "float32"]),
        (|[x]| Ok(vec![x.sum_dim(0, true)?]), [1.into(), 2.into()], ErrorKind::Shape, &["[1]", "need 2 rows"]),
        (|[x]| Ok(vec![x.sum()?]), [1.into(), 2.into()], ErrorKind::Shape, &["shape []"]),
        (|[x]| x.chunk(2, 0), [1.into(), 2.into()], ErrorKind::Shape, &["2 outputs", "take 1"]),
    ];
    for (body, args, kind, words) in cases {
        let mut fold = Fold::new();
        let op: Op<1, 1> = fold.op("mine", body);
        let nodes: Result<Vec<[Node; 1]>> = args.into_iter().map(|arg| fold.add(op, [arg])).collect();
        assert_error(
            nodes.and_then(|nodes| fold.run(&nodes.concat())),
            kind,
            &[words, &["\"mine\""]].concat(),
        );
    }
    assert_error(Fold::new().add(foreign_op, [1.into()]), ErrorKind::Value, &["op is from another fold"]);
    assert_error(Fold::new().run(&[foreign]), ErrorKind::Value, &["Fold::run", "another fold"]);
    assert_error(other.run(&[]), ErrorKind::Value, &["no nodes"]);
    Ok(())
}

#[test]
fn the_unbatched_twin_fails_at_the_call_that_is_wrong() -> Result<()> {
    let table = Tensor::ones([2, 2])?;
    let mut fold = Fold::unbatched();
    let lookup = fold.op("lookup", |[word]| word.embedding(&table));
    assert_error(fold.add(lookup, [2.into()]), ErrorKind::Index, &["\"lookup\"", "embedding", "2"]);
    let nodes = fold.add(lookup, [1.into()])?;
    assert_eq!(fold.run(&nodes)?, [1., 1.]);
    Ok(())
}
