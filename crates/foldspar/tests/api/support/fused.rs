//! Compares the f32 kernel of a fused operation with its plain formula, which f64 takes.

use foldspar::prelude::*;

use super::assert_within;
use super::gradients::gradients;

/// The output of `function`, its gradients from a plain pass, and the gradients of those from a recorded one.
fn with_derivatives(
    inputs: &[Tensor],
    dtype: DType,
    function: &dyn Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let inputs: Vec<Tensor> = inputs.iter().map(|x| Ok(x.to(dtype)?.with_grad())).collect::<Result<_>>()?;
    let output = function(&inputs)?;
    let first = gradients(&inputs, std::slice::from_ref(&output), false)?;
    let second = gradients(&inputs, &gradients(&inputs, &[function(&inputs)?], true)?, false)?;
    [output].iter().chain(&first).chain(&second).map(|x| x.detach().to(DType::F32)).collect()
}

/// Asserts that the f32 kernels of `function` agree with its formula in f64, relative to the largest element.
pub fn assert_fused(
    what: &str,
    inputs: &[Tensor],
    function: &dyn Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    let [got, want] = [DType::F32, DType::F64].map(|dtype| with_derivatives(inputs, dtype, function));
    for (at, (got, want)) in got?.iter().zip(&want?).enumerate() {
        let largest = want.abs().max().item::<f64>()?.max(1.0);
        assert_within(got, want, 0.0, 2e-5 * largest, &format!("{what}: result {at}"));
    }
    Ok(())
}
