//! Loss functions.

use foldspar_core::formula;
use foldspar_core::op::Program;
use foldspar_macros::chain;

use super::{Typing, not_negative, probability};
use crate::prelude::*;
use crate::{Error, Operand};

/// How the losses of single elements become one number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Their sum, over the size of the first dimension. It makes [`Tensor::kl_div`] the mean divergence.
    BatchMean,
    /// They stay as they are.
    None,
}

impl Reduction {
    pub(crate) fn apply(self, losses: Tensor) -> Result<Tensor> {
        match self {
            Reduction::Mean => losses.mean(),
            Reduction::Sum => losses.sum(),
            Reduction::BatchMean => losses.sum().div(losses.shape().first().copied().unwrap_or(1)),
            Reduction::None => Ok(losses),
        }
    }
}

options! {
    /// The options of [`Tensor::cross_entropy`] and [`Tensor::nll_loss`]. A [`Reduction`] can stand for them.
    pub struct ClassLossOptions {
        /// How the losses become one number. The mean is weighted, and leaves ignored targets out.
        reduction: Reduction = Reduction::Mean,
        /// A weight for each class.
        weight: Option<Tensor> = None,
        /// The target that counts for nothing, -100 by default.
        ignore_index: i64 = -100,
        /// The share of each target that is spread evenly over all classes.
        label_smoothing: f64 = 0.0,
    }
}

impl From<Reduction> for ClassLossOptions {
    fn from(reduction: Reduction) -> ClassLossOptions {
        ClassLossOptions::new().reduction(reduction)
    }
}

#[chain]
impl Tensor {
    /// The cross entropy of these logits, `[classes]` or `[batch, classes, ..]`. `target` holds class indices and
    /// lacks that dimension, or holds probabilities and has the same shape.
    pub fn cross_entropy(&self, target: &Tensor, options: impl Into<ClassLossOptions>) -> Result<Tensor> {
        super::labelled("cross_entropy", || {
            self.log_softmax(isize::from(self.dim() > 1))?.nll_loss(target, options)
        })
    }

    /// [`Tensor::cross_entropy`] of log-probabilities.
    pub fn nll_loss(&self, target: &Tensor, options: impl Into<ClassLossOptions>) -> Result<Tensor> {
        let options = options.into();
        super::labelled("nll_loss", || class_loss(self, target, &options))
    }

    /// The squared difference from `target`.
    pub fn mse_loss(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        self.loss("mse_loss", formula!(|x, y| (x - y) * (x - y)), &[target], reduction)
    }

    /// The absolute difference from `target`.
    pub fn l1_loss(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        super::labelled("l1_loss", || reduction.apply(self.sub(target).abs()?))
    }

    /// Half the squared difference over `beta` within `beta` of `target`, and a line of slope 1 beyond.
    pub fn smooth_l1_loss(&self, target: &Tensor, beta: f64, reduction: Reduction) -> Result<Tensor> {
        let program = formula!(|x, y, beta| {
            let (gap, size) = (x - y, (x - y).abs());
            size.lt(beta).select(0.5 * gap * gap / beta, size - 0.5 * beta)
        });
        self.loss(
            "smooth_l1_loss",
            program,
            &[target, &not_negative("smooth_l1_loss", "beta", beta)?],
            reduction,
        )
    }

    /// Half the squared difference within `delta` of `target`, and a line of slope `delta` beyond.
    pub fn huber_loss(&self, target: &Tensor, delta: f64, reduction: Reduction) -> Result<Tensor> {
        if delta.is_nan() || delta <= 0.0 {
            return Err(Error::value("huber_loss", format!("`delta` is {delta}; it must be above 0")));
        }
        let program = formula!(|x, y, delta| {
            let (gap, size) = (x - y, (x - y).abs());
            size.lt(delta).select(0.5 * gap * gap, delta * (size - 0.5 * delta))
        });
        self.loss("huber_loss", program, &[target, &delta], reduction)
    }

    /// The terms of the Kullback-Leibler divergence of the probabilities `target` from these log-probabilities.
    /// With `log_target`, both are logarithms.
    pub fn kl_div(&self, target: &Tensor, log_target: bool, reduction: Reduction) -> Result<Tensor> {
        let program = if log_target {
            formula!(|x, y| y.exp() * (y - x))
        } else {
            formula!(|x, y| y.eq(0.0).select(0.0, y * y.log()) - y * x)
        };
        self.loss("kl_div", program, &[target], reduction)
    }

    /// The negative log-likelihood of the counts `target` under Poisson rates of `exp(self)`, without its constant.
    pub fn poisson_nll_loss(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        self.loss("poisson_nll_loss", formula!(|x, y| x.exp() - y * x), &[target], reduction)
    }

    /// The reduction of an elementwise formula.
    pub(crate) fn loss(
        &self,
        name: &'static str,
        program: &'static Program,
        others: &[&dyn Operand],
        reduction: Reduction,
    ) -> Result<Tensor> {
        super::labelled(name, || reduction.apply(self.map(name, Typing::Float, program, others)?))
    }
}

fn class_loss(scores: &Tensor, target: &Tensor, options: &ClassLossOptions) -> Result<Tensor> {
    let dim = isize::from(scores.dim() > 1);
    let (classes, smoothing) = (scores.size(dim)?, probability("", options.label_smoothing)?);
    let weighted = match &options.weight {
        Some(weight) if weight.shape() != [classes] => {
            return Err(Error::shape(
                "",
                format!("the weight has shape {}; it must be [{classes}]", weight.shape()),
            ));
        }
        Some(weight) => scores.transpose(dim, -1).mul(weight).transpose(dim, -1)?,
        None => scores.clone(),
    };
    if target.is_floating_point() && target.shape() == scores.shape() {
        let smoothed = target.mul(1.0 - smoothing).add(smoothing / classes as f64);
        return options.reduction.apply(weighted.mul(smoothed).sum_dim(dim, false).neg()?);
    }
    let mut wanted = scores.shape().clone();
    wanted.dims_mut().remove(dim as usize);
    if *target.shape() != wanted {
        let (scores, got) = (scores.shape(), target.shape());
        return Err(Error::shape(
            "",
            format!("the target is {got} for scores of {scores}; class indices must be {wanted}"),
        ));
    }
    let target =
        if target.dtype() == DType::U8 { target.to(DType::I64)? } else { target.as_index("nll_loss")? };
    let ignored = target.eq(options.ignore_index)?;
    let target = target.masked_fill(&ignored, 0)?;
    let mut losses = weighted.gather(dim, &target.unsqueeze(dim)?).squeeze_dim(dim)?;
    if smoothing > 0.0 {
        losses =
            losses.mul(1.0 - smoothing).add(weighted.sum_dim(dim, false).mul(smoothing / classes as f64))?;
    }
    let losses =
        losses.map("nll_loss", Typing::Same, formula!(|x, ignored| ignored.select(0.0, -x)), &[&ignored])?;
    if options.reduction != Reduction::Mean {
        return options.reduction.apply(losses);
    }
    // In f32 at least: a half type cannot hold the sum of a large batch, or count it.
    let wide = losses.dtype().promote(DType::F32);
    let counts = match &options.weight {
        Some(weight) => weight.index_select(0, &target.flatten(0, -1)?).reshape(target.shape()).to(wide),
        None => Tensor::ones_with([], (wide, losses.device())),
    };
    losses.to(wide).sum().div(counts.masked_fill(&ignored, 0).sum()).to(losses.dtype())
}
