//! Inverses, determinants and linear systems, by Gauss-Jordan elimination.

use super::*;

pub(super) struct Solved {
    pub solution: Tensor,
    /// Those of each matrix, negated where two rows were swapped, so that their product is the determinant.
    pivots: Tensor,
}

impl Solved {
    /// For each matrix, 0, or the position from 1 of its first pivot that is zero.
    fn info(&self) -> Result<Tensor> {
        first_failure(&self.pivots.eq(0)?)
    }

    pub fn checked(self) -> Result<Tensor> {
        check(&self.info()?).map(|()| self.solution)
    }

    /// The solution, `gap` results that nothing reads, and [`Solved::info`].
    pub fn with_info(self, is_checked: bool, gap: usize) -> Result<Vec<Tensor>> {
        let info = self.info()?;
        let solution = if is_checked { self.checked()? } else { self.solution };
        Ok([vec![solution], unused(gap)?, vec![info]].concat())
    }
}

pub(super) fn check(info: &Tensor) -> Result<()> {
    require(!info.any()?.is_nonzero()?, || "got a singular matrix; it must have an inverse".into())
}

/// Stands for the factorisation, which serves only PyTorch's own backward operators.
pub(super) fn unused(count: usize) -> Result<Vec<Tensor>> {
    Ok(vec![Tensor::zeros([0])?; count])
}

pub(super) fn invert(a: &Tensor) -> Result<Solved> {
    eliminate(a, &identity(a)?, true)
}

pub(super) fn pivots(a: &Tensor) -> Result<Tensor> {
    Ok(eliminate(a, &Tensor::zeros_with([side(a)?, 0], a)?, true)?.pivots)
}

pub(super) fn slogdet(a: &Tensor) -> Result<Vec<Tensor>> {
    let pivots = pivots(a)?;
    Ok(vec![elementwise::direction(&pivots).prod_dim(-1, false)?, pivots.abs().log().sum_dim(-1, false)?])
}

pub(super) fn solve(a: &Tensor, b: &Tensor, left: bool) -> Result<Solved> {
    if !is_vector(a, b) {
        return sided(a, b, left, true);
    }
    let Solved { solution, pivots } = sided(a, &b.unsqueeze(-1)?, left, true)?;
    Ok(Solved { solution: solution.squeeze_dim(-1).contiguous()?, pivots })
}

/// Solves `a x = b`, or `x a = b`.
pub(super) fn sided(a: &Tensor, b: &Tensor, left: bool, swaps: bool) -> Result<Solved> {
    if left {
        return eliminate(a, b, swaps);
    }
    let Solved { solution, pivots } = eliminate(&a.transpose(-2, -1)?, &b.transpose(-2, -1)?, swaps)?;
    Ok(Solved { solution: solution.transpose(-2, -1).contiguous()?, pivots })
}

/// `a` with `b` to its right.
fn augmented(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if b.dim() < 2 || b.size(-2)? != side(a)? || b.dtype() != a.dtype() {
        let got = format!("got {} {} and {} {}", a.dtype(), a.shape(), b.dtype(), b.shape());
        return refuse(format!("{got}; they need one type, and one number of equations"));
    }
    let rows = a.shape().with(a.dim() - 1, 1).broadcast("", &b.shape().with(b.dim() - 1, 1))?;
    let grown = |x: &Tensor| x.expand(rows.with(rows.len() - 1, x.size(-1)?));
    Tensor::cat(&[grown(a)?, grown(b)?], -1)
}

/// Each step clears the first column and drops it. With `swaps`, it uses the largest pivot that is left.
fn eliminate(a: &Tensor, b: &Tensor, swaps: bool) -> Result<Solved> {
    let (n, mut rest) = (side(a)?, augmented(a, b)?);
    let rows = Tensor::arange_with(0, n, 1, a.device()).unsqueeze(1)?;
    let mut pivots = vec![Tensor::zeros_with([&rest.shape()[..rest.dim() - 2], &[0]].concat(), a)?];
    for step in 0..n {
        let (is_this, at) = (rows.eq(step)?, step as isize);
        let mut sign = Tensor::full([], 1)?;
        if swaps {
            let best = rest.narrow(-1, 0, 1).abs().masked_fill(&rows.lt(step)?, -1).argmax_dim(-2, true)?;
            let order = is_this.where_cond(&best, rows.eq(&best).where_cond(step, &rows))?;
            rest = rest.gather(-2, &order.expand(rest.shape())?)?;
            sign = best.eq(step).where_cond(1, -1)?;
        }
        let (column, others) = (rest.narrow(-1, 0, 1)?, rest.slice(-1, 1, isize::MAX, 1)?);
        let pivot = column.narrow(-2, at, 1)?;
        pivots.push(pivot.mul(sign).squeeze_dim(-1)?);
        // The determinant of a singular matrix is 0, not NaN.
        let divisor = if swaps { pivot.masked_fill(&pivot.eq(0)?, 1)? } else { pivot };
        let row = others.narrow(-2, at, 1).div(divisor)?;
        rest = is_this.where_cond(&row, others.sub(column.mul(&row)))?;
    }
    Ok(Solved { solution: rest.contiguous()?, pivots: Tensor::cat(&pivots, -1)? })
}
