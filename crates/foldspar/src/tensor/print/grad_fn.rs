//! PyTorch's names for the nodes of a graph. A composite that is not `labelled` shows its last step.

use foldspar_core::op::Op;

use crate::autograd::Rule;
use crate::dispatch::Alias;

/// The `grad_fn` of a tensor of `rank` that the operation `op` made by `rule`.
pub(super) fn name(op: &str, rule: &Rule, rank: usize) -> String {
    let stem = match (op.trim_end_matches('_'), rule) {
        (path, Rule::Function(_)) => {
            let unqualified = path.split('<').next().and_then(|name| name.rsplit("::").next());
            return format!("{}Backward", unqualified.unwrap_or(path));
        }
        ("linear" | "addmm", Rule::Op(Op::Matmul)) => "addmm",
        (_, Rule::Op(Op::Matmul)) if rank > 2 => "bmm",
        (_, Rule::Op(Op::Matmul)) => "mm",
        ("linear" | "reshape" | "flatten", Rule::Alias(Alias::Reshape | Alias::Same)) => "view",
        ("to", _) => "to_copy",
        ("copy" | "contiguous", _) => "clone",
        ("narrow", _) => "slice",
        ("chunk" | "chunks", _) => "split",
        ("where_cond", _) => "where",
        ("cross_entropy", _) => "nll_loss",
        ("gelu_tanh", _) => "gelu",
        ("add_scaled", _) => "add",
        ("movedim", _) => "permute",
        ("norm_dim", _) => "linalg_vector_norm",
        ("log1p", _) => "log1_p",
        ("max_pool2d", _) => "max_pool2_d_with_indices",
        ("avg_pool2d", _) => "avg_pool2_d",
        ("batch_norm", _) => "native_batch_norm",
        ("group_norm", _) => "native_group_norm",
        ("layer_norm", _) => "native_layer_norm",
        (
            "conv1d" | "conv2d" | "conv3d" | "conv_transpose1d" | "conv_transpose2d" | "conv_transpose3d",
            _,
        ) => "convolution",
        (other, _) => other,
    };
    // The digit tells the overloads of one operator apart.
    let (stem, overload) = match stem {
        "max" | "min" | "clamp" => (stem, 1),
        "sum_dim" | "mean_dim" | "prod_dim" | "squeeze_dim" => (stem.trim_end_matches("_dim"), 1),
        _ => (stem.trim_end_matches("_dim"), 0),
    };
    let words = stem.split('_').filter_map(|word| word.split_at_checked(1));
    let camel: String = words.map(|(first, rest)| first.to_uppercase() + rest).collect();
    format!("{camel}Backward{overload}")
}
