//! Attention with several heads.

use super::norm::{constant, values};
use super::{Linear, LinearOptions, Mode, Param, init};
use crate::Error;
use crate::ops::{additive_mask, attention_with_weights, named, probability};
use crate::prelude::*;

const NAME: &str = "MultiheadAttention";

options! {
    /// The options of [`MultiheadAttention`].
    pub struct MultiheadAttentionOptions {
        /// The probability of dropping each weight while training.
        dropout: f64 = 0.0,
        /// Whether the projections have biases, as they do by default.
        bias: bool = true,
        /// The width of the keys, if it is not that of the queries.
        kdim: Option<usize> = None,
        /// The width of the values, if it is not that of the queries.
        vdim: Option<usize> = None,
        /// Whether a batch is `[batch, length, width]`. By default it is `[length, batch, width]`.
        batch_first: bool = false,
    }
}

options! {
    /// Which keys each query must not see. A bool mask is true where it hides a key, which is the opposite of
    /// [`AttentionOptions::attn_mask`]; a float one is added to the scores. All that are set apply.
    pub struct AttentionMasks {
        /// `[queries, keys]` or `[batch * heads, queries, keys]`.
        attn_mask: Option<Tensor> = None,
        /// `[batch, keys]`, or `[keys]` for one sequence.
        key_padding_mask: Option<Tensor> = None,
        /// Hides from query `i` the keys after `i`. It is faster than a mask that does the same.
        is_causal: bool = false,
    }
}

/// Projects queries, keys and values, attends with each head, and projects the result. An input without the batch
/// dimension is one sequence. A query that sees no key attends to nothing, where PyTorch may give NaN.
///
/// ```
/// use foldspar::nn::{AttentionMasks, MultiheadAttention};
/// use foldspar::prelude::*;
///
/// let (layer, x) = (MultiheadAttention::new(8, 2)?, Tensor::randn([5, 3, 8])?);
/// assert_eq!(layer.forward(&x, &x, &x, &AttentionMasks::new().is_causal(true))?.shape(), [5, 3, 8]);
/// # Ok::<(), foldspar::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct MultiheadAttention {
    /// `[3 * width, width]`, if the three inputs have one width.
    pub in_proj_weight: Option<Param>,
    /// `[width, width]`, if they do not.
    pub q_proj_weight: Option<Param>,
    /// `[width, kdim]`, if they do not.
    pub k_proj_weight: Option<Param>,
    /// `[width, vdim]`, if they do not.
    pub v_proj_weight: Option<Param>,
    /// `[3 * width]`.
    pub in_proj_bias: Option<Param>,
    /// The last projection.
    pub out_proj: Linear,
    heads: usize,
    dropout: f64,
    batch_first: bool,
    mode: Mode,
}

impl MultiheadAttention {
    /// A layer whose `heads` share `width` features evenly.
    pub fn new(width: usize, heads: usize) -> Result<MultiheadAttention> {
        MultiheadAttention::with(width, heads, MultiheadAttentionOptions::new())
    }

    /// [`MultiheadAttention::new`], with options.
    pub fn with(
        width: usize,
        heads: usize,
        options: MultiheadAttentionOptions,
    ) -> Result<MultiheadAttention> {
        if width == 0 || width.checked_rem(heads) != Some(0) {
            let rule = "both must be above 0, and the heads must divide the width";
            return Err(Error::value(NAME, format!("got a width of {width} and {heads} heads; {rule}")));
        }
        let [kdim, vdim] = [options.kdim, options.vdim].map(|dim| dim.unwrap_or(width));
        let is_packed = kdim == width && vdim == width;
        let weight = |wanted: bool, shape: [usize; 2]| {
            wanted.then(|| init::xavier_uniform(shape, 1.0).map(Param::new)).transpose()
        };
        named(NAME, || {
            let out_proj = Linear::with(width, width, LinearOptions::new().bias(false))?;
            Ok(MultiheadAttention {
                in_proj_weight: weight(is_packed, [3 * width, width])?,
                q_proj_weight: weight(!is_packed, [width, width])?,
                k_proj_weight: weight(!is_packed, [width, kdim])?,
                v_proj_weight: weight(!is_packed, [width, vdim])?,
                in_proj_bias: constant(options.bias, [3 * width], 0.0)?,
                out_proj: Linear { bias: constant(options.bias, [width], 0.0)?, ..out_proj },
                heads,
                dropout: probability(NAME, options.dropout)?,
                batch_first: options.batch_first,
                mode: Mode::default(),
            })
        })
    }

    /// What each query gathers from `value`. It has the shape of `query`.
    pub fn forward(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: &AttentionMasks,
    ) -> Result<Tensor> {
        named(NAME, || {
            let ([q, k, v], options) = self.prepare([query, key, value], masks)?;
            self.merge(&q.scaled_dot_product_attention_with(&k, &v, options)?, query)
        })
    }

    /// [`MultiheadAttention::forward`], more slowly, and the weights of each head: `[batch, heads, queries, keys]`,
    /// without the batch for one sequence. PyTorch by default gives their mean over the heads.
    pub fn forward_with_weights(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: &AttentionMasks,
    ) -> Result<(Tensor, Tensor)> {
        named(NAME, || {
            let (operands, options) = self.prepare([query, key, value], masks)?;
            let (output, weights) = attention_with_weights(operands.each_ref(), &options)?;
            Ok((self.merge(&output, query)?, if query.dim() == 2 { weights.select(0, 0)? } else { weights }))
        })
    }

    /// The projected inputs as `[batch, heads, length, _]`, and how to attend with them.
    fn prepare(
        &self,
        inputs: [&Tensor; 3],
        masks: &AttentionMasks,
    ) -> Result<([Tensor; 3], AttentionOptions)> {
        let [query, key, value] = inputs.map(Tensor::shape);
        let (rank, batch_axis) = (query.len(), usize::from(!self.batch_first));
        let fits = (2..=3).contains(&rank) && key.len() == rank && value.len() == rank;
        if !fits || key[..rank - 1] != value[..rank - 1] || rank == 3 && query[batch_axis] != key[batch_axis]
        {
            let form = if self.batch_first { "[batch, length, width]" } else { "[length, batch, width]" };
            let rule =
                format!("all must be {form} with one batch size or none, and the last two of one length");
            return Err(Error::shape(
                "",
                format!("got queries of {query}, keys of {key} and values of {value}; {rule}"),
            ));
        }
        let [q, k, v] = self.project(inputs)?.map(|x| self.split(&x));
        let (q, k) = (q?, k?);
        let options = AttentionOptions {
            attn_mask: merged(masks, &q, k.shape()[2], rank == 3)?,
            dropout_p: if self.mode.is_training() { self.dropout } else { 0.0 },
            is_causal: masks.is_causal,
            ..AttentionOptions::new()
        };
        Ok(([q, k, v?], options))
    }

    fn project(&self, inputs: [&Tensor; 3]) -> Result<[Tensor; 3]> {
        let bias = values(&self.in_proj_bias);
        let separate = [&self.q_proj_weight, &self.k_proj_weight, &self.v_proj_weight].map(values);
        let weights = match (values(&self.in_proj_weight), separate) {
            (Some(packed), _) if inputs.iter().all(|input| is_same(input, inputs[0])) => {
                return inputs[0].linear(&packed, bias.as_ref()).chunks(-1);
            }
            (Some(packed), _) => packed.chunks(0)?,
            (None, [Some(q), Some(k), Some(v)]) => [q, k, v],
            _ => {
                return Err(Error::value(
                    "",
                    "a weight was removed; it needs the packed one or all three others",
                ));
            }
        };
        let biases = bias.map(|bias| bias.chunks::<3>(0)).transpose()?;
        let [q, k, v] =
            [0, 1, 2].map(|at| inputs[at].linear(&weights[at], biases.as_ref().map(|all| &all[at])));
        Ok([q?, k?, v?])
    }

    fn split(&self, x: &Tensor) -> Result<Tensor> {
        let parts = x.unflatten(-1, [self.heads, x.size(-1)? / self.heads])?;
        match x.dim() {
            2 => parts.transpose(0, 1).unsqueeze(0),
            _ => parts.permute(if self.batch_first { [0, 2, 1, 3] } else { [1, 2, 0, 3] }),
        }
    }

    /// Puts the heads side by side again, in the form of `query`, and projects them.
    fn merge(&self, heads: &Tensor, query: &Tensor) -> Result<Tensor> {
        let joined = heads.permute(if self.batch_first { [0, 2, 1, 3] } else { [2, 0, 1, 3] });
        self.out_proj.forward(&joined.reshape(query.shape())?)
    }
}

/// Whether two tensors have the same values and the same history.
fn is_same(a: &Tensor, b: &Tensor) -> bool {
    let history = |x: &Tensor| x.edge.as_ref().map(|edge| edge.identity());
    std::sync::Arc::ptr_eq(&a.data, &b.data) && history(a) == history(b)
}

/// The sum of the masks, which broadcasts to the scores of the split queries `q`.
fn merged(masks: &AttentionMasks, q: &Tensor, keys: usize, is_batched: bool) -> Result<Option<Tensor>> {
    let [batch, heads, queries] = [0, 1, 2].map(|axis| q.shape()[axis]);
    let term = |what: &str, mask: &Tensor, wanted: &[usize], sizes: [usize; 4]| {
        if mask.shape()[..] != *wanted {
            return Err(Error::shape(
                "",
                format!("`{what}` has shape {}; it must be {wanted:?}", mask.shape()),
            ));
        }
        additive_mask(mask, true, q.dtype().promote(DType::F32)).reshape(sizes)
    };
    let attention = masks.attn_mask.as_ref().map(|mask| match mask.dim() {
        3 => term("attn_mask", mask, &[batch * heads, queries, keys], [batch, heads, queries, keys]),
        _ => term("attn_mask", mask, &[queries, keys], [1, 1, queries, keys]),
    });
    let padding = masks.key_padding_mask.as_ref().map(|mask| {
        term("key_padding_mask", mask, &[batch, keys][usize::from(!is_batched)..], [batch, 1, 1, keys])
    });
    attention.into_iter().chain(padding).reduce(|a, b| a.add(b)).transpose()
}
