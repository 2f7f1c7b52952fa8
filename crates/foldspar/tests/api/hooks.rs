use std::sync::{Arc, Mutex};

use foldspar::autograd::{GradOptions, grad, grad_with};
use foldspar::nn::{Embedding, Linear};
use foldspar::prelude::*;
use foldspar::{ErrorKind, compile};

use crate::support::assert_error;

fn leaf() -> Tensor {
    Tensor::new([2], [1., 2.]).unwrap().with_grad()
}

/// The gradients that pass `x` from now on.
fn watch(x: &Tensor) -> Result<impl Fn() -> Vec<Vec<f32>> + use<>> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    x.register_hook(move |grad| grad.to_vec().map(|values| log.lock().unwrap().push(values)).map(|()| None))?;
    Ok(move || seen.lock().unwrap().clone())
}

#[test]
fn hooks_see_the_whole_gradient_once_and_replace_it_in_order() -> Result<()> {
    let x = leaf();
    let y = x.mul(2)?;
    let before = watch(&y)?;
    y.register_hook(|grad| grad.add(1).map(Some))?;
    let tenfold = y.register_hook(|grad| grad.mul(10).map(Some))?;
    let at_leaf = watch(&x)?;
    x.register_hook(|grad| grad.neg().map(Some))?;
    let loss = y.mul(&y).add(&y)?;

    loss.backward_with(GradOptions::new().retain_graph(true))?;
    assert_eq!((before(), at_leaf()), (vec![vec![5., 9.]], vec![vec![120., 200.]]));
    assert_eq!(x.grad()?, [-120., -200.]);

    tenfold.remove();
    tenfold.remove();
    assert_eq!(grad(&loss, &[&x])?[0], [-12., -20.]);
    assert_eq!(x.grad()?, [-120., -200.]);
    Ok(())
}

#[test]
fn a_retained_gradient_adds_up_after_the_hooks() -> Result<()> {
    let x = leaf();
    let y = x.mul(2)?;
    for tensor in [&x, &y] {
        tensor.retain_grad()?;
    }
    assert_eq!((x.retains_grad(), y.retains_grad(), y.has_grad()), (false, true, false));
    y.register_hook(|grad| grad.mul(3).map(Some))?;
    let keep = || GradOptions::new().retain_graph(true);
    y.backward_with(keep())?;
    y.mul(&y).backward_with(keep())?;
    assert_eq!(y.grad()?, [15., 27.]);
    let (other, before) = (leaf(), x.grad()?);
    grad_with(&y.mul(&other)?, &[&other], keep())?;
    assert_eq!(y.grad()?, [15., 27.]);
    grad_with(&y.mul(&y)?, &[&x], keep().create_graph(true))?;
    assert_eq!(y.grad()?, [27., 51.]);
    assert!(!y.grad()?.requires_grad());
    assert_eq!(x.grad()?.to_vec::<f32>()?, before.to_vec::<f32>()?);
    y.zero_grad();
    assert_error(y.grad(), ErrorKind::Gradient, &["no `backward`"]);
    assert_error(x.mul(2)?.grad(), ErrorKind::Gradient, &["retain_grad"]);
    Ok(())
}

#[test]
fn gradients_that_the_engine_keeps_in_parts_reach_a_hook_whole() -> Result<()> {
    let weight = Tensor::ones([8, 8])?.with_grad();
    let transposed = weight.t()?;
    transposed.register_hook(|grad| grad.mul(5).map(Some))?;
    Tensor::ones([1, 8]).matmul(&transposed).backward()?;
    assert_eq!(weight.grad()?, vec![5.; 64]);

    let table = Embedding::new(3, 1)?;
    let rows = watch(&table.weight.get())?;
    table.forward(&Tensor::new([2], [2, 2])?).backward()?;
    assert_eq!(rows(), [[0., 0., 2.]]);

    let layer = Linear::new(2, 1)?;
    let seen = watch(&layer.weight.get())?;
    let compiled = compile(|[x]| layer.forward(x));
    let [y] = compiled.call([&leaf()])?;
    y.backward()?;
    assert_eq!(seen(), [[1., 2.]]);
    Ok(())
}

#[test]
fn a_hook_is_differentiated_under_create_graph() -> Result<()> {
    let x = leaf();
    let y = x.mul(1)?;
    let squaring = y.register_hook(|grad| grad.mul(grad).map(Some))?;
    let slope = grad_with(&y.mul(&y)?, &[&x], GradOptions::new().create_graph(true))?.remove(0);
    squaring.remove();
    assert_eq!(grad(&slope, &[&x])?[0], [8., 16.]);
    Ok(())
}

#[test]
fn a_failing_hook_changes_no_gradient() -> Result<()> {
    type Hook = fn(&Tensor) -> Result<Option<Tensor>>;
    let cases: [(Hook, _, &[&str]); 3] = [
        (|grad| grad.sum().map(Some), ErrorKind::Gradient, &["register_hook", "[]", "[2]"]),
        (|grad| grad.to(DType::F64).map(Some), ErrorKind::Gradient, &["register_hook", "returned"]),
        (|grad| grad.reshape([3]).map(Some), ErrorKind::Shape, &["backward", "reshape"]),
    ];
    for (hook, kind, words) in cases {
        let (a, b) = (leaf(), leaf());
        let sum = a.add(&b)?;
        sum.retain_grad()?;
        b.register_hook(hook)?;
        assert_error(sum.backward(), kind, words);
        assert!(![a, b, sum].iter().any(Tensor::has_grad));
    }
    Ok(())
}

#[test]
fn only_a_recorded_tensor_outside_a_trace_can_be_watched() -> Result<()> {
    let plain = Tensor::ones([2])?;
    assert_error(plain.register_hook(|_| Ok(None)), ErrorKind::Gradient, &["register_hook", "require"]);
    assert_error(plain.retain_grad(), ErrorKind::Gradient, &["retain_grad", "require"]);
    let compiled = compile(|[x]| x.retain_grad().map(|()| [x.clone()]));
    assert_error(compiled.call([&leaf()]), ErrorKind::Value, &["retain_grad", "compiled"]);
    Ok(())
}

#[test]
fn a_hook_may_remove_itself_and_dies_with_its_graph() -> Result<()> {
    let (x, handle) = (leaf(), Arc::new(Mutex::new(None::<foldspar::autograd::RemovableHandle>)));
    let own = handle.clone();
    *handle.lock().unwrap() = Some(x.register_hook(move |grad| {
        own.lock().unwrap().iter().for_each(|own| own.remove());
        grad.mul(10).map(Some)
    })?);
    x.backward()?;
    x.backward()?;
    assert_eq!(x.grad()?, [11., 11.]);

    let captured = handle.clone();
    let late = x.register_hook(move |_| Ok(captured.lock().unwrap().as_ref().and(None)))?;
    drop(x);
    assert_eq!(Arc::strong_count(&handle), 1);
    late.remove();
    Ok(())
}

#[test]
fn a_view_that_changes_nothing_has_a_gradient_of_its_own() -> Result<()> {
    type View = fn(&Tensor) -> Result<Tensor>;
    let views: [(&str, View); 4] = [
        ("reshape", |x| x.reshape([2])),
        ("narrow", |x| x.narrow(0, 0, 2)),
        ("expand", |x| x.expand([2])),
        ("view_as", |x| x.view_as(x)),
    ];
    for (name, view) in views {
        let x = leaf();
        let y = view(&x)?;
        assert_eq!(grad(&y.mul(2).add(&x)?, &[&y])?[0], [2., 2.], "{name}");
        y.register_hook(|grad| grad.neg().map(Some))?;
        y.mul(2).add(&x).backward()?;
        assert_eq!(x.grad()?, [-1., -1.], "{name}");
    }
    Ok(())
}

#[test]
fn a_parameter_keeps_its_hooks_in_another_type() -> Result<()> {
    let layer = Linear::new(2, 1)?;
    let seen = watch(&layer.weight.get())?;
    layer.to(DType::F64)?;
    layer.forward(&leaf().to(DType::F64)?).backward()?;
    assert_eq!(seen(), [[1., 2.]]);
    Ok(())
}
