//! Scaled dot-product attention.

use foldspar_core::formula;
use foldspar_core::op::{Attention, Op};
use foldspar_macros::chain;

use super::{Typing, compute_type, dropout_factors, named, probability};
use crate::autograd::is_recorded;
use crate::dispatch::dispatch;
use crate::prelude::*;
use crate::{Error, Shape};

const NAME: &str = "scaled_dot_product_attention";

options! {
    /// The options of [`Tensor::scaled_dot_product_attention_with`].
    pub struct AttentionOptions {
        /// Broadcasts to `[.., queries, keys]`. A bool mask is true where a query may look; a float one is added to
        /// the scores.
        attn_mask: Option<Tensor> = None,
        /// The probability of dropping each weight.
        dropout_p: f64 = 0.0,
        /// Lets query `i` see only the keys up to `i`, whatever the mask allows.
        is_causal: bool = false,
        /// The factor of the scores, by default one over the root of the queries' width.
        scale: Option<f64> = None,
        /// Lets the keys and values have fewer heads, in dimension -3, of which each serves a run of query heads.
        enable_gqa: bool = false,
    }
}

#[chain]
impl Tensor {
    /// `softmax(self @ keyᵀ / √width) @ value`, for `[.., queries, width]`, `[.., keys, width]` and `[.., keys, _]`.
    /// Leading dimensions broadcast. A query that sees no key gives zeros.
    pub fn scaled_dot_product_attention(&self, key: &Tensor, value: &Tensor) -> Result<Tensor> {
        self.scaled_dot_product_attention_with(key, value, AttentionOptions::new())
    }

    /// [`Tensor::scaled_dot_product_attention`], with options.
    pub fn scaled_dot_product_attention_with(
        &self,
        key: &Tensor,
        value: &Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        named(NAME, || {
            let Call { op, inputs, shape } = Call::new([self, key, value], &options)?;
            let inputs: Vec<&Tensor> = inputs.iter().collect();
            // The kernel gives no gradient for the mask.
            let is_fused = inputs.iter().all(|input| input.dtype() == DType::F32 && input.numel() > 0)
                && !is_recorded(&inputs[3..]);
            if is_fused {
                dispatch(NAME, Op::Attention(op), &inputs)?
            } else {
                plain_attention(&op, &inputs)?.0
            }
            .reshape(shape)
            .to(self.dtype())
        })
    }
}

/// The attention of operands of four dimensions, and its weights.
pub(crate) fn attention_with_weights(
    operands: [&Tensor; 3],
    options: &AttentionOptions,
) -> Result<(Tensor, Tensor)> {
    let Call { op, inputs, .. } = Call::new(operands, options)?;
    let (output, weights) = plain_attention(&op, &inputs.iter().collect::<Vec<_>>())?;
    Ok((output.to(operands[0].dtype())?, weights.to(operands[0].dtype())?))
}

/// The formula of [`Op::Attention`], and the weights of the values.
pub(crate) fn plain_attention(op: &Attention, inputs: &[&Tensor]) -> Result<(Tensor, Tensor)> {
    let (q, [mask, dropout]) = (inputs[0], op.optional(inputs));
    let [k, v] = [inputs[1], inputs[2]].map(|x| with_heads(x, q.shape()[1]));
    let mut scores = q.matmul(&k.transpose(2, 3)?).mul(op.scale)?;
    if let Some(mask) = mask {
        scores = scores.add(mask)?;
    }
    if op.is_causal {
        let [query, key] =
            [2, 3].map(|axis| Tensor::arange_with(0, scores.shape()[axis], 1, scores.device()));
        scores = scores.masked_fill(&query.unsqueeze(1).lt(key)?, f64::NEG_INFINITY)?;
    }
    let is_blind = scores.ne(f64::NEG_INFINITY).sum_dim(3, true).eq(0)?;
    let mut weights = scores.masked_fill(&is_blind, 0).softmax(3).masked_fill(&is_blind, 0)?;
    if let Some(factors) = dropout {
        weights = weights.mul(factors)?;
    }
    Ok((weights.matmul(&v?)?, weights))
}

/// `x` with each of its heads, in dimension -3, repeated so that there are `heads`.
fn with_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let (mut sizes, axis) = (x.shape().to_vec(), x.dim() - 3);
    if sizes[axis] == heads {
        return Ok(x.clone());
    }
    sizes.insert(axis + 1, heads / sizes[axis]);
    x.unsqueeze(-3).expand(sizes).flatten(-4, -3)
}

/// The terms that `mask` adds to scores of `dtype`. A bool one adds `-inf` where it equals `hides`.
pub(crate) fn additive_mask(mask: &Tensor, hides: bool, dtype: DType) -> Result<Tensor> {
    match mask.dtype() {
        DType::Bool => {
            let program = formula!(|mask, hides| mask.eq(hides).select(f64::NEG_INFINITY, 0.0));
            mask.map(NAME, Typing::Exactly(dtype), program, &[&hides])
        }
        other if other.is_floating_point() => mask.to(dtype),
        other => Err(Error::dtype("", format!("a mask is {other}; it must be bool or floating-point"))),
    }
}

/// Checked operands in the form that [`Attention`] describes, though perhaps empty or f64.
struct Call {
    op: Attention,
    inputs: Vec<Tensor>,
    /// That of the result that the user expects.
    shape: Shape,
}

impl Call {
    fn new([q, k, v]: [&Tensor; 3], options: &AttentionOptions) -> Result<Call> {
        let dtype = compute_type(q)?;
        if let Some(other) = [k, v].into_iter().find(|other| other.dtype() != q.dtype()) {
            let (query, other) = (q.dtype(), other.dtype());
            return Err(Error::dtype("", format!("got {query} and {other}; the operands need one dtype")));
        }
        let (batch, groups) = batch_and_groups([q.shape(), k.shape(), v.shape()], options.enable_gqa)?;
        let heads = batch.last().copied().unwrap_or(1);
        let outer = &batch[..batch.len().saturating_sub(1)];
        let stacked = |x: &Tensor, heads: usize, matrix: &[usize]| {
            let sizes = [outer, &[heads], matrix].concat();
            x.expand(&sizes).reshape([outer.iter().product(), heads, matrix[0], matrix[1]])
        };
        let mut inputs = Vec::new();
        for (x, heads) in [(q, heads), (k, groups), (v, groups)] {
            let is_repeated = x.dim() > 2 && x.size(-3)? != 1;
            let x = if is_repeated { with_heads(x, heads)? } else { x.clone() };
            inputs.push(stacked(&x.to(dtype)?, heads, &x.shape()[x.dim() - 2..])?);
        }
        let scores = [q.size(-2)?, k.size(-2)?];
        if let Some(mask) = &options.attn_mask {
            let (got, wanted) = (mask.shape(), Shape::from([&batch[..], &scores].concat()));
            if got.broadcast("", &wanted).ok().as_ref() != Some(&wanted) {
                return Err(Error::shape(
                    "",
                    format!("the mask has shape {got}; it must broadcast to {wanted}"),
                ));
            }
            inputs.push(stacked(&additive_mask(mask, false, dtype)?.contiguous()?, heads, &scores)?);
        }
        let has_dropout = probability("", options.dropout_p)? > 0.0;
        if has_dropout {
            let shape = inputs[0].shape().with(3, scores[1]);
            inputs.push(dropout_factors(NAME, shape, options.dropout_p, &inputs[0])?);
        }
        let scale = options.scale.unwrap_or(1.0 / (q.size(-1)?.max(1) as f64).sqrt());
        let op = Attention {
            scale,
            is_causal: options.is_causal,
            has_mask: options.attn_mask.is_some(),
            has_dropout,
            is_nan_if_blind: false,
            is_mask_filling: false,
        };
        Ok(Call { op, inputs, shape: [&batch[..], &[scores[0], v.size(-1)?]].concat().into() })
    }
}

/// The leading sizes of the result, and how many heads the keys and values need.
fn batch_and_groups([q, k, v]: [&Shape; 3], is_grouped: bool) -> Result<(Shape, usize)> {
    let refuse =
        |rule: &str| Error::shape("", format!("got queries of {q}, keys of {k} and values of {v}; {rule}"));
    let (q, k, v) = match (&q[..], &k[..], &v[..]) {
        ([q @ .., _, width], [k @ .., keys, key_width], [v @ .., values, _])
            if (width, keys) == (key_width, values) =>
        {
            (q, k, v)
        }
        _ => return Err(refuse("they must be [.., queries, width], [.., keys, width] and [.., keys, _]")),
    };
    let [heads, key_heads, value_heads] = [q, k, v].map(|sizes| sizes.last().copied().unwrap_or(1));
    let mut batch = Shape::from(q);
    for (sizes, count) in [(k, key_heads), (v, value_heads)] {
        let mut sizes = Shape::from(sizes);
        if is_grouped && count > 1 && heads > 0 && heads % count == 0 {
            sizes = sizes.with(sizes.len() - 1, 1);
        }
        let rule =
            "their leading sizes must broadcast, or with `enable_gqa` the heads must divide the queries'";
        batch = batch.broadcast("", &sizes).map_err(|_| refuse(rule))?;
    }
    foldspar_core::Layout::check("", &batch)?;
    let heads = batch.last().copied().unwrap_or(1);
    Ok((batch, if key_heads == value_heads { key_heads } else { heads }))
}
