//! The settings and the rule of the normalisation primitives.

use super::{Spec, Specs};
use crate::{DType, Layout, View};

/// Which elements share a mean and a variance in [`Op::Normalize`](super::Op::Normalize).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Norm {
    /// Each row of `[rows, channels]`.
    Layer,
    /// As `Layer`, but the mean is taken to be zero.
    Rms,
    /// Each of this many groups of channels, in each sample of `[batch, channels, positions]`.
    Group(usize),
    /// Each channel of `[batch, channels, positions]`.
    Batch,
}

impl Norm {
    /// The outputs of the op, or of its gradient. The front end has checked what users can get wrong.
    pub(super) fn outputs(self, inputs: &[View<'_>], is_grad: bool) -> Specs {
        let (layout, shape) = (inputs[0].layout, inputs[0].shape());
        let statistics = match (self, &shape[..]) {
            (Norm::Layer | Norm::Rms, &[rows, _]) => rows,
            (Norm::Group(groups), &[batch, channels, _]) if channels % groups == 0 => batch * groups,
            (Norm::Batch, &[_, channels, _]) => channels,
            _ => panic!("{shape} does not suit {self:?}"),
        };
        let (each, channel) = (&[statistics][..], &shape[1..2]);
        let (others, vectors): (&[&[usize]], _) =
            if is_grad { (&[shape, channel, each, each], channel) } else { (&[channel, channel], each) };
        assert!(inputs[1..].iter().map(|input| &input.shape()[..]).eq(others.iter().copied()));
        assert!(shape.numel() > 0 && inputs.iter().all(|input| input.dtype == DType::F32));
        let layout = if shape.len() == 3 && layout.order()[..] == [0, 2, 1] {
            Layout::ordered(shape.clone(), Layout::channels_last_order(3))
        } else {
            Layout::contiguous(shape.clone())
        };
        let vector = Spec::contiguous(vectors.into(), DType::F32);
        [Spec { layout, dtype: DType::F32 }, vector.clone(), vector].into_iter().collect()
    }
}
