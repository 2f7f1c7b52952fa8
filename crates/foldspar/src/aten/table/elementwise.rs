//! Elementwise operators.

use super::*;

table! {
    "add.Tensor" (this, other: Term, alpha: Scalar = 1.into()) => this.add_scaled(other, alpha);
    "mul.Tensor" (this, other: Term) => this.mul(other);
    "relu" (this) => this.relu();
    "linear" (input, weight, bias: Option<Tensor>) => input.linear(&weight, bias.as_ref());
}
