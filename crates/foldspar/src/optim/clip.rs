//! Bounds on gradients. One that is a set of rows stays so.

use std::collections::HashSet;

use foldspar_core::formula;

use super::trainer::summed_rows;
use crate::Error;
use crate::autograd::Piece;
use crate::nn::Param;
use crate::ops::{Typing, named};
use crate::prelude::*;

options! {
    /// The options of [`clip_grad_norm_with`].
    pub struct ClipOptions {
        /// The order of the norm, 2 by default. It is above 0, and may be infinite.
        norm_type: f64 = 2.0,
        /// Makes a norm that is NaN or infinite an error, which leaves the gradients as they were.
        error_if_nonfinite: bool = false,
    }
}

/// Scales the gradients of `params` so that their Euclidean norm, as one vector, is at most `max_norm`. It returns
/// the norm that they had.
pub fn clip_grad_norm(params: &[Param], max_norm: f64) -> Result<f64> {
    clip_grad_norm_with(params, max_norm, ClipOptions::new())
}

/// [`clip_grad_norm`], with options.
pub fn clip_grad_norm_with(params: &[Param], max_norm: f64, options: ClipOptions) -> Result<f64> {
    named("clip_grad_norm", || {
        let p = options.norm_type;
        if !(max_norm >= 0.0 && p > 0.0) {
            let rule = "the bound must be 0 or more, and the order above 0";
            return Err(Error::value(
                "",
                format!("got a bound of {max_norm} on a norm of order {p}; {rule}"),
            ));
        }
        let gradients = Gradient::of(params)?;
        let wide = |values: &Tensor| values.to(values.dtype().promote(DType::F32));
        let norms = gradients.iter().map(|gradient| wide(&gradient.values).norm_dim(p, [], false).item());
        let norms: Vec<f64> = norms.chain([Ok(0.0)]).collect::<Result<_>>()?;
        let norm: f64 = Tensor::from_vec([norms.len()], norms).norm_dim(p, [], false).item()?;
        if options.error_if_nonfinite && !norm.is_finite() {
            return Err(Error::value("", format!("the norm of the gradients is {norm}; it must be finite")));
        }
        let factor = max_norm / (norm + 1e-6);
        if factor < 1.0 || factor.is_nan() {
            Gradient::change(gradients, |values| values.mul_(factor))?;
        }
        Ok(norm)
    })
}

/// Clamps each element of the gradients of `params` to at most `bound` either way.
pub fn clip_grad_value(params: &[Param], bound: f64) -> Result<()> {
    named("clip_grad_value", || {
        if bound.is_nan() || bound < 0.0 {
            return Err(Error::value("", format!("the bound is {bound}; it must be 0 or more")));
        }
        let clamp = |x: &mut Tensor| {
            x.map_("", Typing::Same, formula!(|x, bound| x.max(-bound).min(bound)), &[&bound])
        };
        Gradient::change(Gradient::of(params)?, clamp)
    })
}

struct Gradient {
    leaf: Tensor,
    /// The distinct rows that `values` belong to, unless they are dense.
    rows: Option<Tensor>,
    values: Tensor,
}

impl Gradient {
    /// Those that exist and are not empty, each once.
    fn of(params: &[Param]) -> Result<Vec<Gradient>> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        for leaf in
            params.iter().filter(|param| seen.insert(param.id())).map(Param::leaf).filter(Tensor::has_grad)
        {
            let (rows, values) = match summed_rows(&leaf)? {
                Some((rows, values)) => (Some(rows), values),
                None => (None, leaf.grad()?),
            };
            found.extend((values.numel() > 0).then_some(Gradient { leaf, rows, values }));
        }
        Ok(found)
    }

    /// Writes to all of `gradients`, or to none if there is no memory for that.
    fn change(mut gradients: Vec<Gradient>, write: impl Fn(&mut Tensor) -> Result<()>) -> Result<()> {
        // Once the leaves let go of the values, they can be written in place.
        gradients.iter().for_each(|gradient| gradient.leaf.zero_grad());
        let ready = gradients.iter_mut().try_for_each(|gradient| gradient.values.make_writable());
        let written =
            ready.and_then(|()| gradients.iter_mut().try_for_each(|gradient| write(&mut gradient.values)));
        for Gradient { leaf, rows, values } in gradients {
            leaf.keep_grad(match rows {
                Some(index) => Piece::Rows { index, values },
                None => Piece::Dense(values),
            })?;
        }
        written
    }
}
