//! Turns a product and what is fused with it into factors and one formula.

use foldspar_core::op::{Fused, Op};
use foldspar_core::{View, formula};

use super::matmul;
use crate::array::Array;
use crate::job::{Job, Outcome};
use crate::kernels::conv;
use crate::kernels::formula::{Arg, Formula, args_of};

/// `views` and `inputs` are the same operands.
pub fn fused(job: &Job, fused: &Fused, views: &[View<'_>], inputs: &[Array], output: &Array) -> Outcome {
    let (factors, added) = (&inputs[..fused.factors], inputs[..fused.factors].get(2));
    let mut epilogue = Formula::new(output.dtype);
    let Op::Conv { ref conv, result } = fused.product else {
        if let Some(addend) = added {
            epilogue = epilogue.then(formula!(|x, addend| x + addend), &[Arg::Previous, addend.into()]);
        }
        return matmul(job, &factors[0], &factors[1], with_rest(epilogue, fused, inputs), output);
    };
    if let Some(bias) = added {
        epilogue = conv::with_bias(epilogue, bias, output);
    }
    // The other inputs have a row for each pixel.
    let (shape, rank) = (output.shape(), output.rank());
    let (pixels, order) = (
        [&shape[..1], &shape[2..]].concat(),
        [0, rank - 1].into_iter().chain(1..rank - 1).collect::<Vec<_>>(),
    );
    let as_image = |matrix: &Array| matrix.unflatten(0, &pixels).permute(&order);
    let inputs: Vec<Array> =
        factors.iter().cloned().chain(inputs[fused.factors..].iter().map(as_image)).collect();
    conv::run(job, conv, result, factors, views[1].storage, with_rest(epilogue, fused, &inputs), output)
}

fn with_rest(mut epilogue: Formula, fused: &Fused, inputs: &[Array]) -> Formula {
    let inputs = fused.inputs(inputs);
    if let Some([scale, shift]) = inputs.scale_and_shift {
        epilogue = epilogue.then(
            formula!(|x, scale, shift| x * scale + shift),
            &[Arg::Previous, scale.into(), shift.into()],
        );
    }
    if let Some(residual) = inputs.residual {
        epilogue = epilogue.then(formula!(|x, residual| x + residual), &[Arg::Previous, residual.into()]);
    }
    if let Some([low, high]) = fused.bounds.map(|bounds| bounds.map(f64::from)) {
        epilogue = epilogue
            .then(formula!(|x, low, high| x.max(low).min(high)), &[Arg::Previous, low.into(), high.into()]);
    }
    let Some((map, position)) = &fused.map else { return epilogue };
    let (before, after) = inputs.others.split_at(*position);
    let tensors = before.iter().map(Arg::Array).chain([Arg::Previous]).chain(after.iter().map(Arg::Array));
    epilogue.then(map.program, &args_of(map, tensors))
}
