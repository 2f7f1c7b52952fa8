//! Compares gradients with finite differences.

use foldspar::Complex64;
use foldspar::autograd::{GradOptions, grad_with};
use foldspar::prelude::*;

/// Weights that turn an output into one number. `cotangent` in `recorder.py` gives the same.
fn cotangent(output: &Tensor) -> Result<Tensor> {
    let real =
        Tensor::arange(0, output.numel(), 1).mul(5).remainder(7).sub(2.5).div(4).reshape(output.shape());
    if output.is_complex() { real.mul(Complex64::new(1.0, 0.5)) } else { real }.to(output)
}

/// The real inner product of `a` and `b`.
fn inner(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.mul(b.conj()).sum().to(DType::F64)
}

/// The outputs in `picked`, weighted and summed.
fn weighted(outputs: &[Tensor], picked: &[usize]) -> Result<Tensor> {
    picked.iter().try_fold(Tensor::zeros_with([], DType::F64)?, |sum, &at| {
        sum.add(inner(&outputs[at], &cotangent(&outputs[at])?))
    })
}

fn recorded(tensors: &[Tensor]) -> Vec<usize> {
    (0..tensors.len()).filter(|&at| tensors[at].requires_grad()).collect()
}

/// The gradient of the weighted outputs for each input that requires one.
pub fn gradients(inputs: &[Tensor], outputs: &[Tensor], create_graph: bool) -> Result<Vec<Tensor>> {
    let leaves: Vec<&Tensor> = inputs.iter().filter(|input| input.requires_grad()).collect();
    let loss = weighted(outputs, &recorded(outputs))?;
    if !loss.requires_grad() {
        return leaves.iter().map(|leaf| leaf.zeros_like()).collect();
    }
    grad_with(&loss, &leaves, GradOptions::new().create_graph(create_graph))
}

/// Checks the first and second derivatives of `function`, in double precision, for each of `inputs` that requires
/// a gradient.
pub fn assert_gradients(
    what: &str,
    inputs: &[Tensor],
    function: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<()> {
    let widen = |input: &Tensor| {
        let is_float = input.dtype().to_real().is_floating_point();
        let mut wide =
            input.detach().to(if is_float { input.dtype().promote(DType::F64) } else { input.dtype() })?;
        wide.set_requires_grad(input.requires_grad());
        Ok(wide)
    };
    let inputs: Vec<Tensor> = inputs.iter().map(widen).collect::<Result<_>>()?;
    check(&format!("{what}: gradient"), &inputs, function)?;
    check(&format!("{what}: second gradient"), &inputs, &|inputs| gradients(inputs, &function(inputs)?, true))
}

/// Compares slopes along random directions, which any wrong element would change.
fn check(what: &str, inputs: &[Tensor], function: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>) -> Result<()> {
    const STEP: f64 = 1e-6;
    let mut random = fastrand::Rng::with_seed(7);
    let outputs = function(inputs)?;
    // All of them, so that an output that was wrongly cut from the graph shows.
    let picked: Vec<usize> =
        (0..outputs.len()).filter(|&at| outputs[at].dtype().to_real().is_floating_point()).collect();
    for (at, grad) in recorded(inputs).into_iter().zip(gradients(inputs, &outputs, false)?) {
        let direction = (0..grad.numel()).map(|_| Complex64::new(random.f64() - 0.5, random.f64() - 0.5));
        let direction = Tensor::from_vec(grad.shape(), direction.collect()).to(&grad)?;
        let moved = |step: f64| {
            let mut inputs = inputs.to_vec();
            inputs[at] = inputs[at].detach().add(direction.mul(step))?.with_grad();
            weighted(&function(&inputs)?, &picked).item::<f64>()
        };
        let (got, want) =
            (inner(&grad, &direction).item::<f64>()?, (moved(STEP)? - moved(-STEP)?) / (2.0 * STEP));
        assert!(
            (got - want).abs() <= 1e-6 + 1e-5 * want.abs(),
            "{what} of input {at}: the slope is {got}, not {want}"
        );
    }
    Ok(())
}
