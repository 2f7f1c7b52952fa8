//! Freezing a parameter takes nothing from it. The expected values are PyTorch's.

use foldspar::compile;
use foldspar::nn::{Embedding, EmbeddingOptions, Param};
use foldspar::optim::{Sgd, clip_grad_value};
use foldspar::prelude::*;

fn param() -> Result<Param> {
    Tensor::new([2], [1., 2.]).map(Param::new)
}

#[test]
fn a_gradient_is_clipped_applied_and_cleared_while_frozen() -> Result<()> {
    let w = param()?;
    let mut optimizer = Sgd::new([w.clone()], 0.5)?;
    w.get().pow(2).backward()?;
    w.set_requires_grad(false);
    assert_eq!(w.grad()?, [2., 4.]);
    clip_grad_value(std::slice::from_ref(&w), 3.0)?;
    optimizer.step()?;
    assert_eq!(w.get(), [0., 0.5]);
    assert!(!w.get().requires_grad());
    optimizer.zero_grad();
    optimizer.step()?;
    w.set_requires_grad(true);
    assert_eq!(w.get(), [0., 0.5]);
    assert!(!w.get().has_grad());
    Ok(())
}

#[test]
fn rows_of_a_frozen_table_are_applied() -> Result<()> {
    let table = Embedding::from_pretrained_with(Tensor::ones([3, 1])?, EmbeddingOptions::new().sparse(true))?;
    table.forward(&Tensor::new([2], [2i64, 2])?).backward()?;
    table.set_requires_grad(false);
    Sgd::new(table.parameters(), 1.0)?.step()?;
    assert_eq!(table.weight.get().reshape([3])?, [1., 1., -1.]);
    Ok(())
}

#[test]
fn only_passes_that_find_it_thawed_add_to_its_gradient() -> Result<()> {
    let w = param()?;
    let scale = compile(|[x]| x.mul(w.get()).map(|y| [y]));
    let x = Tensor::full([2], 100.)?.with_grad();
    let (early, late) = (w.get().mul(2)?, w.get().mul(3)?);
    w.get().backward()?;
    for trains in [true, false] {
        w.set_requires_grad(trains);
        scale.call([&x])?[0].backward()?;
    }
    early.backward()?;
    assert_eq!((w.grad()?.to_vec::<f32>()?, x.grad()?.to_vec::<f32>()?), (vec![101.; 2], vec![2., 4.]));
    w.set_requires_grad(true);
    late.backward()?;
    assert_eq!(w.grad()?, [104., 104.]);
    Ok(())
}

#[test]
fn hooks_and_being_frozen_outlast_new_values() -> Result<()> {
    type Change = fn(&Param) -> Result<()>;
    let changes: [(Change, f32); 4] = [
        (|w| w.get().add(1).map(|new| w.set(new)), 20.),
        (|w| w.update(|w| w.add(1).map(|new| *w = new)), 20.),
        (|w| w.get().to(DType::F64).map(|new| w.set(new)), 10.),
        (|w| w.update(|w| w.to(DType::F64).map(|new| *w = new)), 10.),
    ];
    for (change, expected) in changes {
        let w = param()?;
        w.get().register_hook(|grad| grad.mul(10).map(Some))?;
        w.get().backward()?;
        w.set_requires_grad(false);
        change(&w)?;
        assert!(!w.get().requires_grad());
        w.set_requires_grad(true);
        w.get().backward()?;
        assert_eq!(w.grad()?, [expected; 2]);
    }
    Ok(())
}

#[test]
fn computed_weights_pass_gradients_on_until_they_are_frozen() -> Result<()> {
    let (w, source) = (param()?, param()?);
    let computed = source.get().mul(3)?;
    let put = || {
        w.update(|w| {
            *w = computed.clone();
            Ok(())
        })
    };
    put()?;
    w.get().backward()?;
    assert_eq!(source.grad()?, [3., 3.]);
    w.set_requires_grad(false);
    put()?;
    assert!(!w.get().requires_grad());
    w.set_requires_grad(true);
    w.get().backward()?;
    assert_eq!(w.grad()?, [1., 1.]);
    assert_eq!(source.grad()?, [3., 3.]);
    Ok(())
}
