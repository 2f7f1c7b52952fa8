//! Losses for targets that are each the probability of a yes.

use foldspar_core::formula;
use foldspar_core::op::{Expr, Program};
use foldspar_macros::chain;

use super::{Typing, labelled, log_sigmoid, named};
use crate::prelude::*;
use crate::{Error, Operand};

options! {
    /// The options of [`Tensor::binary_cross_entropy`] and its form with logits. A [`Reduction`] can stand for them.
    pub struct BinaryLossOptions {
        /// How the losses become one number.
        reduction: Reduction = Reduction::Mean,
        /// A factor for each loss, which broadcasts to the input.
        weight: Option<Tensor> = None,
        /// A factor for the part of each loss that is due to a yes, which broadcasts to the input. It is for the
        /// form with logits.
        pos_weight: Option<Tensor> = None,
    }
}

impl From<Reduction> for BinaryLossOptions {
    fn from(reduction: Reduction) -> BinaryLossOptions {
        BinaryLossOptions::new().reduction(reduction)
    }
}

#[chain]
impl Tensor {
    /// The cross entropy of these probabilities and those of `target`. Each logarithm counts as at least -100.
    pub fn binary_cross_entropy(
        &self,
        target: &Tensor,
        options: impl Into<BinaryLossOptions>,
    ) -> Result<Tensor> {
        const NAME: &str = "binary_cross_entropy";
        let options = options.into();
        if options.pos_weight.is_some() {
            return Err(Error::value(NAME, "got a `pos_weight`; only the form with logits takes one"));
        }
        // A trace has no values to check.
        for (what, values) in
            [("input", self), ("target", target)].into_iter().filter(|(_, x)| !x.is_placeholder())
        {
            let is_outside = formula!(|x| (x.ge(0.0) * x.le(1.0)).eq(0.0));
            let count = named(NAME, || values.map(NAME, Typing::Bool, is_outside, &[]).sum().item::<i64>())?;
            if count > 0 {
                let rule = "all must be probabilities, so apply `sigmoid` or use the form with logits";
                return Err(Error::value(
                    NAME,
                    format!("{count} of the {what}'s values are not from 0 to 1; {rule}"),
                ));
            }
        }
        // Near 0 and 1, PyTorch's slope is `(x - y) * 1e12`. `fixed` is `x` without its gradient.
        let program = formula!(|x, y, fixed| {
            let is_extreme = (fixed * (1.0 - fixed)).lt(1e-12);
            let (p, steep) =
                (is_extreme.select(fixed, x), is_extreme.select((x - fixed) * (fixed - y) * 1e12, 0.0));
            (y - 1.0) * bounded((-p).log1p()) - y * bounded(p.log()) + steep
        });
        self.binary_loss(NAME, program, target, &self.detach(), &options)
    }

    /// [`Tensor::binary_cross_entropy`] of the sigmoid of these logits, computed without overflow.
    pub fn binary_cross_entropy_with_logits(
        &self,
        target: &Tensor,
        options: impl Into<BinaryLossOptions>,
    ) -> Result<Tensor> {
        let options = options.into();
        let program = formula!(|x, y, yes| (1.0 - y) * x - (1.0 + (yes - 1.0) * y) * log_sigmoid(x));
        let yes = options.pos_weight.as_ref().map_or(&1.0 as &dyn Operand, |weight| weight);
        self.binary_loss("binary_cross_entropy_with_logits", program, target, yes, &options)
    }

    fn binary_loss(
        &self,
        name: &'static str,
        program: &'static Program,
        target: &Tensor,
        third: &dyn Operand,
        options: &BinaryLossOptions,
    ) -> Result<Tensor> {
        labelled(name, || {
            let shape = self.shape();
            if target.shape() != shape {
                return Err(Error::shape(
                    "",
                    format!("the target is {}; it must be {shape}", target.shape()),
                ));
            }
            for weight in options.weight.iter().chain(&options.pos_weight) {
                weight.expand(shape)?;
            }
            let losses = self.map(name, Typing::Float, program, &[target, third])?;
            options
                .reduction
                .apply(options.weight.iter().try_fold(losses, |losses, weight| losses.mul(weight))?)
        })
    }
}

fn bounded(log: Expr<'_>) -> Expr<'_> {
    log.lt(-100.0).select(-100.0, log)
}
