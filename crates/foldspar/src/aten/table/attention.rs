//! The operators that `scaled_dot_product_attention` becomes on the CPU, as `torch.compile` sees it.

use super::*;
use crate::autograd::{GradOptions, grad_with, is_recorded, with_grad_enabled};

table! {
    "_scaled_dot_product_flash_attention_for_cpu" (query, key, value, dropout_p: f64 = 0.0,
        is_causal: bool = false, attn_mask: Option<Tensor>, scale: Option<f64>) => {
        let options = AttentionOptions { attn_mask, dropout_p, is_causal, scale, enable_gqa: true };
        (attend(&query, &key, &value, &options), log_totals(&query.detach(), &key.detach(), &options))
    };
    "_scaled_dot_product_flash_attention_for_cpu_backward" (grad_out, query, key, value, _out: Value,
        _logsumexp: Value, dropout_p: f64, is_causal: bool, attn_mask: Option<Tensor>, scale: Option<f64>) => {
        let options = AttentionOptions { attn_mask, dropout_p, is_causal, scale, enable_gqa: true };
        if is_recorded(&[&grad_out, &query, &key, &value]) {
            return Err(Error::gradient("", "it has no gradient; call it inside `no_grad`"));
        }
        let [query, key, value] = [query, key, value].map(|x| x.detach().with_grad());
        let output = with_grad_enabled(true, || attend(&query, &key, &value, &options))?;
        grad_with(&output, &[&query, &key, &value], GradOptions::new().gradient(grad_out))
    };
}

fn attend(query: &Tensor, key: &Tensor, value: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
    if options.dropout_p != 0.0 {
        return refuse(format!("argument `dropout_p`: got {}; it must be 0", options.dropout_p));
    }
    query.scaled_dot_product_attention_with(key, value, options.clone())
}

/// The logarithm of each softmax's denominator, and 0 for a query that sees no key. A plan drops it if unread.
fn log_totals(query: &Tensor, key: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
    let (dtype, heads) = (compute_type(query)?, key.size(-3)? as isize);
    let scale = options.scale.unwrap_or(1.0 / (query.size(-1)? as f64).sqrt());
    let keys = key.to(dtype).transpose(-2, -1).unsqueeze(-3)?;
    let mut scores = query.to(dtype).unflatten(-3, [heads, -1]).matmul(&keys).flatten(-4, -3).mul(scale)?;
    if let Some(mask) = &options.attn_mask {
        scores = scores.add(mask.detach())?;
    }
    if options.is_causal {
        let is_later = Tensor::ones_with([query.size(-2)?, key.size(-2)?], DType::Bool).triu(1)?;
        scores = scores.masked_fill(&is_later, f64::NEG_INFINITY)?;
    }
    let totals = scores.logsumexp(-1, false)?;
    totals.masked_fill(&totals.isneginf()?, 0)
}
