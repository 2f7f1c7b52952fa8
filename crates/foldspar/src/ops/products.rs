//! Products of vectors, matrices and tensors, built on [`Tensor::matmul`].

use foldspar_core::formula;
use foldspar_macros::chain;

use super::{Typing, named};
use crate::{Dims, Error, Result, Scalar, Shape, Tensor};

options! {
    /// The factors of `beta * self + alpha * product`, for [`Tensor::addmm_with`] and [`Tensor::baddbmm_with`].
    pub struct AddmmOptions {
        /// Scales the tensor that is added. If it is 0, that tensor is not read, so its NaNs do not spread.
        beta: f64 = 1.0,
        /// Scales the product.
        alpha: f64 = 1.0,
    }
}

#[chain]
impl Tensor {
    /// The product of two matrices. Unlike [`Tensor::matmul`], it takes no other rank.
    pub fn mm(&self, other: &Tensor) -> Result<Tensor> {
        of_ranks("mm", [self, other], [2, 2])?;
        self.product("mm", other, None)
    }

    /// The products of two equally long batches of matrices.
    pub fn bmm(&self, other: &Tensor) -> Result<Tensor> {
        of_ranks("bmm", [self, other], [3, 3])?;
        self.product("bmm", other, None)
    }

    /// The product of a matrix and a vector.
    pub fn mv(&self, vector: &Tensor) -> Result<Tensor> {
        of_ranks("mv", [self, vector], [2, 1])?;
        self.product("mv", vector, None)
    }

    /// The sum of the products of two vectors' elements.
    pub fn dot(&self, other: &Tensor) -> Result<Tensor> {
        of_ranks("dot", [self, other], [1, 1])?;
        self.product("dot", other, None)
    }

    /// [`Tensor::dot`] of this vector's conjugate.
    pub fn vdot(&self, other: &Tensor) -> Result<Tensor> {
        named("vdot", || self.conj()?.dot(other))
    }

    /// The matrix of the products of each element of this vector with each of `other`.
    pub fn outer(&self, other: &Tensor) -> Result<Tensor> {
        of_ranks("outer", [self, other], [1, 1])?;
        named("outer", || self.unsqueeze(1)?.mul(other))
    }

    /// [`Tensor::tensordot`] along the last dimensions. A 0-dim tensor just scales the other.
    pub fn inner(&self, other: &Tensor) -> Result<Tensor> {
        named("inner", || {
            if self.dim().min(other.dim()) == 0 { self.mul(other) } else { self.tensordot(other, -1, -1) }
        })
    }

    /// `self + a.mm(b)`.
    pub fn addmm(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.addmm_with(a, b, AddmmOptions::new())
    }

    /// `beta * self + alpha * a.mm(b)`.
    pub fn addmm_with(&self, a: &Tensor, b: &Tensor, options: AddmmOptions) -> Result<Tensor> {
        of_ranks("addmm", [a, b], [2, 2])?;
        self.plus_product("addmm", a, b, options)
    }

    /// `self + a.bmm(b)`.
    pub fn baddbmm(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.baddbmm_with(a, b, AddmmOptions::new())
    }

    /// `beta * self + alpha * a.bmm(b)`.
    pub fn baddbmm_with(&self, a: &Tensor, b: &Tensor, options: AddmmOptions) -> Result<Tensor> {
        of_ranks("baddbmm", [a, b], [3, 3])?;
        self.plus_product("baddbmm", a, b, options)
    }

    /// The sums of products along `dims` of this tensor and `other_dims` of `other`, which pair up. The result has
    /// the remaining dimensions of the one and then of the other.
    pub fn tensordot(&self, other: &Tensor, dims: impl Dims, other_dims: impl Dims) -> Result<Tensor> {
        named("tensordot", || {
            let (dims, other_dims) = (dims.dims(), other_dims.dims());
            let sizes =
                |x: &Tensor, dims: &[isize]| dims.iter().map(|&dim| x.size(dim)).collect::<Result<Shape>>();
            let (summed, other_summed) = (sizes(self, dims)?, sizes(other, other_dims)?);
            if summed != other_summed {
                let message =
                    format!("cannot pair the sizes {summed} with {other_summed}; they must be equal");
                return Err(Error::shape("tensordot", message));
            }
            let count = dims.len() as isize;
            let a = self.movedim(dims, (-count..0).collect::<Vec<_>>())?;
            let b = other.movedim(other_dims, (0..count).collect::<Vec<_>>())?;
            let (rows, cols) = (&a.shape()[..a.dim() - dims.len()], &b.shape()[dims.len()..]);
            let [m, k, n] = [rows, &summed, cols].map(|sizes| sizes.iter().product::<usize>());
            a.reshape([m, k])?.matmul(&b.reshape([k, n])?)?.reshape([rows, cols].concat())
        })
    }

    /// The Kronecker product: a copy of `other` for each element of this tensor, scaled by it.
    pub fn kron(&self, other: &Tensor) -> Result<Tensor> {
        let rank = self.dim().max(other.dim());
        let size =
            |x: &Tensor, axis: usize| (axis + x.dim()).checked_sub(rank).map_or(1, |axis| x.shape()[axis]);
        let outer: Shape = (0..rank).flat_map(|axis| [size(self, axis), 1]).collect();
        let inner: Shape = (0..rank).flat_map(|axis| [1, size(other, axis)]).collect();
        let shape: Shape = (0..rank).map(|axis| size(self, axis).saturating_mul(size(other, axis))).collect();
        named("kron", || self.reshape(outer)?.mul(other.reshape(inner))?.reshape(shape))
    }

    /// The cross products of the vectors of three elements along `dim`.
    pub fn cross(&self, other: &Tensor, dim: isize) -> Result<Tensor> {
        named("cross", || {
            if self.dim() != other.dim() || self.size(dim)? != 3 || other.size(dim)? != 3 {
                let rule = format!("they need one rank, and size 3 in dimension {dim}");
                return Err(Error::shape(
                    "cross",
                    format!("got {} and {}; {rule}", self.shape(), other.shape()),
                ));
            }
            let others = [other.roll(-2, dim), self.roll(-2, dim), other.roll(-1, dim)];
            let program = formula!(|a, b, c, d| a * b - c * d);
            self.roll(-1, dim)?.map("cross", Typing::Same, program, &[&others[0], &others[1], &others[2]])
        })
    }

    /// The square matrices in the last two dimensions, multiplied by themselves to the power `n`.
    pub fn matrix_power(&self, n: u32) -> Result<Tensor> {
        named("matrix_power", || match n {
            _ if self.dim() < 2 || self.size(-1) != self.size(-2) => {
                Err(Error::shape("matrix_power", format!("got {}; it takes square matrices", self.shape())))
            }
            0 => Tensor::eye_with([self.size(-1)?; 2], self)?.expand(self.shape())?.contiguous(),
            1 => self.clone().unaliased(),
            _ => {
                let even = self.matmul(self)?.matrix_power(n / 2)?;
                if n.is_multiple_of(2) { Ok(even) } else { even.matmul(self) }
            }
        })
    }

    /// The `p`-norm distance from each row of this tensor to each of `other`. Leading dimensions broadcast.
    pub fn cdist(&self, other: &Tensor, p: f64) -> Result<Tensor> {
        let (a, b) = (self.shape(), other.shape());
        if a.len().min(b.len()) < 2 || a.last() != b.last() || p.is_nan() || p < 0.0 {
            let rule = "it takes matrices with rows of one length, and a p of 0 or more";
            return Err(Error::shape("cdist", format!("got {a}, {b} and p {p}; {rule}")));
        }
        named("cdist", || {
            // From PyTorch's threshold on, a matrix product gives up some digits for much speed and memory.
            if p != 2.0 || self.size(-2)?.max(other.size(-2)?) <= 25 {
                return self.unsqueeze(-2)?.sub(other.unsqueeze(-3))?.norm_dim(p, -1, false);
            }
            let wide = |x: &Tensor| x.as_float("cdist")?.to(x.accumulator("cdist")?);
            let (rows, cols) = (wide(self)?, wide(other)?.transpose(-2, -1)?);
            let squares = [rows.square()?.sum_dim(-1, true), cols.square()?.sum_dim(-2, true)];
            let program = formula!(|product, a, b| {
                let square = a + b - 2.0 * product;
                square.le(0.0).select(0.0, square.sqrt())
            });
            rows.matmul(&cols)?
                .map("cdist", Typing::Same, program, &[&squares[0], &squares[1]])?
                .to(self.dtype())
        })
    }

    /// The `p`-norm distance between each pair of a matrix's rows, in the order of [`Tensor::triu_indices`].
    pub fn pdist(&self, p: f64) -> Result<Tensor> {
        let [rows, _] = **self.shape() else {
            return Err(Error::shape("pdist", format!("got {}; it takes a matrix", self.shape())));
        };
        named("pdist", || {
            let pairs = Tensor::triu_indices(rows, rows, 1)?.to(self.device())?;
            let side = |at| self.index_select(0, &pairs.select(0, at)?);
            side(0)?.sub(side(1))?.norm_dim(p, 1, false)
        })
    }

    fn plus_product(
        &self,
        name: &'static str,
        a: &Tensor,
        b: &Tensor,
        options: AddmmOptions,
    ) -> Result<Tensor> {
        let factor =
            |value: f64| if self.dtype().is_integer() { Scalar::Int(value as i64) } else { value.into() };
        named(name, || match options {
            AddmmOptions { beta: 1.0, alpha: 1.0 } => a.product(name, b, Some(self)),
            AddmmOptions { beta: 0.0, alpha } => a.product(name, b, None)?.mul(factor(alpha)),
            AddmmOptions { beta, alpha } => {
                let product = a.product(name, b, None)?;
                self.mul(factor(beta))?.expand(product.shape())?.add_scaled(&product, factor(alpha))
            }
        })
    }
}

/// Refuses factors of other ranks, and batches of different lengths.
fn of_ranks(name: &str, factors: [&Tensor; 2], ranks: [usize; 2]) -> Result<()> {
    let [a, b] = factors.map(Tensor::shape);
    if [a.len(), b.len()] == ranks && (ranks[0] < 3 || a[0] == b[0]) {
        return Ok(());
    }
    let [left, right] = ranks;
    Err(Error::shape(
        name,
        format!("got {a} and {b}; it takes {left} and {right} dimensions, and does not broadcast"),
    ))
}
