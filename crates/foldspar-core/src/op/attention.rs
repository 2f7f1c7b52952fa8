//! The settings and the rule of the attention primitives.

use super::{Spec, Specs};
use crate::{DType, Layout, Shape, View};

/// `(softmax(scale * q @ kᵀ + mask) * dropout) @ v`, where a query that sees no key gives zeros.
///
/// The operands are f32 and not empty. `q` is `[batch, heads, queries, width]`. `k` and `v` are
/// `[batch, groups, keys, _]`, and each group serves a run of heads. `mask` and `dropout` are
/// `[batch, heads, queries, keys]`, and follow the others if they are present.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Attention {
    pub scale: f64,
    /// Whether query `i` sees only the keys up to `i`.
    pub is_causal: bool,
    pub has_mask: bool,
    pub has_dropout: bool,
    /// Whether a query that sees no key gives NaN instead, as a plain softmax does. Only plans set it.
    pub is_nan_if_blind: bool,
    /// Whether the mask is not added, but sets scores to minus infinity where it is not 0. Only plans set it.
    pub is_mask_filling: bool,
}

impl Attention {
    /// The mask and the dropout factors among the op's `inputs`.
    pub fn optional<T: Copy>(&self, inputs: &[T]) -> [Option<T>; 2] {
        [self.has_mask.then(|| inputs[3]), self.has_dropout.then(|| inputs[3 + usize::from(self.has_mask)])]
    }

    /// The outputs of the op, or of its gradient. The front end has checked what users can get wrong.
    pub(super) fn outputs(&self, inputs: &[View<'_>], is_grad: bool) -> Specs {
        let [q, k, v] = [0, 1, 2].map(|at| inputs[at].shape());
        assert!([q, k, v].iter().all(|shape| shape.len() == 4 && shape.numel() > 0));
        assert!(q[0] == k[0] && q[1] % k[1] == 0 && q[3] == k[3] && k[..3] == v[..3]);
        let (scores, result) = (q.with(3, k[2]), q.with(3, v[3]));
        let others = [(self.has_mask, &scores), (self.has_dropout, &scores), (is_grad, &result)];
        let others = others.into_iter().filter_map(|(is_present, shape)| is_present.then_some(shape));
        assert!(inputs[3..].iter().map(View::shape).eq(others));
        assert!(inputs.iter().all(|input| input.dtype == DType::F32));
        // Heads that were split off a projection then merge again without a copy.
        let like = |model: View<'_>, shape: &Shape| {
            let order = model.layout.order().into_iter().filter(|&axis| axis != 3).chain([3]);
            Spec { layout: Layout::ordered(shape.clone(), order), dtype: DType::F32 }
        };
        if is_grad {
            inputs[..3].iter().map(|&input| like(input, input.shape())).collect()
        } else {
            [like(inputs[0], &result)].into()
        }
    }
}
