use std::thread;

use foldspar::ErrorKind;
use foldspar::autograd::{self, Function, GradOptions, grad, grad_with, is_grad_enabled, with_grad_enabled};
use foldspar::prelude::*;

use crate::support::{assert_close, assert_error, assert_gradients, case_count};

fn leaf<const N: usize>(values: [f64; N]) -> Tensor {
    Tensor::new([N], values).unwrap().with_grad()
}

#[test]
fn gradients_add_up_until_they_are_forgotten() -> Result<()> {
    let x = leaf([1., 2.]);
    assert!(!x.has_grad());
    x.mul(&x).backward()?;
    let first = x.grad()?;
    x.mul(3).backward()?;
    assert_eq!(x.grad()?, [5., 7.]);
    assert_eq!(first, [2., 4.]);
    x.zero_grad();
    assert_error(x.grad(), ErrorKind::Gradient, &["no `backward`"]);
    Ok(())
}

#[test]
fn a_seed_weights_the_result_and_is_left_alone() -> Result<()> {
    let (x, seed) = (leaf([1., 2.]), Tensor::new([2], [10., 1.])?);
    x.add(&x).add(&x).backward_with(GradOptions::new().gradient(seed.clone()))?;
    assert_eq!(x.grad()?, [30., 3.]);
    assert_eq!(seed, [10., 1.]);
    let misshapen = GradOptions::new().gradient(Tensor::ones([3])?);
    assert_error(x.backward_with(misshapen), ErrorKind::Shape, &["backward", "[3]", "[2]"]);
    Ok(())
}

#[test]
fn a_second_pass_needs_a_retained_graph_and_a_failed_one_changes_no_leaf() -> Result<()> {
    let x = leaf([0., 0.]);
    let y = x.exp().add(&x)?;
    y.backward_with(GradOptions::new().retain_graph(true))?;
    y.backward()?;
    assert_error(y.backward(), ErrorKind::Gradient, &["exp", "retain_graph"]);
    assert_eq!(x.grad()?, [4., 4.]);
    Ok(())
}

#[test]
fn grad_reaches_any_tensor_and_touches_no_leaf() -> Result<()> {
    let (x, unused) = (leaf([1., 2.]), leaf([5.]));
    let square = x.mul(&x)?;
    let grads = grad(&square.mul(&square)?, &[&square, &unused])?;
    assert_eq!(grads[0], [2., 8.]);
    assert_eq!(grads[1], [0.]);
    assert!(!x.has_grad());
    // The pass stopped at `square`, so the values saved below it are still there.
    square.backward()?;
    assert_eq!(x.grad()?, [2., 4.]);
    Ok(())
}

#[test]
fn grad_reaches_a_transposed_weight_and_the_weight_itself() -> Result<()> {
    let weight = Tensor::ones([2, 3])?.with_grad();
    let turned = weight.t()?;
    let grads = grad(&Tensor::new([1, 3], [1., 2., 3.]).matmul(&turned)?, &[&turned, &weight])?;
    assert_eq!(grads[0], [1., 1., 2., 2., 3., 3.]);
    assert_eq!(grads[1], [1., 2., 3., 1., 2., 3.]);
    Ok(())
}

#[test]
fn gradients_go_to_any_order() -> Result<()> {
    let x = leaf([2.]);
    let mut derivative = x.pow(4)?;
    for want in [32., 48., 48., 24.] {
        derivative = grad_with(&derivative, &[&x], GradOptions::new().create_graph(true))?.remove(0);
        assert_eq!(derivative, [want]);
    }
    Ok(())
}

#[test]
fn integers_carry_gradients_through_exact_ops_only() -> Result<()> {
    let x = Tensor::new([2, 2], [1, 2, 3, 4])?.with_grad();
    x.matmul(&x.t()?).sub(x.mul(2).neg()).select(0, 0).sum().backward()?;
    assert_eq!((x.grad()?.dtype(), x.grad().to_vec::<i32>()?), (DType::I32, vec![7, 10, 1, 2]));
    for (name, result) in [("div", x.div(2)), ("mul", x.mul(0.5)), ("exp", x.exp()), ("max", x.max())] {
        assert_error(result, ErrorKind::Gradient, &[name, "integers carry gradients"]);
    }
    assert!(!x.gt(2)?.requires_grad() && !x.argmax()?.requires_grad());
    Ok(())
}

#[test]
fn a_gradient_has_the_type_of_its_tensor() -> Result<()> {
    let x = leaf([1., 2.]);
    x.mul(Tensor::from_vec([2, 1], vec![3f64, 4.])).backward()?;
    assert_close(&x.grad()?, &Tensor::new([2], [7., 7.])?, "an f32 leaf of an f64 product");
    assert!(!x.to(DType::I64)?.requires_grad());
    Ok(())
}

#[test]
fn no_grad_belongs_to_its_thread_and_ends_with_its_scope() -> Result<()> {
    let x = leaf([1.]);
    no_grad(|| {
        assert!(!(&x + 1).requires_grad());
        assert!(with_grad_enabled(true, || &x + 1).requires_grad());
        assert!(thread::scope(|scope| scope.spawn(|| &x + 1).join().unwrap()).requires_grad());
    });
    assert!(std::panic::catch_unwind(|| no_grad(|| panic!("on purpose"))).is_err());
    assert!(is_grad_enabled());
    assert_error(no_grad(|| &x + 1).backward(), ErrorKind::Gradient, &["backward", "no_grad"]);
    Ok(())
}

#[test]
fn writes_are_recorded_and_cannot_spoil_saved_values() -> Result<()> {
    let mut x = leaf([0., 0.]);
    let mut y = x.exp()?;
    y.mul_(3)?;
    y += &x;
    assert_error(x.add_(1), ErrorKind::Gradient, &["add_", "leaf", "no_grad"]);
    let square = x.add(2).mul(&x)?;
    no_grad(|| x.fill_(9))?;
    y.add(square).backward()?;
    assert_eq!(x.grad()?, [6., 6.]);
    Ok(())
}

#[test]
fn a_graph_a_million_ops_deep_runs_backward_and_drops() {
    let deep = || {
        let x = leaf([1.]);
        let chain = || (0..500_000).try_fold(x.clone(), |y, _| y.neg().mul(-1));
        chain().backward().unwrap();
        assert_eq!(x.grad().unwrap(), [1.]);
        drop(chain().unwrap());
    };
    thread::Builder::new().stack_size(256 << 10).spawn(deep).unwrap().join().unwrap();
}

#[test]
fn graphs_cross_threads_and_share_leaves() -> Result<()> {
    let x = leaf([1., 2.]);
    let shared = (0..100).try_fold(x.clone(), |y, _| y.add(0))?;
    let work = |factor: i32| {
        x.mul(factor).backward()?;
        shared.mul(factor)
    };
    let parts = thread::scope(|scope| {
        [1, 2, 3].map(|factor| scope.spawn(move || work(factor))).map(|part| part.join().unwrap())
    });
    Tensor::cat(&parts.into_iter().collect::<Result<Vec<_>>>()?, 0).backward()?;
    assert_eq!(x.grad()?, [12., 12.]);
    Ok(())
}

/// Rows, slices, products and dense gradients wait in different forms before they are added.
#[test]
fn every_mix_of_contributions_adds_up() -> Result<()> {
    for seed in 0..case_count(30) {
        foldspar::manual_seed(seed);
        let uses = |inputs: &[Tensor]| {
            let (x, mut random) = (&inputs[0], fastrand::Rng::with_seed(seed));
            let mut one = || match random.u8(..6) {
                0 => x.index_select(0, &Tensor::new([2], [random.i64(0..6), random.i64(0..6)])?),
                1 => x.narrow(random.isize(0..2), random.isize(0..3), random.usize(0..4)),
                2 => Tensor::cat(&x.chunk(3, random.isize(0..2))?, 1),
                3 => x.select(0, random.isize(0..6)).linear(x, None),
                4 => x.narrow(0, 1, 2).matmul(x),
                _ => x.neg(),
            };
            (0..=seed % 7).map(|_| one().tanh()).collect()
        };
        assert_gradients(&format!("seed {seed}"), &[Tensor::randn([6, 6])?.with_grad()], &uses)?;
    }
    Ok(())
}

#[test]
fn contributions_that_outgrow_their_gradient_are_added_on_the_way() -> Result<()> {
    let (table, row) = (Tensor::zeros([64, 64])?.with_grad(), Tensor::ones([1, 64])?);
    let index = Tensor::arange(0, 64, 1)?;
    let uses = (0..600).map(|step| match step % 50 {
        0 => table.index_select(0, &index).sum(),
        1 => table.narrow(0, 0, 32).sum().add(table.narrow(0, 32, 32).sum()),
        _ => row.linear(&table, None).sum(),
    });
    Tensor::stack(&uses.collect::<Result<Vec<_>>>()?, 0).backward()?;
    assert_eq!(table.grad()?, vec![600.; 64 * 64]);
    Ok(())
}

/// `[a * b, a + b]`, with a gradient that can be told to be wrong.
struct ProductAndSum(fn(Vec<Option<Tensor>>) -> Vec<Option<Tensor>>);

impl Function for ProductAndSum {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].mul(&inputs[1])?, inputs[0].add(&inputs[1])?])
    }

    fn backward(&self, inputs: &[Tensor], _: &[Tensor], grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let by = |other: &Tensor| grads[0].mul(other).add(&grads[1]).map(Some);
        Ok(self.0(vec![by(&inputs[1])?, by(&inputs[0])?]))
    }
}

#[test]
fn a_users_op_has_its_own_gradient_of_any_order() -> Result<()> {
    let inputs = [leaf([1., 2.]), leaf([3., 5.])];
    let call = |inputs: &[Tensor]| autograd::apply(ProductAndSum(|grads| grads), &[&inputs[0], &inputs[1]]);
    assert_gradients("both outputs", &inputs, &call)?;
    call(&inputs)?[0].backward()?;
    assert_eq!(inputs[0].grad()?, [3., 5.]);
    Ok(())
}

#[test]
fn a_users_op_that_gives_unfit_gradients_is_named() -> Result<()> {
    let x = leaf([1., 2.]);
    let backward = |function| autograd::apply(function, &[&x, &x])?[1].backward();
    assert_error(
        backward(ProductAndSum(|_| vec![None])),
        ErrorKind::Gradient,
        &["ProductAndSum", "1 gradients for 2"],
    );
    let misshapen = ProductAndSum(|_| vec![None, Tensor::ones([3]).ok()]);
    assert_error(backward(misshapen), ErrorKind::Shape, &["ProductAndSum", "[3]", "[2]"]);
    Ok(())
}

#[test]
fn an_operator_panics_with_the_methods_message() -> Result<()> {
    let (a, b) = (Tensor::ones([2])?, Tensor::ones([3])?);
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| &a + &b)).unwrap_err();
    assert_eq!(panic.downcast_ref::<String>(), Some(&a.add(&b).unwrap_err().to_string()));
    Ok(())
}
