use foldspar::prelude::*;

use super::each;
use crate::support::golden::golden;

fn einsum(equation: &Tensor, operands: &[&Tensor]) -> Result<Tensor> {
    Tensor::einsum(&String::from_utf8_lossy(&equation.to_vec::<u8>()?), operands)
}

#[test]
fn products_are_pytorchs() {
    golden!("products",
        "mm" => |a, b| a.mm(b),
        "bmm" => |a, b| a.bmm(b),
        "mv" => |a, b| a.mv(b),
        "dot" => |a, b| a.dot(b),
        "vdot" => |a, b| a.vdot(b),
        "outer" => |a, b| a.outer(b),
        "inner" => |a, b| a.inner(b),
        "addmm" => |x, a, b| x.addmm(a, b),
        "addmm_with" => |x, a, b| x.addmm_with(a, b, AddmmOptions::new().beta(2.0).alpha(3.0)),
        "baddbmm" => |x, a, b| x.baddbmm(a, b),
        "baddbmm without self" => |x, a, b| x.baddbmm_with(a, b, AddmmOptions::new().beta(0.0).alpha(2.0)),
        "tensordot" => |a, b| a.tensordot(b, [2, 0], [0, -1]),
        "kron" => |a, b| a.kron(b),
        "cross" => |a, b| a.cross(b, 0),
        "matrix_power" => |x| each([0, 1, 5], |n| x.matrix_power(n)),
        "cdist" => |a, b| each([1.0, 2.0, 3.0, f64::INFINITY], |p| a.cdist(b, p)),
        "pdist" => |x| x.pdist(2.0),
        "fft" => |z| super::list([z.fft(0), z.ifft(0)]),
        "rfft" => |x| x.rfft(1),
        "irfft" => |z| each([1, 3, 4, 5, 8], |n| z.irfft(n, 0)),
        "einsum of 1" => |equation, a| einsum(equation, &[a]),
        "einsum of 2" => |equation, a, b| einsum(equation, &[a, b]),
        "einsum of 3" => |equation, a, b, c| einsum(equation, &[a, b, c]),
    );
}

#[test]
fn einsum_avoids_a_huge_intermediate() -> Result<()> {
    // From left to right, the first product would take four terabytes.
    let x = Tensor::ones([1 << 20])?;
    assert_eq!(Tensor::einsum("i,j,j->i", &[&x, &x, &x]).mean()?, [1 << 20]);
    Ok(())
}
