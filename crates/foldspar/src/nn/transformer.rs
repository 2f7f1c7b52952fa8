//! The transformer of "Attention Is All You Need", and its parts.

use super::sequential::stack;
use super::{
    AttentionMasks, Dropout, LayerNorm, LayerNormOptions, Linear, LinearOptions, MultiheadAttention,
    MultiheadAttentionOptions, init,
};
use crate::ops::named;
use crate::prelude::*;

/// An elementwise function, such as `Tensor::gelu`.
type Activation = fn(&Tensor) -> Result<Tensor>;

options! {
    /// The options of [`Transformer`] and of its parts.
    pub struct TransformerOptions {
        /// The width of the feed-forward network's hidden layer, 2048 by default.
        dim_feedforward: usize = 2048,
        /// The probability of every dropout, 0.1 by default.
        dropout: f64 = 0.1,
        /// The activation of that hidden layer, `Tensor::relu` by default.
        activation: Activation = Tensor::relu,
        /// That of every normalisation, 1e-5 by default.
        layer_norm_eps: f64 = 1e-5,
        /// Whether a batch is `[batch, length, width]`. By default it is `[length, batch, width]`.
        batch_first: bool = false,
        /// Normalises the input of each block, and not the sum of its input and its output.
        norm_first: bool = false,
        /// Whether the projections and normalisations have biases, as they do by default.
        bias: bool = true,
    }
}

impl TransformerOptions {
    fn attention(&self, width: usize, heads: usize) -> Result<MultiheadAttention> {
        let options = MultiheadAttentionOptions::new().dropout(self.dropout).bias(self.bias);
        MultiheadAttention::with(width, heads, options.batch_first(self.batch_first))
    }

    fn linear(&self, inputs: usize, outputs: usize) -> Result<Linear> {
        Linear::with(inputs, outputs, LinearOptions::new().bias(self.bias))
    }

    fn norm(&self, width: usize) -> Result<LayerNorm> {
        LayerNorm::with([width], LayerNormOptions::new().eps(self.layer_norm_eps).bias(self.bias))
    }

    fn wiring(&self) -> Result<Wiring> {
        Ok(Wiring {
            dropout: Dropout::new(self.dropout)?,
            activation: self.activation,
            norm_first: self.norm_first,
        })
    }
}

/// How a layer joins its blocks.
#[derive(Clone, Debug, Module)]
struct Wiring {
    dropout: Dropout,
    #[module(skip)]
    activation: Activation,
    norm_first: bool,
}

impl Wiring {
    fn residual(
        &self,
        x: &Tensor,
        norm: &LayerNorm,
        block: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if self.norm_first {
            x.add(self.dropout.forward(&block(&norm.forward(x)?)?))
        } else {
            norm.forward(&x.add(self.dropout.forward(&block(x)?))?)
        }
    }

    fn feed_forward(&self, x: &Tensor, first: &Linear, second: &Linear) -> Result<Tensor> {
        second.forward(&self.dropout.forward(&(self.activation)(&first.forward(x)?)?)?)
    }
}

/// Self-attention and then a feed-forward network, each with a residual connection and a normalisation.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct TransformerEncoderLayer {
    /// The attention.
    pub self_attn: MultiheadAttention,
    /// Into the hidden layer.
    pub linear1: Linear,
    /// Out of the hidden layer.
    pub linear2: Linear,
    /// That of the attention.
    pub norm1: LayerNorm,
    /// That of the feed-forward network.
    pub norm2: LayerNorm,
    wiring: Wiring,
}

impl TransformerEncoderLayer {
    /// A layer of `width` features, with `heads`.
    pub fn new(width: usize, heads: usize) -> Result<Self> {
        Self::with(width, heads, TransformerOptions::new())
    }

    /// [`TransformerEncoderLayer::new`], with options.
    pub fn with(width: usize, heads: usize, options: TransformerOptions) -> Result<Self> {
        named("TransformerEncoderLayer", || {
            Ok(TransformerEncoderLayer {
                self_attn: options.attention(width, heads)?,
                linear1: options.linear(width, options.dim_feedforward)?,
                linear2: options.linear(options.dim_feedforward, width)?,
                norm1: options.norm(width)?,
                norm2: options.norm(width)?,
                wiring: options.wiring()?,
            })
        })
    }

    /// [`Layer::forward`], with masks.
    pub fn forward_with(&self, input: &Tensor, masks: &AttentionMasks) -> Result<Tensor> {
        let wiring = &self.wiring;
        named("TransformerEncoderLayer", || {
            let x = wiring.residual(input, &self.norm1, |x| self.self_attn.forward(x, x, x, masks))?;
            wiring.residual(&x, &self.norm2, |x| wiring.feed_forward(x, &self.linear1, &self.linear2))
        })
    }
}

impl Layer for TransformerEncoderLayer {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_with(input, &AttentionMasks::new())
    }
}

/// A [`TransformerEncoderLayer`] that also attends to an encoder's output, its memory.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct TransformerDecoderLayer {
    /// The attention to the target.
    pub self_attn: MultiheadAttention,
    /// The attention to the memory.
    pub multihead_attn: MultiheadAttention,
    /// Into the hidden layer.
    pub linear1: Linear,
    /// Out of the hidden layer.
    pub linear2: Linear,
    /// That of the attention to the target.
    pub norm1: LayerNorm,
    /// That of the attention to the memory.
    pub norm2: LayerNorm,
    /// That of the feed-forward network.
    pub norm3: LayerNorm,
    wiring: Wiring,
}

impl TransformerDecoderLayer {
    /// A layer of `width` features, with `heads`.
    pub fn new(width: usize, heads: usize) -> Result<Self> {
        Self::with(width, heads, TransformerOptions::new())
    }

    /// [`TransformerDecoderLayer::new`], with options.
    pub fn with(width: usize, heads: usize, options: TransformerOptions) -> Result<Self> {
        named("TransformerDecoderLayer", || {
            let (multihead_attn, norm3) = (options.attention(width, heads)?, options.norm(width)?);
            let TransformerEncoderLayer { self_attn, linear1, linear2, norm1, norm2, wiring } =
                TransformerEncoderLayer::with(width, heads, options)?;
            Ok(TransformerDecoderLayer {
                self_attn,
                multihead_attn,
                linear1,
                linear2,
                norm1,
                norm2,
                norm3,
                wiring,
            })
        })
    }

    /// Applies the layer to `target`.
    pub fn forward(
        &self,
        target: &Tensor,
        memory: &Tensor,
        target_masks: &AttentionMasks,
        memory_masks: &AttentionMasks,
    ) -> Result<Tensor> {
        let wiring = &self.wiring;
        named("TransformerDecoderLayer", || {
            let x =
                wiring.residual(target, &self.norm1, |x| self.self_attn.forward(x, x, x, target_masks))?;
            let x = wiring.residual(&x, &self.norm2, |x| {
                self.multihead_attn.forward(x, memory, memory, memory_masks)
            })?;
            wiring.residual(&x, &self.norm3, |x| wiring.feed_forward(x, &self.linear1, &self.linear2))
        })
    }
}

macro_rules! stack_of {
    ($Name:ident, $Layer:ident) => {
        #[doc = concat!("Several [`", stringify!($Layer), "`]s in a row, each with initial weights of its own.")]
        #[derive(Clone, Debug, Module)]
        #[non_exhaustive]
        pub struct $Name {
            /// The layers.
            pub layers: Vec<$Layer>,
            /// A last normalisation. There is none until it is set.
            pub norm: Option<LayerNorm>,
        }

        impl $Name {
            /// `depth` layers of `width` features, with `heads`.
            pub fn new(width: usize, heads: usize, depth: usize) -> Result<Self> {
                Self::with(width, heads, depth, TransformerOptions::new())
            }

            #[doc = concat!("[`", stringify!($Name), "::new`], with options.")]
            pub fn with(
                width: usize,
                heads: usize,
                depth: usize,
                options: TransformerOptions,
            ) -> Result<Self> {
                let layers = named(stringify!($Name), || {
                    stack(depth, |_| $Layer::with(width, heads, options.clone()))
                })?;
                Ok($Name { layers, norm: None })
            }

            fn run(
                &self,
                input: &Tensor,
                apply: impl Fn(&$Layer, &Tensor) -> Result<Tensor>,
            ) -> Result<Tensor> {
                named(stringify!($Name), || {
                    let x = self.layers.iter().try_fold(input.clone(), |x, layer| apply(layer, &x))?;
                    self.norm.iter().try_fold(x, |x, norm| norm.forward(&x))
                })
            }
        }
    };
}

stack_of!(TransformerEncoder, TransformerEncoderLayer);
stack_of!(TransformerDecoder, TransformerDecoderLayer);

impl TransformerEncoder {
    /// [`Layer::forward`], with masks.
    pub fn forward_with(&self, input: &Tensor, masks: &AttentionMasks) -> Result<Tensor> {
        self.run(input, |layer, x| layer.forward_with(x, masks))
    }
}

impl Layer for TransformerEncoder {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_with(input, &AttentionMasks::new())
    }
}

impl TransformerDecoder {
    /// Applies the layers to `target`.
    pub fn forward(
        &self,
        target: &Tensor,
        memory: &Tensor,
        target_masks: &AttentionMasks,
        memory_masks: &AttentionMasks,
    ) -> Result<Tensor> {
        self.run(target, |layer, x| layer.forward(x, memory, target_masks, memory_masks))
    }
}

/// An encoder and a decoder, each with a last normalisation.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Transformer {
    /// Turns the source into the memory.
    pub encoder: TransformerEncoder,
    /// Turns the target and the memory into the output.
    pub decoder: TransformerDecoder,
}

impl Transformer {
    /// A model of `width` features, with `heads` and the given numbers of layers.
    pub fn new(width: usize, heads: usize, encoder_depth: usize, decoder_depth: usize) -> Result<Self> {
        Self::with(width, heads, encoder_depth, decoder_depth, TransformerOptions::new())
    }

    /// [`Transformer::new`], with options.
    pub fn with(
        width: usize,
        heads: usize,
        encoder_depth: usize,
        decoder_depth: usize,
        options: TransformerOptions,
    ) -> Result<Self> {
        named("Transformer", || {
            let mut encoder = TransformerEncoder::with(width, heads, encoder_depth, options.clone())?;
            let mut decoder = TransformerDecoder::with(width, heads, decoder_depth, options.clone())?;
            (encoder.norm, decoder.norm) = (Some(options.norm(width)?), Some(options.norm(width)?));
            let model = Transformer { encoder, decoder };
            for matrix in model.parameters().iter().filter(|param| param.get().dim() > 1) {
                matrix.set(init::xavier_uniform(matrix.get().shape(), 1.0)?);
            }
            Ok(model)
        })
    }

    /// Encodes `source`, and decodes `target` with it.
    pub fn forward(
        &self,
        source: &Tensor,
        target: &Tensor,
        source_masks: &AttentionMasks,
        target_masks: &AttentionMasks,
        memory_masks: &AttentionMasks,
    ) -> Result<Tensor> {
        named("Transformer", || {
            self.decoder.forward(
                target,
                &self.encoder.forward_with(source, source_masks)?,
                target_masks,
                memory_masks,
            )
        })
    }
}
