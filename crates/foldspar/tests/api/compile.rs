use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use foldspar::autograd::{GradOptions, grad, grad_with};
use foldspar::fold::Fold;
use foldspar::nn::{Buffer, Dropout, Embedding, Linear, Param};
use foldspar::optim::Sgd;
use foldspar::prelude::*;
use foldspar::{ErrorKind, compile, manual_seed, profile};

use crate::support::{assert_close, assert_error, seeds};

/// Random ops on two `[4, 4]` tensors, which reuse, view, broadcast and overwrite each other's results.
fn random_function(seed: u64, weight: &Param, [a, b]: [&Tensor; 2]) -> Result<[Tensor; 3]> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values = vec![a.clone(), b.clone(), weight.get()];
    for _ in 0..random.usize(1..40) {
        let [x, y] = [(); 2].map(|()| &values[values.len() - 1 - random.usize(..values.len().min(5))]);
        let next = match random.u8(..14) {
            0 => x.add(y).mul(0.5),
            1 => x.mul(y).tanh(),
            2 => x.sigmoid(),
            3 => x.t(),
            4 => x.matmul(y).div(4),
            5 => x.select(random.isize(0..2), 1).sub(y),
            6 => x.gt(y).where_cond(x, y.neg()),
            7 => Tensor::cat(&[x.narrow(0, 1, 3)?, y.narrow(0, 0, 1)?], 0),
            8 => x.softmax(1),
            9 => x.mean_dim(0, true).expand([4, 4]),
            10 => x.index_select(0, &Tensor::new([4], [3, 0, 0, 2])?),
            11 => x.to(DType::F32).to(DType::F64),
            12 => x.dropout(0.3, true),
            _ => {
                let mut copy = x.copy()?;
                copy.sub_(y).map(|()| copy)
            }
        };
        values.push(next?);
    }
    Ok([values.len() - 1, values.len() / 2, random.usize(..values.len())].map(|at| values[at].clone()))
}

#[test]
fn random_functions_give_the_values_and_gradients_that_they_give_uncompiled() -> Result<()> {
    for (seed, device) in seeds(150) {
        manual_seed(seed);
        let weight = Param::new(Tensor::randn_with([4, 4], (DType::F64, device))?);
        let compiled = compile(|inputs| random_function(seed, &weight, inputs));
        // The second call reuses the plan, on other values at another offset.
        for call in 0..2 {
            let both = Tensor::randn_with([3, 4, 4], (DType::F64, device))?.with_grad();
            let results = |function: &dyn Fn([&Tensor; 2]) -> Result<[Tensor; 3]>| {
                manual_seed(seed + call);
                let values =
                    Tensor::stack(&function([&both.select(0, call as isize)?, &both.select(0, 2).t()?])?, 0)?;
                let loss = values.mul(Tensor::rand_with(values.shape(), device))?;
                Ok([vec![values], grad(&loss, &[&both, &weight.get()])?].concat())
            };
            let got: Result<Vec<Tensor>> = results(&|inputs| compiled.call(inputs));
            for (at, (got, want)) in
                got?.iter().zip(&results(&|inputs| random_function(seed, &weight, inputs))?).enumerate()
            {
                assert_close(got, want, &format!("seed {seed} on {device}, call {call}, result {at}"));
            }
        }
    }
    Ok(())
}

#[test]
fn elementwise_chains_become_one_step_and_unused_work_none() -> Result<()> {
    let compiled = compile(|[x, y]| {
        x.matmul(y)?;
        x.sigmoid().mul(y.tanh()).add(x.gt(0).where_cond(y, 2.0)).sum()
    });
    let x = Tensor::ones([2, 2])?;
    assert_eq!(compiled.steps([&x, &x])?, ["fused", "sum"]);
    Ok(())
}

#[test]
fn work_on_weights_is_done_once_for_all_shapes_and_again_after_a_write() -> Result<()> {
    let scale = Param::new(Tensor::full([2], 4.0)?);
    let compiled = compile(|[x]| x.mul(scale.get().sqrt()));
    let call = |rows: usize| {
        let x = Tensor::ones([rows, 2])?;
        let (y, profile) = profile::record(|| no_grad(|| compiled.call([&x])));
        Ok((y?[0].max().item::<f32>()?, profile.events().iter().any(|event| event.op == "sqrt")))
    };
    assert_eq!(
        [call(1), call(1), call(3)],
        [Ok::<_, foldspar::Error>((2., true)), Ok((2., false)), Ok((2., false))]
    );
    scale.update(|scale| scale.fill_(9))?;
    assert_eq!([call(3)?, call(1)?], [(3., true), (3., false)]);
    scale.set(Tensor::full([1], 16.0)?);
    assert_eq!(call(3)?, (4., true));
    Ok(())
}

#[test]
fn a_function_is_traced_once_per_shape_and_old_plans_are_let_go() -> Result<()> {
    let traces = AtomicUsize::new(0);
    let compiled = compile(|[x]| {
        traces.fetch_add(1, Ordering::Relaxed);
        x.add(Tensor::ones([1 << 18]).narrow(0, 0, x.numel()))
    });
    let traces_for = |sizes: &[usize]| {
        sizes.iter().try_for_each(|&size| compiled.call([&Tensor::zeros([size])?]).map(drop))?;
        Ok::<_, foldspar::Error>(traces.swap(0, Ordering::Relaxed))
    };
    assert_eq!(traces_for(&[1, 2, 1, 2])?, 2);
    assert_eq!(traces_for(&Vec::from_iter(3..43))?, 40);
    assert_eq!([traces_for(&[42])?, traces_for(&[1])?], [0, 1]);
    Ok(())
}

#[test]
fn modes_and_buffers_are_read_at_each_call_and_buffers_written() -> Result<()> {
    let (dropout, total) = (Dropout::new(1.0)?, Buffer::new(Tensor::zeros([1])?));
    let compiled = compile(|[x]| {
        total.update(|total| total.add_(x))?;
        dropout.forward(&total.get())
    });
    let x = Tensor::ones([1])?;
    assert_eq!(compiled.call([&x])?[0], [0.]);
    dropout.eval();
    let [second] = compiled.call([&x])?;
    assert_eq!(compiled.call([&x])?[0], [3.]);
    assert_eq!(second, [2.]);
    Ok(())
}

#[test]
fn threads_share_a_compiled_function_and_keep_their_results() {
    let compiled = compile(|[x]| x.matmul(x).add(1).matmul(x));
    thread::scope(|scope| {
        for size in 1..5 {
            let compiled = &compiled;
            scope.spawn(move || {
                let call =
                    |value| compiled.call([&Tensor::full([size, size], value as f64).unwrap()]).unwrap();
                for (value, [y]) in (0..20usize).map(call).collect::<Vec<_>>().into_iter().enumerate() {
                    assert_eq!(y, vec![((size * value * value + 1) * size * value) as f64; size * size]);
                }
            });
        }
    });
}

#[test]
fn a_fold_runs_compiled_ops_on_batches_of_any_size() -> Result<()> {
    let (table, layer) = (Embedding::new(9, 16)?, Linear::new(16, 16)?);
    let step = |[state, word]: [&Tensor; 2]| layer.forward(state).add(table.forward(word)).tanh();
    let compiled = compile(step);
    let grads = |is_compiled: bool| {
        let mut fold = Fold::new();
        let op =
            fold.op("step", |inputs| if is_compiled { compiled.call(inputs) } else { Ok([step(inputs)?]) });
        let mut ends = Vec::new();
        for length in 1..6 {
            let mut state = fold.add(op, [Tensor::ones([1, 16])?.into(), length.into()])?;
            for word in 1..length {
                state = fold.add(op, [state[0].into(), word.into()])?;
            }
            ends.extend(state);
        }
        grad(&fold.run(&ends)?, &[&table.weight.get(), &layer.weight.get()])
    };
    grads(true)?
        .iter()
        .zip(&grads(false)?)
        .for_each(|(got, want)| assert_close(got, want, "a weight's gradient"));
    Ok(())
}

#[test]
fn compiled_functions_nest_and_take_gradients_inside() -> Result<()> {
    let cube = compile(|[x]| x.pow(3));
    let slope = compile(|[x]| grad_with(&cube.call([x])?[0], &[x], GradOptions::new().create_graph(true)));
    let x = Tensor::new([1], [2.])?.with_grad();
    let [y] = slope.call([&x])?;
    y.backward()?;
    assert_eq!((y.item::<f32>()?, x.grad().item::<f32>()?), (12., 12.));
    Ok(())
}

#[test]
fn what_a_plan_cannot_repeat_is_refused_with_the_cure() -> Result<()> {
    let (x, leaked) = (Tensor::ones([1])?.with_grad(), Mutex::new(None));
    let sgd = Mutex::new(Sgd::new([Param::new(x.clone())], 0.1)?);
    type Function<'a> = &'a (dyn Fn(&Tensor) -> Result<Tensor> + Sync);
    let cases: [(Function<'_>, ErrorKind, &[&str]); 5] = [
        (&|y| y.add(y.item::<f32>()?), ErrorKind::Value, &["item", "compile", "outside"]),
        (&|y| y.nonzero(), ErrorKind::Value, &["nonzero", "compile"]),
        (&|y| y.backward().map(|()| y.clone()), ErrorKind::Value, &["backward", "autograd::grad"]),
        (&|y| sgd.lock().unwrap().step().map(|()| y.clone()), ErrorKind::Value, &["Sgd", "outside"]),
        (&|y| y.mul(&x), ErrorKind::Gradient, &["captures", "Param"]),
    ];
    for (function, kind, words) in cases {
        assert_error(compile(|[y]| function(y)).call([&x]), kind, words);
    }
    let [y] = compile(|[y]| leaked.lock().unwrap().insert(y.clone()).exp()).call([&x])?;
    assert_error(
        grad_with(&y, &[&x], GradOptions::new().create_graph(true)),
        ErrorKind::Gradient,
        &["again"],
    );
    let placeholder = leaked.into_inner().unwrap().unwrap();
    assert_error(placeholder.neg(), ErrorKind::Value, &["neg", "trace"]);
    assert_error(x.detach().add_(&placeholder), ErrorKind::Value, &["add_", "trace"]);
    assert!(placeholder.to_string().contains("size=(1,)"));
    Ok(())
}
