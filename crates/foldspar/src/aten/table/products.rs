//! Matrix products, attention, distances and Fourier transforms.

use super::*;

table! {
    "matmul" (this, other) => this.matmul(&other);
    "mm" (this, mat2) => this.mm(&mat2);
    "bmm" (this, mat2) => this.bmm(&mat2);
    "mv" (this, vec) => this.mv(&vec);
    "dot" (this, tensor) => this.dot(&tensor);
    "vdot" (this, other) => this.vdot(&other);
    "inner" (this, other) => this.inner(&other);
    "outer" (this, vec2) => this.outer(&vec2);
    "kron" (this, other) => this.kron(&other);
    "linear" (input, weight, bias: Option<Tensor>) => input.linear(&weight, bias.as_ref());
    "addmm" (this, mat1, mat2, beta: f64 = 1.0, alpha: f64 = 1.0) =>
        this.addmm_with(&mat1, &mat2, AddmmOptions { beta, alpha });
    "baddbmm" (this, batch1, batch2, beta: f64 = 1.0, alpha: f64 = 1.0) =>
        this.baddbmm_with(&batch1, &batch2, AddmmOptions { beta, alpha });
    "addmv" (this, mat, vec, beta: f64 = 1.0, alpha: f64 = 1.0) =>
        this.unsqueeze(-1).addmm_with(&mat, &vec.unsqueeze(1)?, AddmmOptions { beta, alpha }).squeeze_dim(1);
    "addr" (this, vec1, vec2, beta: f64 = 1.0, alpha: f64 = 1.0) =>
        this.addmm_with(&vec1.unsqueeze(1)?, &vec2.unsqueeze(0)?, AddmmOptions { beta, alpha });
    "bilinear" (input1, input2, weight, bias: Option<Tensor>) => {
        let product = Tensor::einsum("...i,oij,...j->...o", &[input1, weight, input2])?;
        bias.iter().try_fold(product, |sum, bias| sum.add(bias))
    };
    "einsum" (equation: String, tensors: Vec<Tensor>, _path: Value) => Tensor::einsum(&equation, &tensors);
    "tensordot" (this, other, dims_self: Dims, dims_other: Dims) => this.tensordot(&other, dims_self, dims_other);
    "linalg_cross" (this, other, dim: isize = -1) => this.cross(&other, dim);
    "matrix_power linalg_matrix_power" (this, n: u32) => this.matrix_power(n);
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

    "_fft_c2c" (this, dim: Dims, normalization: Scaling, forward: bool) =>
        fourier(&this, &dim, &[], normalization, if forward { Way::Forward } else { Way::Inverse });
    "_fft_r2c" (this, dim: Dims, normalization: Scaling, onesided: bool) =>
        fourier(&this, &dim, &[], normalization, if onesided { Way::FromReal } else { Way::Forward });
    "_fft_c2r" (this, dim: Dims, normalization: Scaling, last_dim_size: usize) =>
        fourier(&this, &dim, &[last_dim_size], normalization, Way::ToReal);
    "fft_fft" (this, n: Sizes = vec![], dim: Dims = vec![-1], norm: Norm) => norm.apply(&this, &dim, &n, Way::Forward);
    "fft_ifft" (this, n: Sizes = vec![], dim: Dims = vec![-1], norm: Norm) => norm.apply(&this, &dim, &n, Way::Inverse);
    "fft_rfft" (this, n: Sizes = vec![], dim: Dims = vec![-1], norm: Norm) => norm.apply(&this, &dim, &n, Way::FromReal);
    "fft_irfft" (this, n: Sizes = vec![], dim: Dims = vec![-1], norm: Norm) => norm.apply(&this, &dim, &n, Way::ToReal);
    "fft_fft2" (this, s: Sizes = vec![], dim: Dims = vec![-2, -1], norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::Forward);
    "fft_ifft2" (this, s: Sizes = vec![], dim: Dims = vec![-2, -1], norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::Inverse);
    "fft_rfft2" (this, s: Sizes = vec![], dim: Dims = vec![-2, -1], norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::FromReal);
    "fft_irfft2" (this, s: Sizes = vec![], dim: Dims = vec![-2, -1], norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::ToReal);
    "fft_fftn" (this, s: Sizes = vec![], dim: Dims = last_dims(&this, &s), norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::Forward);
    "fft_ifftn" (this, s: Sizes = vec![], dim: Dims = last_dims(&this, &s), norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::Inverse);
    "fft_rfftn" (this, s: Sizes = vec![], dim: Dims = last_dims(&this, &s), norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::FromReal);
    "fft_irfftn" (this, s: Sizes = vec![], dim: Dims = last_dims(&this, &s), norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::ToReal);
}

type Sizes = Vec<usize>;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Forward,
    Inverse,
    FromReal,
    ToReal,
}

/// A transform of `n` numbers is divided by `n` to this power.
struct Scaling(f64);

/// The [`Scaling`] of the forward transform. The inverse makes up the rest.
struct Norm(f64);

readers! {
    Scaling, "0, 1 or 2" { Value::Int(code @ 0..=2) => Scaling(*code as f64 / 2.0) }
    Norm, "\"backward\", \"ortho\" or \"forward\"" {
        Value::None => Norm(0.0),
        Value::Str(norm) if norm == "backward" => Norm(0.0),
        Value::Str(norm) if norm == "ortho" => Norm(0.5),
        Value::Str(norm) if norm == "forward" => Norm(1.0),
    }
}

impl Norm {
    fn apply(self, x: &Tensor, dims: &[isize], sizes: &[usize], way: Way) -> Result<Tensor> {
        let is_inverse = matches!(way, Way::Inverse | Way::ToReal);
        fourier(x, dims, sizes, Scaling(if is_inverse { 1.0 - self.0 } else { self.0 }), way)
    }
}

fn last_dims(x: &Tensor, sizes: &[usize]) -> Dims {
    (-((if sizes.is_empty() { x.dim() } else { sizes.len() }) as isize)..0).collect()
}

/// Transforms along each of `dims`, the last of which are cut or padded to `sizes` first.
fn fourier(x: &Tensor, dims: &[isize], sizes: &[usize], scaling: Scaling, way: Way) -> Result<Tensor> {
    x.shape().axes("", dims)?;
    let (mut x, mut count) = (x.clone(), 1.0);
    // The last dimension is the real one: it is the first to leave the reals, and the last to come back.
    let mut steps: Vec<_> = dims.iter().rev().enumerate().collect();
    if way == Way::ToReal {
        steps.reverse();
    }
    for (from_end, &dim) in steps {
        let (given, size) = (sizes.iter().rev().nth(from_end).copied(), x.size(dim)?);
        let to_real = way == Way::ToReal && from_end == 0;
        let n = given.unwrap_or(if to_real { 2 * size.saturating_sub(1) } else { size });
        let fitted = || x.transpose(dim, -1).pad([0, n as isize - size as isize]).transpose(dim, -1);
        x = match way {
            _ if to_real => x.irfft(n, dim),
            Way::FromReal if from_end == 0 => fitted().rfft(dim),
            Way::Forward | Way::FromReal => fitted().fft(dim),
            Way::Inverse | Way::ToReal => fitted().ifft(dim),
        }?;
        count *= n as f64;
    }
    let done = if matches!(way, Way::Inverse | Way::ToReal) { 1.0 } else { 0.0 };
    if scaling.0 == done { Ok(x) } else { x.mul(count.powf(done - scaling.0)) }
}
