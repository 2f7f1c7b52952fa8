//! Matrix products, attention and distances.

use super::*;

table! {
    "matmul linalg_matmul" (this, other) => this.matmul(&other);
    "mm" (this, mat2) => this.mm(&mat2);
    "bmm" (this, mat2) => this.bmm(&mat2);
    "mv" (this, vec) => this.mv(&vec);
    "dot" (this, tensor) => this.dot(&tensor);
    "vdot" (this, other) => this.vdot(&other);
    "inner" (this, other) => this.inner(&other);
    "outer ger" (this, vec2) => this.outer(&vec2);
    "kron" (this, other) => this.kron(&other);
    "linear" (input, weight, bias: Option<Tensor>) => input.linear(&weight, bias.as_ref());
    "addmm" (this, mat1, mat2, beta: Factor, alpha: Factor) =>
        weighted(beta, alpha, |options| this.addmm_with(&mat1, &mat2, options));
    "baddbmm" (this, batch1, batch2, beta: Factor, alpha: Factor) =>
        weighted(beta, alpha, |options| this.baddbmm_with(&batch1, &batch2, options));
    "addbmm" (this, batch1, batch2, beta: Factor, alpha: Factor) => {
        let (rows, columns) = (batch1.transpose(0, 1).flatten(1, 2)?, batch2.flatten(0, 1)?);
        weighted(beta, alpha, |options| this.addmm_with(&rows, &columns, options))
    };
    "addmv" (this, mat, vec, beta: Factor, alpha: Factor) => weighted(beta, alpha, |options| {
        this.unsqueeze(-1).addmm_with(&mat, &vec.unsqueeze(1)?, options).squeeze_dim(1)
    });
    "addr" (this, vec1, vec2, beta: Factor, alpha: Factor) =>
        weighted(beta, alpha, |options| this.addmm_with(&vec1.unsqueeze(1)?, &vec2.unsqueeze(0)?, options));
    "bilinear" (input1, input2, weight, bias: Option<Tensor>) => {
        let product = Tensor::einsum("...i,oij,...j->...o", &[input1, weight, input2])?;
        bias.iter().try_fold(product, |sum, bias| sum.add(bias))
    };
    "einsum" (equation: String, tensors: Vec<Tensor>, _path: Value) => Tensor::einsum(&equation, &tensors);
    "tensordot" (this, other, dims_self: Dims, dims_other: Dims) =>
        this.tensordot(&other, dims_self, dims_other);
    "linalg_cross" (this, other, dim: isize = -1) => this.cross(&other, dim);
    "cross" (this, other, dim: Option<isize>) => {
        let first_of_three = this.shape().iter().position(|&size| size == 3).unwrap_or(0);
        this.cross(&other, dim.unwrap_or(first_of_three as isize))
    };
    "linalg_vecdot" (x, y, dim: isize = -1) => x.conj().mul(y).sum_dim(dim, false);
    "matrix_power linalg_matrix_power" (this, n: i64) => match u32::try_from(n.unsigned_abs()) {
        Ok(power) => if n < 0 { linalg::inverse(&this)? } else { this }.matrix_power(power),
        Err(_) => refuse(format!("got the power {n}; its magnitude must be below 2³²")),
    };
    "linalg_multi_dot" (tensors: Vec<Tensor>) => match &tensors[..] {
        [first, inner @ .., last] if inner.iter().all(|x| x.dim() == 2) && first.dim().max(last.dim()) <= 2 =>
            tensors[1..].iter().try_fold(first.clone(), |product, x| product.matmul(x)),
        _ => refuse("it takes two or more matrices, of which the first and the last may be vectors"),
    };
    "scaled_dot_product_attention" (query, key, value, attn_mask: Option<Tensor>, dropout_p: f64 = 0.0,
        is_causal: bool = false, scale: Option<f64>, enable_gqa: bool = false) => {
        let options = AttentionOptions { attn_mask, dropout_p, is_causal, scale, enable_gqa };
        query.scaled_dot_product_attention_with(&key, &value, options)
    };

    "cdist _cdist_forward" (x1, x2, p: f64 = 2.0, _compute_mode: Value) => x1.cdist(&x2, p);
    "pdist _pdist_forward" (this, p: f64 = 2.0) => this.pdist(p);
    "cosine_similarity" (x1, x2, dim: isize = 1, eps: f64 = 1e-8) => x1.cosine_similarity(&x2, dim, eps);
    "pairwise_distance" (x1, x2, p: f64 = 2.0, eps: f64 = 1e-6, keepdim: bool = false) => {
        let distances = x1.pairwise_distance(&x2, p, eps)?;
        if keepdim && x1.dim().max(x2.dim()) > 0 { distances.unsqueeze(-1)? } else { distances }
    };
}

type Factor = Option<Scalar>;

/// `sum` with these factors. It takes real ones only, so complex ones are applied to its two terms.
fn weighted(beta: Factor, alpha: Factor, sum: impl Fn(AddmmOptions) -> Result<Tensor>) -> Result<Tensor> {
    let [beta, alpha] = [beta, alpha].map(|factor| factor.map_or(1.0.into(), Scalar::to::<crate::Complex64>));
    if beta.im == 0.0 && alpha.im == 0.0 {
        return sum(AddmmOptions { beta: beta.re, alpha: alpha.re });
    }
    let product = sum(AddmmOptions { beta: 0.0, alpha: 1.0 })?;
    if !product.is_complex() {
        return refuse(format!(
            "got the factors {beta} and {alpha}; for {} they must be real",
            product.dtype()
        ));
    }
    if beta == 0.0.into() {
        product.mul(alpha)
    } else {
        product.mul(alpha).add_scaled(sum(AddmmOptions { beta: 1.0, alpha: 0.0 }), beta)
    }
}
